"""Hidden rows and the layer that turns them into logits, which are made a few rows at a time."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from fastcal._core._checks import check_floats
from fastcal._core._predictions import Predictions, two_columns
from fastcal._core._reading import read_scores

_CPU_LOGITS, _DEVICE_LOGITS = 2**24, 2**27  # So many logits exist at a time.


class LastLayer:
    """Runs the caller's layer under the autocast that was on when this was made."""

    def __init__(self, layer: Callable[[Tensor], Tensor], from_logits: bool) -> None:
        if not callable(layer):
            raise TypeError(
                "layer must be a module or a function from hidden rows [N, D] to logits [N, C], "
                f"got {type(layer).__name__}"
            )
        if not from_logits:
            raise ValueError("layer gives logits, so it needs from_logits=True")
        self.layer = layer
        enabled = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
        self.autocasts = [(kind, torch.get_autocast_dtype(kind)) for kind in enabled]

    def _logits(self, hidden: Tensor) -> Tensor:
        with contextlib.ExitStack() as stack:
            for device_type, dtype in self.autocasts:
                stack.enter_context(torch.autocast(device_type, dtype))
            logits = self.layer(hidden)
        check_floats("layer's output", logits)
        if logits.shape[:-1] != hidden.shape[:1]:
            raise ValueError(
                f"layer must give logits [{len(hidden)}, C] for hidden rows "
                f"{tuple(hidden.shape)}, got {tuple(logits.shape)}"
            )
        logits = logits.detach().to(hidden.device)
        return two_columns(logits[:, 0], True) if logits.shape[1] == 1 else logits

    def read(self, hidden: Any, class_dim: int | None, labels: object) -> Predictions:
        """Returns rows as ``read_scores`` does, whose scores are still the hidden ones."""
        check_floats("with layer, the hidden rows", hidden)
        rows = read_scores("hidden", hidden, False, class_dim, labels)
        # Apple GPUs' rows are read on the host, and the layer cannot follow them there.
        if rows.scores.device != hidden.device:
            raise ValueError(f"layer is not supported on {hidden.device}: pass the logits")
        classes = self._logits(hidden.new_zeros(1, rows.scores.shape[-1])).shape[1]
        return rows.replace(from_logits=True, classes=classes)

    def chunks(self, rows: Predictions) -> Iterator[tuple[Predictions, range | Tensor]]:
        """Yields some of the rows with their logits, and their numbers among those given."""
        step = max((_CPU_LOGITS if rows.scores.is_cpu else _DEVICE_LOGITS) // rows.classes, 1)
        for start in range(0, len(rows), step):
            chunk = rows.take(slice(start, start + step))
            yield chunk.with_scores(self._logits(chunk.gather()), True), chunk.rows
