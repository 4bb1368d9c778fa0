"""The ONNX form of each ATen operator that is left after decomposition.

Each function takes the graph, a tensor like the operator's result, and the operator's arguments.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastcal.calibrators.export._graph import Graph, Value

Translation = Callable[..., Any]
_ON_BOOLEANS = {"Add": "Or", "Mul": "And"}


def _operand(graph: Graph, out: Tensor, x: Any) -> str:
    """onnxruntime drops a scalar factor that rounds to 1 in float32, but keeps a vector of them."""
    name = graph.typed(x, out.dtype)
    is_scalar = isinstance(x, Value) and x.dtype == torch.float64 and not x.shape
    if is_scalar and out.ndim and isinstance(out.shape[-1], int):
        return graph.Expand(name, out.shape[-1:])
    return name


def _elementwise(operator: str) -> Translation:
    def translate(graph: Graph, out: Tensor, *inputs: Any, alpha: float = 1) -> str:
        names = [_operand(graph, out, x) for x in inputs]
        if alpha != 1:
            names[1] = graph.Mul(names[1], graph.typed(alpha, out.dtype))
        is_logical = out.dtype == torch.bool
        return graph.add(_ON_BOOLEANS.get(operator, operator) if is_logical else operator, *names)

    return translate


def _logical(operator: str) -> Translation:
    return lambda graph, out, *xs: graph.add(operator, *(graph.typed(x, out.dtype) for x in xs))


def _comparison(operator: str) -> Translation:
    def translate(graph: Graph, out: Tensor, *pair: Any) -> str:
        a, b = (
            torch.empty([0] * len(x.shape), dtype=x.dtype) if isinstance(x, Value) else x
            for x in pair
        )
        return graph.add(operator, *(graph.typed(x, torch.result_type(a, b)) for x in pair))

    return translate


def _where(graph: Graph, out: Tensor, condition: Value, a: Value, b: Value) -> str:
    if out.dtype == torch.bool:  # which onnxruntime's Where does not take
        return graph.Or(graph.And(condition, a), graph.And(graph.Not(condition), b))
    return graph.Where(condition, graph.typed(a, out.dtype), graph.typed(b, out.dtype))


def _clamp(graph: Graph, out: Tensor, x: Value, min: Any = None, max: Any = None) -> str:
    """ONNX's Clip would also turn an infinity on the open side into a finite number."""
    name = graph.typed(x, out.dtype)
    name = name if min is None else graph.Max(name, graph.typed(min, out.dtype))
    return name if max is None else graph.Min(name, graph.typed(max, out.dtype))


def _sum(graph: Graph, out: Tensor, x: Value, dim: Any, keepdim: bool = False, **_: Any) -> str:
    return graph.ReduceSum(graph.typed(x, out.dtype), dim or [], keepdims=keepdim)


def _any(graph: Graph, out: Tensor, x: Value, dim: Any, keepdim: bool = False) -> str:
    flags = graph.typed(Value(graph.typed(x, torch.bool), torch.bool, ()), torch.int32)
    most = graph.ReduceMax(flags, [dim] if isinstance(dim, int) else dim, keepdims=keepdim)
    return graph.Greater(most, graph.typed(0, torch.int32))


def _extreme(operator: str) -> Translation:
    def translate(graph: Graph, out: Tensor, x: Value, dim: Any, keepdim: bool = False) -> str:
        # onnxruntime's reductions may pass over NaN, which is how a bad row is noticed.
        is_nan = Value(graph.Not(graph.Equal(x, x)), torch.bool, ())
        found = graph.add(operator, x, dim, keepdims=keepdim)
        nan = graph.typed(math.nan if out.is_floating_point() else 0, out.dtype)
        return graph.Where(_any(graph, out, is_nan, dim, keepdim), nan, found)

    return translate


def _log_softmax(graph: Graph, out: Tensor, x: Value, dim: int, _: bool) -> str:
    """onnxruntime's own rounds the sum to float32."""
    shifted = graph.Sub(x, graph.ReduceMax(x, [dim]))
    return graph.Sub(shifted, graph.Log(graph.ReduceSum(graph.Exp(shifted), [dim])))


def _topk(graph: Graph, out: Any, x: Value, k: int, dim: int = -1, largest: bool = True) -> str:
    return graph.TopK(x, [k], axis=dim, largest=largest, outputs=2)


def _sort(graph: Graph, out: Any, x: Value, dim: int = -1, descending: bool = False) -> str:
    return _topk(graph, out, x, int(x.shape[dim]), dim, descending)


def _slice(
    graph: Graph, out: Tensor, x: Value, dim: int, start: Any = None, end: Any = None, step: int = 1
) -> str:
    return graph.Slice(x, [start or 0], [2**63 - 1 if end is None else end], [dim], [step])


def _split(graph: Graph, out: Any, x: Value, sizes: Sequence[int], dim: int = 0) -> list[str]:
    return [
        _slice(graph, out, x, dim, sum(sizes[:i]), sum(sizes[: i + 1])) for i in range(len(out))
    ]


def _index(graph: Graph, out: Tensor, x: Value, indices: Sequence[Value | None]) -> str:
    used = [index for index in indices if index is not None]
    if len(used) == 1:
        return graph.Gather(x, used[0], axis=indices.index(used[0]))
    if len(used) < len(indices):
        raise NotImplementedError("there is no ONNX form of several indices beside a slice")
    shape = graph.Shape(graph.Max(*used))  # to which the indices broadcast
    places = (graph.Unsqueeze(graph.Expand(index, shape), [-1]) for index in used)
    return graph.GatherND(x, graph.Concat(*places, axis=-1))


def _scatter(graph: Graph, out: Tensor, x: Value, dim: int, index: Value, source: Any) -> str:
    updates = graph.Expand(graph.typed(source, out.dtype), graph.Shape(index))
    return graph.ScatterElements(x, index, updates, axis=dim)


def _pad(graph: Graph, out: Tensor, x: Value, pad: Sequence[int], value: float = 0) -> str:
    axes = [-1 - axis for axis in range(len(pad) // 2)]
    return graph.Pad(x, [*pad[::2], *pad[1::2]], graph.typed(value, out.dtype), axes)


def _arange(graph: Graph, out: Tensor, *range_: Any, **_: Any) -> str:
    return graph.typed(torch.arange(*range_, dtype=out.dtype), out.dtype)


def _squeeze(graph: Graph, out: Tensor, x: Value, dims: Sequence[int]) -> str:
    axes = [dim for dim in dims if x.shape[dim] == 1]
    return graph.Squeeze(x, axes) if axes else x.name


def _same(graph: Graph, out: Tensor, x: Any, **_: Any) -> str:
    return graph.typed(x, out.dtype)


def _full(graph: Graph, out: Tensor, shape: Any, value: float, **_: Any) -> str:
    return graph.Expand(graph.typed(value, out.dtype), shape)


_NAMESAKES = (
    "abs add ceil cos div exp floor log mul neg pow reciprocal round sign sin sqrt sub tanh"
)
_COMPARISONS = {
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
}
_CONNECTIVES = ("and", "or", "not", "xor")

OPERATORS: dict[str, Translation] = {
    **{name: _elementwise(name.title()) for name in _NAMESAKES.split()},
    **{name: _comparison(operator) for name, operator in _COMPARISONS.items()},
    **{f"{kind}_{x}": _logical(x.title()) for kind in ("bitwise", "logical") for x in _CONNECTIVES},
    **dict.fromkeys(["_to_copy", "alias", "clone", "detach", "lift_fresh_copy"], _same),
    "ne": lambda graph, out, a, b: graph.Not(_comparison("Equal")(graph, out, a, b)),
    "maximum": _elementwise("Max"),
    "minimum": _elementwise("Min"),
    "remainder": _elementwise("Mod"),
    "mm": _elementwise("MatMul"),
    "bmm": _elementwise("MatMul"),
    "relu": functools.partial(_clamp, min=0),
    "clamp": _clamp,
    "where": _where,
    "sum": _sum,
    "any": _any,
    "amax": _extreme("ReduceMax"),
    "amin": _extreme("ReduceMin"),
    "argmax": lambda graph, out, x, dim, keepdim=False: graph.ArgMax(x, axis=dim, keepdims=keepdim),
    "cumsum": lambda graph, out, x, dim: graph.CumSum(graph.typed(x, out.dtype), dim),
    "_softmax": lambda graph, out, x, dim, _: graph.Softmax(x, axis=dim),
    "_log_softmax": _log_softmax,
    "topk": _topk,
    "sort": _sort,
    "gather": lambda graph, out, x, dim, index: graph.GatherElements(x, index, axis=dim),
    "select": lambda graph, out, x, dim, index: graph.Gather(x, index, axis=dim),
    "index": _index,
    "scatter": _scatter,
    "slice": _slice,
    "split_with_sizes": _split,
    "cat": lambda graph, out, xs, dim=0: graph.Concat(
        *(graph.typed(x, out.dtype) for x in xs), axis=dim
    ),
    "constant_pad_nd": _pad,
    "view": lambda graph, out, x, shape: graph.Reshape(x, shape),
    "expand": lambda graph, out, x, shape, **_: graph.Expand(
        x, [1 if n == -1 else n for n in shape]
    ),
    "permute": lambda graph, out, x, dims: graph.Transpose(x, perm=[d % out.ndim for d in dims]),
    "squeeze": _squeeze,
    "unsqueeze": lambda graph, out, x, dim: graph.Unsqueeze(x, [dim]),
    "sym_size": lambda graph, out, x, dim: graph.Gather(graph.Shape(x), dim),
    "sym_numel": lambda graph, out, x: graph.Size(x),
    "floordiv": _elementwise("Div"),  # of sizes, which are not negative
    "scalar_tensor": _same,
    "arange": _arange,
    "full": _full,
    "full_like": lambda graph, out, x, value, **_: _full(graph, out, graph.Shape(x), value),
}
