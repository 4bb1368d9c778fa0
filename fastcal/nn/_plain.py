"""Whether a module's work may be done without calling it, with nobody the wiser."""

from torch import Tensor, nn

from fastcal.ops import is_readable


def is_plain_input(x: Tensor) -> bool:
    """An ordinary CPU tensor, which nothing is tracing."""
    return type(x) is Tensor and not x.is_nested and is_readable(x)


def is_plain(module: nn.Module, kind: type[nn.Module]) -> bool:
    """Exactly of that kind, with no hook and no method replaced."""
    return type(module) is kind and not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or nn.modules.module._has_any_global_hook()
        or "forward" in vars(module)
    )
