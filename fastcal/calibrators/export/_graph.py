"""An ONNX graph under construction."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Value(NamedTuple):
    """A tensor of the graph. Its free axes have symbolic sizes."""

    name: str
    dtype: torch.dtype
    shape: Sequence[Any]


def element_type(dtype: torch.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(torch.empty(0, dtype=dtype).numpy().dtype)


class Graph:
    """``graph.Add(a, b)`` appends the operator ``Add``, and returns the name of its output."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[bytes, TensorProto] = {}

    def __getattr__(self, operator: str) -> Callable[..., str]:
        return functools.partial(self.add, operator)

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        """An input is a name, a ``Value``, or integers such as a shape or a list of axes."""
        given = [self._name(x) for x in inputs]
        names = [f"{operator}_{len(self.nodes)}_{place}" for place in range(outputs)]
        self.nodes.append(helper.make_node(operator, given, names, **attributes))
        return names if outputs > 1 else names[0]

    def _name(self, x: Any) -> str:
        if isinstance(x, str | Value):
            return x if isinstance(x, str) else x.name
        if isinstance(x, int) or not any(isinstance(size, Value) for size in x):
            return self.typed(x, torch.int64)
        return self.Concat(*(self.Reshape(size, [1]) for size in x), axis=0)

    def typed(self, x: Any, dtype: torch.dtype) -> str:
        """Casts a ``Value``, or adds a constant. A Python float never passes through float32."""
        if isinstance(x, Value):
            return x.name if x.dtype == dtype else self.Cast(x, to=element_type(dtype))
        tensor = numpy_helper.from_array(torch.as_tensor(x, dtype=dtype).numpy())
        key = tensor.SerializeToString()
        tensor.name = f"constant_{len(self.constants)}"
        return self.constants.setdefault(key, tensor).name
