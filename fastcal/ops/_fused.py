"""Routes a call to a kernel, a registered op or a twin. All use of torch's private API is here.

Plain eager tensors go straight to the kernel through an autograd Function, because a registered
op costs more than the kernel at batch sizes. Whatever traces or intercepts calls gets the
registered op. Transforms that need a differentiable or batchable body get the twin.
"""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from fastcal._core import LateProgress
from fastcal.ops import _extension
from fastcal.ops._backend import report_fallback, selection, why_no_kernels
from fastcal.ops._first_use import fault
from fastcal.ops._library import library_for

Options = tuple[Any, ...]
Signature = Sequence[tuple[Sequence[Sequence[int]], torch.dtype]]
Gradients = Sequence[Tensor | None]

# These follow the order of csrc/score_problems.h.
DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
_LIBRARY = torch.library.Library("fastcal", "DEF")
_PLAIN = (Tensor, torch.nn.Parameter)
_any_requires_grad = torch._C._any_requires_grad


def _under_transform() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _is_intercepted(tensors: Sequence[Tensor]) -> bool:
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return True
    for tensor in tensors:
        if type(tensor) not in _PLAIN or not torch._C._has_storage(tensor):
            return True
        # These two do not hold their values at their address. The dispatcher fills them in.
        if tensor.is_neg() or tensor._is_zerotensor():
            return True
    return tensors[0].is_meta or torch._C._is_tracing()


def is_readable(tensor: Tensor) -> bool:
    """Whether Python can look at the values without a device sync or a broken trace."""
    return tensor.is_cpu and not _is_intercepted((tensor,)) and not _under_transform()


def runs_on_twin(tensor: Tensor, family: str = "scores") -> bool:
    """Whether the twin was asked for or, which is reported, the family's kernels cannot run."""
    if selection.name == "reference":
        return True
    device_type = "cpu" if tensor.is_cpu or tensor.is_meta else tensor.device.type
    under_transform = _under_transform()
    if under_transform or device_type not in _extension.kernels:
        report_fallback(device_type, under_transform)
        return True
    if device_type == "cuda" and (reason := fault(tensor.device.index, family)):
        report_fallback(device_type, False, reason)
        return True
    return False


def kernels_for(
    tensor: Tensor,
    report: Callable[[float], None] | None = None,
    library: tuple[Any, ...] = (0, None, None),
) -> tuple[ModuleType, tuple[Any, ...]]:
    """The kernels for a tensor's device, and the context that they take first."""
    if tensor.is_cpu and "cpu" in _extension.kernels:
        context = torch.get_num_threads(), 0, 0, _allocate, report, *library
        return _extension.kernels["cpu"], context
    device = tensor.device
    if device.type not in _extension.kernels:  # The program was exported on another machine.
        raise RuntimeError(f"this op needs fastcal's kernels, but {why_no_kernels(device.type)}")
    stream = torch.cuda.current_stream(device).cuda_stream
    allocate = functools.partial(_allocate, device=device)
    return _extension.kernels[device.type], (1, device.index, stream, allocate, report, *library)


def run_with_progress(
    name: str, description: str, tensor: Tensor, *arguments: Any, may_multiply: bool = False
) -> None:
    """Run the named kernel of the tensor's device, with a progress bar if it takes long."""
    with LateProgress(description) as progress:
        kernels, context = kernels_for(tensor, progress, library_for(tensor, may_multiply))
        getattr(kernels, name)(context, *arguments)


def has_kernels(tensor: Tensor) -> bool:
    """Whether a kernel is to read the tensor. None can if it has no address, as on meta."""
    # A view of a meta tensor gives its offset as its address.
    return not (runs_on_twin(tensor) or tensor.is_meta) and tensor.data_ptr() != 0


def _allocate(size: int, device: torch.device | str = "cpu") -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device=device)


def computed_in(tensor: Tensor) -> torch.dtype:
    return torch.float64 if tensor.dtype == torch.float64 else torch.float32


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


class Shortcut(NamedTuple):
    """A forward pass that has done some of the backward pass's work."""

    result: Tensor
    state: Tensor | None
    kept: tuple[Tensor, ...]
    # ``(inputs, kept, upstream)`` gives what ``backward`` would.
    finish: Callable[[Sequence[Tensor], Sequence[Tensor], Tensor], list[Tensor]]


def is_last_backward() -> bool:
    """Whether the running backward pass frees its graph, so that saved tensors may be reused."""
    return not torch._C._autograd._get_current_graph_task_keep_graph()


class FusedOp:
    """One op in all its forms, each a function of a list of tensors and then the options.

    Args:
        options: The options' part of the schema.
        signature: ``(inputs, *options)`` gives the shapes that each input may have, and its
            dtype. A traced program can call a registered op on anything, so that checks.
        allocate: ``(inputs, *options)`` gives the empty result, and the state or None.
        forward: ``(inputs, *options)`` gives those two, filled.
        twin: ``(inputs, *options)`` gives the result in plain PyTorch.
        backward: ``(inputs, state, upstream, *options)`` gives contiguous gradients of the
            leading inputs. None for an op that is not differentiable.
        differentiable: ``(inputs, *options)`` gives those leading inputs.
        shortcut: ``(inputs, *options)`` gives a quicker way for plain eager autograd, or None.
        reads_half_precision: Whether the kernels take float16 and bfloat16 as they lie.
        family: The check that its CUDA kernels must pass.
    """

    def __init__(
        self,
        name: str,
        options: str,
        *,
        signature: Callable[..., Signature],
        allocate: Callable[..., tuple[Tensor, Tensor | None]],
        forward: Callable[..., tuple[Tensor, Tensor | None]],
        twin: Callable[..., Tensor],
        backward: Callable[..., list[Tensor]] | None = None,
        differentiable: Callable[..., Sequence[Tensor]] = lambda inputs, *options: inputs[:1],
        shortcut: Callable[..., Shortcut | None] = lambda inputs, *options: None,
        reads_half_precision: bool = False,
        family: str = "scores",
    ) -> None:
        self.family = family
        self.dtypes = [torch.float32, torch.float64]
        self.dtypes += [torch.float16, torch.bfloat16] if reads_half_precision else []
        self.name, self.signature, self.allocate = name, signature, allocate
        self.forward, self.twin, self.backward, self.shortcut = forward, twin, backward, shortcut
        options = options and f", {options}"
        self.registered = _register(
            name,
            f"(Tensor[] inputs{options}) -> (Tensor, Tensor)",
            self._checked_forward,
            lambda *args: _with_state(*allocate(*args)),
        )
        # A traced program has no cast of its own.
        for device_type in () if reads_half_precision else ("cpu", "cuda"):
            torch.library.register_autocast(
                self.registered, device_type, torch.float32, lib=_LIBRARY
            )
        if backward is None:
            return
        self.registered_backward = _register(
            f"{name}_backward",
            f"(Tensor[] inputs, Tensor state, Tensor upstream{options}) -> Tensor[]",
            self._checked_backward,
            lambda inputs, state, upstream, *options: [
                tensor.new_empty(tensor.shape) for tensor in differentiable(inputs, *options)
            ],
        )
        torch.library.register_autograd(
            self.registered,
            lambda ctx, upstream, _: (_backward(ctx, upstream), *[None] * len(ctx.options)),
            setup_context=self._save_registered,
            lib=_LIBRARY,
        )

    def __call__(self, inputs: list[Tensor], *options: Any) -> Tensor:
        if runs_on_twin(inputs[0], self.family):
            return self.twin(inputs, *options)
        if _is_intercepted(inputs):
            return self.registered(inputs, *options)[0]
        if self.backward is not None and torch.is_grad_enabled() and _any_requires_grad(*inputs):
            return _apply_fused(self, options, *inputs)
        return self.forward(inputs, *options)[0]

    def _check(
        self, inputs: Sequence[Tensor], options: Options, *others: tuple[Tensor, Tensor]
    ) -> None:
        first = inputs[0]
        if first.is_cuda and (reason := fault(first.device.index, self.family)):
            raise RuntimeError(f"fastcal::{self.name} cannot run, since {reason}")
        if first.dtype not in self.dtypes:
            names = " or ".join(str(dtype).removeprefix("torch.") for dtype in self.dtypes)
            raise TypeError(f"fastcal::{self.name} takes {names}, got {first.dtype}")
        expected = [*zip(inputs, self.signature(inputs, *options), strict=True)]
        expected += [(given, ([like.shape], like.dtype)) for given, like in others]
        for tensor, (shapes, dtype) in expected:
            if tensor.shape not in shapes or tensor.dtype != dtype or tensor.device != first.device:
                raise ValueError(
                    f"fastcal::{self.name} expected {dtype} {tuple(shapes[0])} on {first.device}, "
                    f"got {tensor.dtype} {tuple(tensor.shape)} on {tensor.device}. A traced or "
                    "exported program needs inputs like its examples."
                )

    def _checked_forward(self, inputs: Sequence[Tensor], *options: Any) -> tuple[Tensor, Tensor]:
        self._check(inputs, options)
        return _with_state(*self.forward(inputs, *options))

    def _checked_backward(
        self, inputs: Sequence[Tensor], state: Tensor, upstream: Tensor, *options: Any
    ) -> list[Tensor]:
        assert self.backward is not None
        result, like_state = _with_state(*self.allocate(inputs, *options))
        self._check(inputs, options, (upstream, result), (state, like_state))
        return self.backward(inputs, state, upstream, *options)

    def _save_registered(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.op, ctx.options, ctx.count, ctx.finish = self, inputs[1:], len(inputs[0]), None
        ctx.save_for_backward(output[1], *inputs[0])
        ctx.mark_non_differentiable(output[1])


def _register(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    _LIBRARY.define(name + schema, tags=(torch.Tag.pt2_compliant_tag,))
    for device_type in ("CPU", "CUDA"):
        _LIBRARY.impl(name, kernel, device_type)
    torch.library.register_fake(f"fastcal::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.fastcal, name).default


def _with_state(result: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    return result, result.new_empty(0) if state is None else state


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: FusedOp, options: Options, *inputs: Tensor) -> Tensor:
        done = op.shortcut(inputs, *options) or (*op.forward(inputs, *options), (), None)
        result, state, kept, ctx.finish = done
        ctx.op, ctx.options, ctx.count = op, options, len(inputs)
        ctx.save_for_backward(state, *inputs, *kept)
        return result

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_backward(ctx, upstream)


# What Function.apply calls once it has ruled out torch.func, as FusedOp already has.
_apply_fused = super(torch.autograd.Function, _Fused).apply


def _backward(ctx: Any, upstream: Tensor) -> list[Tensor | None]:
    state, *saved = ctx.saved_tensors
    inputs = saved[: ctx.count]
    gradients: Gradients
    if _under_transform() or torch._C._functorch.is_legacy_batchedtensor(upstream):
        report_fallback(upstream.device.type, True)
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            inputs = _aliases(inputs)
            result = ctx.op.twin(inputs, *ctx.options)
            gradients = differentiate([result], [upstream], inputs, create_graph)
    elif not torch.is_grad_enabled() and not _is_intercepted((upstream, *inputs)):
        if ctx.finish:
            gradients = ctx.finish(inputs, saved[ctx.count :], upstream)
        else:
            gradients = ctx.op.backward(inputs, state, upstream, *ctx.options)
    else:
        if state is None:
            state = upstream.new_empty(0)
        gradients = _FusedGradient.apply(ctx.op, ctx.options, state, upstream, *inputs)
    return [*gradients, *[None] * (len(inputs) - len(gradients))]


class _FusedGradient(torch.autograd.Function):
    """The registered backward op, made differentiable through the twin."""

    @staticmethod
    def forward(
        ctx: Any, op: FusedOp, options: Options, state: Tensor, upstream: Tensor, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.op, ctx.options = op, options
        ctx.save_for_backward(upstream, *inputs)
        return tuple(op.registered_backward(inputs, state, upstream, *options))

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        create_graph = torch.is_grad_enabled()
        with torch.enable_grad():
            upstream, *inputs = _aliases(ctx.saved_tensors)
            firsts = differentiate([ctx.op.twin(inputs, *ctx.options)], [upstream], inputs, True)
            seconds = differentiate(firsts, cotangents, [upstream, *inputs], create_graph)
        return None, None, None, *seconds


def _aliases(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Makes new autograd nodes, so that an input given twice, or made from another, counts once."""
    return [tensor.view_as(tensor) for tensor in tensors]


def differentiate(
    outputs: Gradients, cotangents: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool
) -> Gradients:
    pairs = [
        (output, cotangent)
        for output, cotangent in zip(outputs, cotangents, strict=False)
        if output is not None and output.requires_grad
    ]
    if not pairs:
        return [None] * len(inputs)
    found = iter(
        torch.autograd.grad(
            [output for output, _ in pairs],
            [tensor for tensor in inputs if tensor.requires_grad],
            [cotangent for _, cotangent in pairs],
            create_graph=create_graph,
            allow_unused=True,
        )
    )
    return [next(found) if tensor.requires_grad else None for tensor in inputs]
