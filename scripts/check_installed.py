"""Checks an installed fastcal: its kernels give known answers, on a single OpenMP runtime.

With the argument ``twins``, it expects no extension.
"""

import math
import sys
from pathlib import Path

import threadpoolctl
import torch


def openmp_runtimes() -> set[str]:
    return {x["filepath"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "openmp"}


def main() -> None:
    of_torch = openmp_runtimes()
    import fastcal

    info = fastcal.build_info()
    assert Path(fastcal.__file__).parents[1] != Path(__file__).resolve().parents[1]
    assert info["native"] == (sys.argv[1:] != ["twins"]), info
    assert openmp_runtimes() == of_torch, openmp_runtimes()

    torch.set_num_threads(2)
    stats = fastcal.row_stats(torch.zeros(100_000, 8), torch.zeros(100_000, dtype=torch.int64))
    torch.testing.assert_close(stats.nll, torch.full([100_000], math.log(8)))
    assert fastcal.ald_probs(*torch.ones(3, 2)).tolist() == [0.5, 0.5]
    print(f"fastcal works, with native={info['native']} and cuda={info['cuda']}")


if __name__ == "__main__":
    main()
