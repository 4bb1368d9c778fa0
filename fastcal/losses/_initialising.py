"""Initial values for the tensors that a model's loader would leave empty."""

from typing import Any

import torch
from torch import Tensor, nn

_DONE = "_is_hf_initialized"  # transformers sets this on a loaded tensor and on a finished module.


class SelfInitialising(nn.Module):
    """A module with initial values of its own, which a subclass gives in ``_initial_values``.

    ``from_pretrained`` builds a model on the meta device and gives empty memory to whatever the
    checkpoint lacks. It then fills only torch's own layers, and zeroes their biases.
    """

    _was_on_meta = False

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Set the initial values, as torch's layers do under this name."""
        for tensor, value in self._initial_values():
            tensor.copy_(torch.as_tensor(value, device=tensor.device))

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and getattr(getattr(self, name, None), "is_meta", False):
            self._was_on_meta = True
        super().__setattr__(name, value)
        if name == _DONE:
            for tensor, initial in self._initial_values():
                if not getattr(tensor, _DONE, False) and (self._was_on_meta or not tensor.any()):
                    tensor.detach().copy_(torch.as_tensor(initial, device=tensor.device))

    def _initial_values(self) -> list[tuple[Tensor, Tensor | float]]:
        """Each tensor, and the value that it starts with."""
        raise NotImplementedError
