"""Traces a module, and translates the trace."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from onnx import ModelProto, ValueInfoProto, helper
from torch import Tensor, fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from fastcal._core import __version__
from fastcal.calibrators.export._decompositions import decompositions
from fastcal.calibrators.export._graph import Graph, Value, element_type
from fastcal.calibrators.export._operators import OPERATORS

_OPSET, _IR_VERSION = 18, 8
_MOST_BYTES = 2**31 - 2**24  # of constants: a protocol buffer holds 2 GiB
_SIZE = torch.tensor(0, device="cpu")  # A free size is a scalar like this one.


def _operator_name(node: fx.Node) -> str:
    name = getattr(node.target, "overloadpacket", node.target).__name__  # type: ignore[union-attr]
    if name.endswith("_"):  # In place is the same as out of place, unless the memory is shared.
        changed = node.all_input_nodes[0]
        if not any(getattr(x.target, "is_view", False) for x in (changed, *changed.users)):
            return name[:-1]
    return name


class _Translator(fx.Interpreter):
    """Runs a trace on the values of an ONNX graph."""

    def __init__(self, trace: fx.GraphModule, onnx: Graph) -> None:
        super().__init__(trace)
        self.onnx, self.extra_traceback = onnx, False

    def run_node(self, node: fx.Node) -> Any:
        if node.op != "call_function" or node.target is operator.getitem:
            found = super().run_node(node)
            if isinstance(found, Tensor):
                return Value(self.onnx.typed(found, found.dtype), found.dtype, found.shape)
            return found
        out = node.meta["val"]
        if isinstance(out, torch.SymInt):
            if out.node.maybe_as_int() is not None:
                return int(out)
            out = _SIZE
        if (name := _operator_name(node)) not in OPERATORS:
            raise NotImplementedError(f"there is no ONNX form of {node.target}")
        args, options = self.fetch_args_kwargs_from_env(node)
        names = OPERATORS[name](self.onnx, out, *args, **options)
        if isinstance(out, Tensor):
            return Value(names, out.dtype, out.shape)
        return [Value(name, x.dtype, x.shape) for name, x in zip(names, out, strict=True)]


def _free_axes(value: Value) -> list[int]:
    return [axis for axis, size in enumerate(value.shape) if not is_concrete_int(size)]


def _declared(name: str, value: Value) -> ValueInfoProto:
    free = {
        axis: f"axis_{axis}" if place else "batch" for place, axis in enumerate(_free_axes(value))
    }
    shape = [free.get(axis) or int(size) for axis, size in enumerate(value.shape)]
    return helper.make_tensor_value_info(name, element_type(value.dtype), shape)


def to_model(
    module: nn.Module,
    names: tuple[str, str],
    shape: Sequence[int | None],
    dtype: torch.dtype,
    metadata: Mapping[str, str],
) -> ModelProto:
    """Returns the ONNX model of a module that has no branch on values.

    Args:
        module: A module with one input and one output.
        names: The names of the input and of the output.
        shape: The input's shape, with None for each free axis.
        dtype: The input's type.
        metadata: Text to keep in the file.
    """
    if (size := sum(x.nbytes for x in module.state_dict().values())) > _MOST_BYTES:
        raise ValueError(
            f"an ONNX file holds 2 GiB, and this calibrator has {size / 2**30:.1f} GiB of "
            "parameters. Use a method with fewer, such as temperature or vector."
        )
    # Tracing would take two axes of one size to be equal always.
    unused = (size for size in range(2, 2 * len(shape) + 2) if size not in shape)
    example = torch.empty([size or next(unused) for size in shape], dtype=dtype)

    def forward(inputs: Tensor) -> Tensor:
        for size, fixed in zip(inputs.shape, shape, strict=True):
            torch._check(fixed is None or size == fixed)
        return module(inputs)

    trace = make_fx(forward, decompositions(), "symbolic", _allow_non_fake_inputs=True)(example)
    trace.graph.eliminate_dead_code()
    given = Value(names[0], dtype, next(iter(trace.graph.nodes)).meta["val"].shape)
    graph = Graph()
    # An empty batch is given one row, since it crashes onnxruntime 1.23 in some operators.
    free = _free_axes(given)
    sizes, zeros = graph.Gather(graph.Shape(given), free), [0] * len(free)
    pads = graph.Concat(zeros, graph.Max(graph.Sub(1, sizes), 0), axis=0)
    padded = given._replace(name=graph.Pad(given, pads, "", free))
    result = _Translator(trace, graph).run(padded)
    output = graph.Slice(result, zeros, sizes, _free_axes(result))
    graph.nodes.append(helper.make_node("Identity", [output], names[1:]))

    ends = [_declared(names[0], given)], [_declared(names[1], result)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "calibrator", *ends, list(graph.constants.values())),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fastcal",
        producer_version=__version__,
    )
    helper.set_model_props(model, dict(metadata))
    return model
