"""The row pass and its gradient, against SciPy, torch's own losses and 60-digit arithmetic."""

import math
import sys

import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.special import entr, log_softmax
from support import TOLERANCE, assert_rows_close

import fastcal
from fastcal import reference
from fastcal._core import read_scores
from fastcal.ops import row_pass

DTYPES = [torch.float64, torch.float32, torch.bfloat16, torch.float16]
each_dtype = pytest.mark.parametrize("stored", DTYPES, ids=lambda kind: str(kind)[6:])
# Around the widths at which a kernel changes its way of working.
WIDTHS = [2, 3, 16, 17, 31, 32, 33, 130, 1000, 4097]
REAL = ("nll", "confidence", "entropy", "brier")


def tolerance_of(stored):
    return TOLERANCE[torch.promote_types(stored, torch.float32)]


def sample(rows, classes, stored, device, shift=0):
    """Logits with ties and masks, whose first row starts `shift` elements off any alignment."""
    values = (3 * torch.randn(rows, classes)).mul(4).round() / 4
    labels = torch.randint(classes, (rows,))
    labels[::2] = values[::2].argmax(1)
    values[1::3, 0], labels[1::3] = -math.inf, classes - 1
    logits = torch.empty(rows * classes + shift, dtype=stored, device=device)[shift:]
    return logits.view(rows, classes).copy_(values), labels.to(device)


def assert_as_scipy(stats, logits, labels, tolerance, temperature=1.0):
    logs = log_softmax(logits.double().cpu().numpy() / temperature, -1)
    probs, is_label = np.exp(logs), np.arange(logs.shape[-1]) == labels.cpu().numpy()[..., None]
    expected = {
        "nll": -logs[is_label].reshape(labels.shape),
        "confidence": probs.max(-1),
        "entropy": entr(probs).sum(-1),
        "brier": np.square(probs - is_label).sum(-1),
    }
    np.testing.assert_array_equal(stats.predicted.cpu(), logs.argmax(-1))
    for name, values in expected.items():
        np.testing.assert_allclose(getattr(stats, name).cpu(), values, tolerance, 1e-14)


@each_dtype
def test_fields_match_scipy(engine_device, stored):
    for shift, classes in enumerate(WIDTHS):
        logits, labels = sample(300 if classes == 3 else 9, classes, stored, engine_device, shift)
        stats = fastcal.row_stats(logits, labels, temperature=1.7)
        assert stats.nll.dtype == torch.promote_types(stored, torch.float32)
        assert_as_scipy(stats, logits, labels, tolerance_of(stored), 1.7)


@pytest.mark.parametrize("classes", [50_257, 262_144])
@pytest.mark.parametrize("class_dim", [0, 1])
def test_whole_vocabularies(kernel_device, classes, class_dim):
    logits, labels = sample(2, classes, torch.bfloat16, kernel_device, 1)
    given = logits if class_dim else logits.T.contiguous()
    assert_as_scipy(fastcal.row_stats(given, labels, class_dim=class_dim), logits, labels, 1e-5)


LAYOUTS = {
    "classes first": lambda x: x.movedim(-1, 1).contiguous(),
    "channels last": lambda x: x.movedim(-1, 1),
    "cropped": lambda x: F.pad(x.movedim(-1, 1), (1, 2, 2, 1))[..., 2:-1, 1:-2],
    "every other": lambda x: x.repeat_interleave(2, -1)[..., ::2].movedim(-1, 1),
    "transposed": lambda x: x.permute(3, 2, 1, 0).contiguous().permute(3, 0, 2, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("classes", [5, 40])
def test_any_layout_gives_the_values_and_gradients_of_cross_entropy(engine_device, layout, classes):
    logits, labels = sample(2 * 3 * 50, classes, torch.float32, engine_device)
    given = LAYOUTS[layout](logits.view(2, 3, 50, classes)).requires_grad_()
    labels = labels.view(2, 3, 50).masked_fill(labels.view(2, 3, 50) == 2, 255)
    found = fastcal.row_stats(given, labels, class_dim=1, ignore_index=255).nll
    expected = F.cross_entropy(given.double(), labels, ignore_index=255, reduction="none")
    torch.testing.assert_close(found, expected.float())
    gradients = (torch.autograd.grad(x.square().sum(), given)[0] for x in (found, expected))
    torch.testing.assert_close(*gradients)


def test_more_axes_than_a_kernel_takes(engine_device):
    logits = torch.randn(3, 3, 3, 3, 3, 4, device=engine_device)[:2, :2, :2, :2, :2]
    labels = torch.randint(4, logits.shape[:-1], device=engine_device)
    assert_as_scipy(fastcal.row_stats(logits, labels), logits, labels, 1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the file may take up its 8 GB")
@pytest.mark.parametrize("strides", [(2**31 + 1, 1), (1, 2**26 + 1)])
def test_offsets_past_32_bits(kernel_device, strides, tmp_path):
    if kernel_device == "cuda":
        pytest.skip("a GPU cannot read a file with holes")
    logits, labels = sample(3, 65, torch.float16, "cpu")
    file = np.memmap(tmp_path / "holes", np.float16, "w+", shape=2**32 + 100)
    (tmp_path / "holes").unlink()
    far = torch.from_numpy(file).as_strided(logits.shape, strides).copy_(logits)

    def answers(given):
        errors = fastcal.metrics.ece_by_class(given, labels, from_logits=True)
        stats = fastcal.row_stats(given.requires_grad_(), labels)
        return errors, stats, torch.autograd.grad(stats.brier.sum(), given)

    assert_as_scipy(fastcal.row_stats(far, labels), logits, labels, 1e-5)
    torch.testing.assert_close(answers(far), answers(logits))


def plain_fields(logits, labels):
    logs = logits.log_softmax(-1)
    probs, one_hot = logs.exp(), F.one_hot(labels, logits.shape[-1])
    entropy = -(probs * logs.clamp(min=-1e3)).sum(-1)
    nll = -logs.gather(-1, labels[..., None])[..., 0]
    return nll, probs.max(-1).values, entropy, (probs - one_hot).square().sum(-1)


@each_dtype
def test_gradients_match_autograd(engine_device, stored):
    tolerance = max(tolerance_of(stored), torch.finfo(stored).eps / 1.9)  # it is rounded once
    for classes in (2, 17, 33, 4097):
        logits, labels = sample(7, classes, stored, engine_device, 1)
        wide = logits.detach().cpu().double().requires_grad_()
        stats = fastcal.row_stats(logits.requires_grad_(), labels, temperature=2)
        upstream = torch.randn(4, 7).to(stats.nll)
        (found,) = torch.autograd.grad([getattr(stats, x) for x in REAL], logits, [*upstream])
        fields = plain_fields(wide / 2, labels.cpu())
        (expected,) = torch.autograd.grad(fields, wide, [*upstream.cpu().double()])
        assert found.dtype == stored
        assert_rows_close(found, expected, tolerance, floor=0.01)


@pytest.mark.parametrize("classes", [3, 40])
def test_a_confident_row_keeps_its_digits(kernel_device, dtype, classes):
    logits = -30 - torch.arange(classes, dtype=dtype)
    logits[1] = 0

    def fields(top):
        terms = [mpmath.exp(top if c == 1 else x) for c, x in enumerate(logits.tolist())]
        probs = [term / sum(terms) for term in terms]
        brier = sum((p - (c == 1)) ** 2 for c, p in enumerate(probs))
        return [-mpmath.log(probs[1]), probs[1], -sum(p * mpmath.log(p) for p in probs), brier]

    given = logits.to(kernel_device).requires_grad_()
    stats = fastcal.row_stats(given, torch.tensor(1, device=kernel_device))
    with mpmath.workdps(60):
        for place, name in enumerate(REAL):
            value = getattr(stats, name)
            slope = torch.autograd.grad(value, given, retain_graph=True)[0][1]
            exact = fields(0)[place], mpmath.diff(lambda top, at=place: fields(top)[at], 0)
            expected = pytest.approx([*map(float, exact)], rel=TOLERANCE[dtype], abs=0)
            assert [value.item(), slope.item()] == expected


@pytest.mark.parametrize("stored", DTYPES[2:], ids=["bfloat16", "float16"])
def test_every_half_precision_number_is_read_exactly(kernel_device, stored):
    values = torch.arange(-(2**15), 2**15, 7, dtype=torch.int16).view(stored).to(kernel_device)
    rows = read_scores("scores", torch.stack([values, values], 1), True)
    expected = values.double().where(values.isfinite(), math.nan)
    torch.testing.assert_close(
        row_pass(rows, ["maximum"])[0], expected, rtol=0, atol=0, equal_nan=True
    )


@pytest.mark.parametrize("stored", DTYPES[2:], ids=["bfloat16", "float16"])
def test_gradients_are_rounded_as_torch_rounds(kernel_device, stored):
    upstream = torch.randn(600) * 2.0 ** torch.randint(-28, 20, (600,))
    upstream[:4] = torch.tensor([2 + 2**-7, 2 + 3 * 2**-7, 2 + 2**-10, 2 * 65520])  # ties
    logits = torch.zeros(600, 2, dtype=stored, device=kernel_device, requires_grad=True)
    labels = torch.zeros(600, dtype=torch.long, device=kernel_device)
    fastcal.row_stats(logits, labels).nll.backward(upstream.to(kernel_device))
    assert torch.equal(logits.grad[:, 1].cpu(), (upstream / 2).to(stored))


@each_dtype
def test_equal_rows_get_equal_bits_wherever_they_lie(kernel_device, stored):
    for classes in (7, 33, 1001):
        logits = torch.randn(classes).to(kernel_device, stored).repeat(17, 1)
        labels = torch.zeros(17, dtype=torch.long, device=kernel_device)
        assert all(len(field.unique()) == 1 for field in fastcal.row_stats(logits, labels))


@pytest.mark.parametrize("classes", [2, 19, 70, 4200])
@pytest.mark.parametrize("spoiler", [math.nan, math.inf])
def test_a_bad_row_is_nan_and_an_ignored_one_is_zero(engine_device, classes, spoiler):
    columns = torch.tensor([0, classes // 2, classes - 1, 0, 0])
    logits, labels = torch.zeros(7, classes), torch.zeros(7, dtype=torch.long)
    logits[3, :-1], logits[5], labels[4] = -math.inf, -math.inf, -100
    logits[range(5), columns] = spoiler
    logits = logits.to(engine_device).requires_grad_()
    stats = fastcal.row_stats(logits, labels.to(engine_device))
    is_bad = [True, True, True, True, False, True, False]
    assert stats.predicted.tolist() == [-1] * 6 + [0]
    for name in REAL:
        assert getattr(stats, name).isnan().tolist() == is_bad
        assert getattr(stats, name)[4] == 0
    stats.nll.sum().backward()
    assert logits.grad.isnan().all(1).tolist() == is_bad
    assert logits.grad[4].eq(0).all()


@pytest.mark.parametrize("classes", [3, 40])
def test_a_label_that_is_no_class_is_never_read(engine_device, classes):
    labels = torch.tensor([classes, -2, 2**62, 1], device=engine_device)
    rows = read_scores("scores", torch.zeros(4, classes, device=engine_device), True)
    losses, predicted = row_pass(rows.replace(labels=labels), ["nll", "predicted"])
    assert losses.isnan().tolist() == [True, True, True, False]
    assert predicted.tolist() == [-1, -1, -1, 0]


@pytest.mark.parametrize("from_logits", [True, False])
def test_moments_of_chosen_rows(engine_device, dtype, from_logits):
    for classes in (2, 31, 45, 5001):
        logits, labels = sample(9, classes, torch.float64, engine_device)
        logits[0, -1] = -95  # a subnormal probability in float32
        scores = (logits + 100 if from_logits else logits.softmax(1)).to(dtype)
        chosen = torch.tensor([8, 0, 1, 4], device=engine_device)
        rows = read_scores("scores", scores, from_logits).replace(labels=labels).take(chosen)
        logs = (scores.double() if from_logits else scores.double().log())[chosen]
        gaps = (logs - logs.amax(1, keepdim=True)).clamp(min=-1e9)
        for rate in (0.01, 1.7):
            probs = (rate * gaps).softmax(1)
            mean = (probs * rate * gaps).sum(1)
            variance = (probs * (rate * gaps - mean[:, None]) ** 2).sum(1)
            expected = torch.stack([mean, variance, -gaps.gather(1, rows.labels[:, None])[:, 0]])
            found = row_pass(rows, ["mean", "variance", "margin"], rate)
            tolerance = 3 * TOLERANCE[dtype]  # the variance is a difference
            torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


@each_dtype
def test_probabilities_are_taken_as_given_in_float64(engine_device, stored):
    for classes in (3, 17, 130, 2100):
        logits, labels = sample(9, classes, torch.float64, engine_device)
        probs = (1.002 * (logits / 3).softmax(1)).to(stored)
        rows = read_scores("scores", probs, False).replace(labels=labels)
        wide, one_hot = probs.double(), F.one_hot(labels, classes)
        expected = [-wide[one_hot > 0].log(), (wide - one_hot).square().sum(1), *wide.max(1)]
        found = row_pass(rows, ["nll", "brier", "confidence", "predicted"])
        torch.testing.assert_close(found, torch.stack(expected), rtol=1e-13, atol=0)


@pytest.mark.parametrize("classes", [5, 50])
def test_which_rows_are_probabilities(engine_device, classes):
    starts = {
        (0.5, 0.495): True,
        (0.5, 0.4811): False,
        (0.5, 0.48): True,  # two decimals explain it
        (0.5, 0.52): True,
        (0.2, 0.2): False,
        (1.00005, -0.00005): True,
        (1.01, -0.01): False,
        (1.0, math.nan): False,
        (math.inf, 0): False,
    }
    probs = F.pad(torch.tensor([*starts]), (classes - 2, 0)).to(engine_device)
    (confidence,) = row_pass(read_scores("scores", probs, False), ["confidence"])
    assert confidence.isfinite().tolist() == [*starts.values()]


def test_a_vector_is_the_probability_or_the_logit_of_class_one(engine_device):
    vector = torch.tensor([0.25, 0.5, 1, 1.2], device=engine_device)
    found = row_pass(read_scores("scores", vector, False), ["confidence", "predicted", "nll"])
    expected = [
        [0.75, 0.5, 1, math.nan],
        [0, 0, 1, -1],
        [*-np.log([0.75, 0.5]), math.inf, math.nan],
    ]
    np.testing.assert_allclose(found.cpu(), expected, rtol=1e-15)
    logits = torch.tensor([-2.0, 0, 3], device=engine_device, requires_grad=True)
    labels = torch.tensor([1, 1, 0], device=engine_device)
    losses = [
        fastcal.row_stats(logits, labels).nll,
        F.binary_cross_entropy_with_logits(logits, labels.float(), reduction="none"),
    ]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in losses))


def test_no_rows(engine_device):
    logits = torch.zeros(0, 3, 5, device=engine_device, requires_grad=True)
    stats = fastcal.row_stats(logits, torch.zeros(0, 3, dtype=torch.long, device=engine_device))
    stats.brier.sum().backward()
    assert (stats.nll.shape, logits.grad.shape) == ((0, 3), (0, 3, 5))


def test_threads_do_not_change_the_bits():
    logits, labels = sample(3000, 100, torch.float32, "cpu")
    expected, threads = fastcal.row_stats(logits, labels), torch.get_num_threads()
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert all(map(torch.equal, fastcal.row_stats(logits, labels), expected))
    finally:
        torch.set_num_threads(threads)


def real_fields(source):
    return lambda *inputs: torch.stack([getattr(source.row_stats(*inputs), x) for x in REAL])


def test_first_and_second_derivatives_by_finite_differences():
    inputs = (
        torch.randn(4, 5, dtype=torch.float64, requires_grad=True),
        torch.tensor([0, 1, -100, 4]),
    )
    assert torch.autograd.gradcheck(real_fields(fastcal), inputs)
    assert torch.autograd.gradgradcheck(real_fields(fastcal), inputs)


@pytest.mark.filterwarnings("ignore::fastcal.FallbackWarning")
def test_compiled_exported_and_mapped(device):
    logits, labels = sample(6, 40, torch.bfloat16, device)
    wide = logits.double().requires_grad_()
    expected = real_fields(reference)(wide, labels)
    (gradient,) = torch.autograd.grad(expected.sum(), wide)

    class Fields(torch.nn.Module):
        def forward(self, *inputs):
            return real_fields(fastcal)(*inputs)

    for function in (
        torch.compile(Fields(), fullgraph=True, backend="aot_eager"),
        torch.export.export(Fields(), (logits, labels)).module(),
        torch.func.vmap(Fields(), out_dims=1),
    ):
        given = logits.clone().requires_grad_()
        with torch.autocast(device):
            found = function(given, labels)
        torch.testing.assert_close(found, expected.float())
        assert_rows_close(torch.autograd.grad(found.sum(), given)[0], gradient, 2**-7)
    options = True, 1, 1.0, -100
    torch.library.opcheck(torch.ops.fastcal.row_stats, ([wide, labels], *options))


@pytest.mark.parametrize(
    ("shape", "labels_shape", "options", "message"),
    [
        ((2, 3, 4, 5), (2, 4, 5), {}, "pass class_dim=1$"),
        ((2, 3, 3, 3), (2, 3, 3), {}, "class_dim=1 or class_dim=-1"),
        ((2, 3), (2,), {"class_dim": 2}, "class_dim must be from -2 to 1"),
        ((2, 3), (3,), {}, "labels must have shape"),
        ((2, 3), (2,), {"temperature": 0}, "temperature"),
    ],
)
def test_bad_arguments_are_named(shape, labels_shape, options, message):
    with pytest.raises(ValueError, match=message):
        fastcal.row_stats(
            torch.zeros(shape), torch.zeros(labels_shape, dtype=torch.long), **options
        )
