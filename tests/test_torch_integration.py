"""The ops under PyTorch's other ways of running and differentiating a function."""

import functools
import io

import pytest
import torch
from support import OPS, leaves, op_inputs, value_and_gradients
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

import fastcal
from fastcal import reference

uses_twin = pytest.mark.filterwarnings("ignore::fastcal.FallbackWarning")


@pytest.fixture(params=OPS)
def name(request):
    return request.param


@pytest.fixture
def inputs(name, device):
    return leaves(op_inputs(name, rows=2), device, torch.float64)


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def smooth(name, source=fastcal):
    """The op, with its bandwidth fixed, since no gradient flows through the median."""
    op = getattr(source, name)
    return functools.partial(op, bandwidth=0.4) if name == "smmd_loss" else op


class Wrapper(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, *inputs):
        return self.op(*inputs)


def test_gradcheck_and_double_backward(name, inputs):
    with fastcal.backend("native"):
        assert torch.autograd.gradcheck(smooth(name), inputs)
        assert torch.autograd.gradgradcheck(smooth(name), inputs, fast_mode=True)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
@pytest.mark.parametrize("level", ["canonical", "top_label", "marginal"])
def test_gradcheck_of_every_kernel_sum(device, level, kernel, classes):
    inputs = leaves(op_inputs("smmd_loss", rows=2, classes=classes), device, torch.float64)
    op = functools.partial(smooth("smmd_loss"), level=level, kernel=kernel)
    assert torch.autograd.gradcheck(op, inputs)
    assert torch.autograd.gradgradcheck(op, inputs)


def test_higher_derivatives_with_one_tensor_in_two_places(device):
    def derivatives(op):
        x = torch.linspace(0.6, 2, 4, dtype=torch.float64, device=device, requires_grad=True)
        found = [op(x.square(), x, x)[0]]
        for _ in range(3):
            found += torch.autograd.grad(found[-1].square().sum(), x, create_graph=True)
        return found

    torch.testing.assert_close(derivatives(fastcal.ald_probs), derivatives(reference.ald_probs))


@uses_twin
def test_forward_mode_and_batched_gradients(name, inputs):
    assert torch.autograd.gradcheck(
        smooth(name), inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True
    )


@uses_twin
def test_torch_func(name, inputs):
    op, (first, *rest) = getattr(fastcal, name), [x.detach() for x in inputs]

    def loss(x):
        return op(x, *rest).sin().sum()

    gradient = torch.autograd.grad(loss(inputs[0]), inputs[0])[0]
    torch.testing.assert_close(torch.func.grad(loss)(first), gradient)
    torch.testing.assert_close(torch.func.jacfwd(loss)(first), gradient)
    torch.testing.assert_close(
        torch.func.hessian(loss)(first), torch.autograd.functional.hessian(loss, first)
    )
    one_by_one = torch.stack([op(*row) for row in zip(first, *rest, strict=True)])
    torch.testing.assert_close(torch.func.vmap(op)(first, *rest), one_by_one)


@pytest.mark.slow
def test_opcheck(name, inputs):
    registered = []

    class Recorder(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            if getattr(target, "namespace", None) == "fastcal":
                registered.append((target, args))
            return super().call_function(target, args, kwargs)

    Recorder(make_fx(Wrapper(getattr(fastcal, name)))(*inputs)).run(*inputs)
    ((op, (tensors, *options)),) = registered
    tensors = [x.detach().requires_grad_(x.requires_grad) for x in tensors]
    assert set(torch.library.opcheck(op, (tensors, *options)).values()) == {"SUCCESS"}
    tensors = [x.detach() for x in tensors]
    result, state = op(tensors, *options)
    backward = getattr(torch.ops.fastcal, f"{op._opname}_backward").default
    torch.library.opcheck(backward, (tensors, state, torch.randn_like(result), *options))


def test_opcheck_of_the_median(device):
    points = torch.randn(9, 3, device=device)
    results = torch.library.opcheck(torch.ops.fastcal.median_distance.default, ([points],))
    assert set(results.values()) == {"SUCCESS"}


def test_compiles_to_one_graph_for_any_row_count(name, device):
    op = getattr(fastcal, name)
    compiled = torch.compile(op, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (5, 7):
        inputs = leaves(op_inputs(name, rows), device, torch.float32)
        torch.testing.assert_close(
            value_and_gradients(compiled, inputs), value_and_gradients(op, inputs), rtol=0, atol=0
        )


@pytest.mark.slow
def test_inductor_compiles_all_ops_together(device):
    def loss(raw, labels):
        theta, sigma, kappa = raw.exp().transpose(0, 1).chunk(3, -1)
        probs = fastcal.ald_probs(theta, sigma, kappa)
        return (
            fastcal.ald_nll(raw, labels)
            + fastcal.smmd_loss(probs, labels.T)
            + fastcal.smmd_loss(
                probs, labels.T, level="marginal", kernel="laplacian", max_work=None
            )
            + fastcal.mmce_loss(probs, labels.T)
            + fastcal.smmd_loss(probs, labels.T, bandwidth=fastcal.median_bandwidth(probs[0]))
            + fastcal.icald_penalty(theta, sigma, kappa, raw[:, 0, 0].sigmoid())
        )

    inputs = leaves(op_inputs("ald_nll"), device, torch.float64)
    compiled = torch.compile(loss, fullgraph=True)
    torch.testing.assert_close(
        value_and_gradients(compiled, inputs), value_and_gradients(loss, inputs)
    )
    assert compiled(inputs[0], inputs[1] + 4).isnan()


def test_compiled_code_follows_the_backend(name, inputs):
    graphs = []

    def record(graph, example_inputs):
        graphs.append("ops.fastcal" in graph.code)
        return graph

    compiled = torch.compile(getattr(fastcal, name), fullgraph=True, backend=record)
    native = compiled(*inputs)
    with fastcal.backend("reference"):
        torch.testing.assert_close(compiled(*inputs), native)
    assert graphs == [True, False]


@uses_twin
def test_compiles_around_torch_func(device):
    theta, sigma, kappa = (x.to(device) for x in op_inputs("ald_probs"))
    gradient = torch.func.grad(lambda x: fastcal.ald_log_probs(x, sigma, kappa).sum())
    compiled = torch.compile(gradient, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(theta), gradient(theta))


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_any_row_count(name, device, strict):
    op, examples = getattr(fastcal, name), tuple(x.to(device) for x in op_inputs(name))
    rows = {0: torch.export.Dim("rows", min=2)}
    program = torch.export.export(
        Wrapper(op), examples, dynamic_shapes=((rows,) * len(examples),), strict=strict
    )
    assert "ops.fastcal" in program.graph_module.code
    file = io.BytesIO()
    torch.export.save(program, file)
    inputs = leaves(op_inputs(name, rows=8), device, torch.float32)
    torch.testing.assert_close(
        value_and_gradients(torch.export.load(file).module(), inputs),
        value_and_gradients(op, inputs),
    )


@pytest.mark.filterwarnings("ignore")  # tracing warns of every check of a shape
def test_traces(name, inputs, device):
    op, others = getattr(fastcal, name), leaves(op_inputs(name, rows=2), device, torch.float64)
    torch.testing.assert_close(make_fx(Wrapper(op))(*inputs)(*others), op(*others))
    torch.testing.assert_close(torch.jit.trace(Wrapper(op), inputs)(*others), op(*others))


def test_second_derivative_through_abs(name, inputs):
    def second(op):  # autograd sends a zero that has no memory back through the op
        gradient = torch.autograd.grad(
            (op(*inputs) - 0.3).abs().sum(), inputs[0], create_graph=True
        )
        return torch.autograd.grad(gradient[0].square().sum(), inputs[0])

    torch.testing.assert_close(second(getattr(fastcal, name)), second(getattr(reference, name)))


def test_traced_program_checks_its_inputs(name, device):
    op, examples = getattr(fastcal, name), [x.to(device) for x in op_inputs(name)]
    program = make_fx(Wrapper(op))(*examples)
    halves = [x.bfloat16() if x.is_floating_point() else x for x in examples]
    with torch.autocast(device, torch.bfloat16):
        torch.testing.assert_close(program(*halves), op(*halves))
    torch.testing.assert_close(program(*halves), op(*halves))
    with pytest.raises(TypeError, match="takes float32 or float64"):
        program(examples[0].int(), *examples[1:])
    with pytest.raises(ValueError, match="like its examples"):
        program(*examples[:-1], examples[-1].int())
    if name != "smmd_loss":  # whose reshape fails first
        with pytest.raises(ValueError, match="like its examples"):
            program(*examples[:-1], examples[-1][:2])


def test_meta_tensors(name, inputs):
    op = getattr(fastcal, name)
    assert op(*(x.to("meta") for x in inputs)).shape == op(*inputs).shape


def test_checkpointing_and_inference_mode(name, inputs):
    op = getattr(fastcal, name)
    expected = value_and_gradients(op, inputs)
    recomputed = value_and_gradients(lambda *x: checkpoint(op, *x, use_reentrant=False), inputs)
    torch.testing.assert_close(recomputed, expected)
    with torch.inference_mode():
        torch.testing.assert_close(op(*(x.clone() for x in inputs)), expected[0])


def test_input_changed_before_backward_is_an_error(name, inputs):
    changing = inputs[0].clone()
    value = getattr(fastcal, name)(changing, *inputs[1:])
    changing.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.sum().backward()


def test_native_backend_refuses_the_twin(name, inputs):
    op = getattr(fastcal, name)
    with fastcal.backend("native"):
        with pytest.raises(RuntimeError, match=r"torch\.func"):
            torch.func.vmap(op)(*inputs)
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
            op(forward_ad.make_dual(inputs[0], inputs[0]), *inputs[1:])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_cuda_graph_on_a_side_stream(name):
    op, inputs = getattr(fastcal, name), leaves(op_inputs(name, rows=100), "cuda", torch.float32)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        upstream = torch.randn_like(op(*inputs))
        value_and_gradients(op, inputs, upstream)
    with torch.cuda.graph(graph, stream=stream):
        captured = value_and_gradients(op, inputs, upstream)
    others = leaves(op_inputs(name, rows=100), "cuda", torch.float32)
    for tensor, other in zip(inputs, others, strict=True):
        tensor.detach().copy_(other.detach())
    graph.replay()
    torch.testing.assert_close(captured, value_and_gradients(op, others, upstream), rtol=0, atol=0)
