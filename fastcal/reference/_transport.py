"""The twin of the transport solver: POT's network simplex."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

_OPTIMAL = 1


class Plan(NamedTuple):
    """An optimal transport plan, in which a row goes only where cost minus dual is least."""

    shares: NDArray[Any]  # [parts], in order of their rows; a row's add up to 1
    cells: NDArray[Any]  # [parts]
    starts: NDArray[Any]  # [N + 1]: where each row's parts begin
    duals: NDArray[Any]  # [k]

    def matrix(self) -> Any:
        from scipy.sparse import csr_array  # Importing the ops should not wait for SciPy.

        return csr_array(self[:3], shape=(len(self.starts) - 1, len(self.duals)))


def transport(costs: Tensor, weights: NDArray[Any], max_steps: int) -> Plan:
    try:
        import ot
    except ImportError:
        raise ImportError(
            "optimal transport needs fastcal's compiled extension or, in its place, POT: "
            "run `pip install pot`, or reinstall fastcal with a C++ compiler"
        ) from None

    masses, cells = weights / weights.sum(), costs.shape[1]
    # POT's tolerances are absolute, and it can take negative costs for an infeasible problem.
    excess = costs - costs.amin(1, keepdim=True)
    scale = float(excess.max()) or 1.0
    plan, log = ot.emd(
        masses, np.full(cells, 1 / cells), (excess / scale).numpy(), max_steps, log=True
    )
    if log["result_code"] != _OPTIMAL:
        raise RuntimeError(f"the transport solver stopped before the optimum: {log['warning']}")
    # Rounding leaves crumbs of rows in other cells, and can lose a very light row.
    shares = plan / np.maximum(masses, np.finfo(float).tiny)[:, None]
    shares[shares < 1e-11] = 0
    duals = scale * log["v"]
    lost = np.flatnonzero(~shares.any(1))
    shares[lost, (costs.numpy()[lost] - duals).argmin(1)] = 1
    shares /= shares.sum(1, keepdims=True)
    rows, used = shares.nonzero()
    return Plan(shares[rows, used], used, rows.searchsorted(np.arange(len(shares) + 1)), duals)
