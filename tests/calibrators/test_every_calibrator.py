"""What every method promises, and the inputs that break other libraries."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import draw_labels, real_predictions

import fastcal
from fastcal import calibrate, metrics

pytestmark = [
    pytest.mark.parametrize("method", fastcal.calibrators.names()),
    pytest.mark.usefixtures("one_thread"),
]
quiet = pytest.mark.filterwarnings("ignore::UserWarning")  # of convergence, and of lost accuracy
# Their fits draw, or cross-validate, over rows: a row of weight 2 is not two rows.
BY_ROW = {"auto", "icald", "order_invariant"}


def overconfident(rows=240, classes=3, seed=0, factor=2.5):
    random = np.random.default_rng(seed)
    logits = 1.5 * random.standard_normal((rows, classes))
    return factor * logits, draw_labels(softmax(logits, 1), random)


def fitted(method, scores, labels, **options):
    return calibrate(scores, labels, method, **options)


def answer(method, scores, labels, new=None, **options):
    return fitted(method, scores, labels, **options).predict_proba(scores if new is None else new)


def assert_valid(probs, shape):
    assert probs.shape == shape
    assert probs.min() > 0
    np.testing.assert_allclose(probs.sum(-1), 1, atol=1e-9)


def assert_without_zeros_or_as_given(method, probs, given):
    if method == "identity":
        given = given.astype(float)
        np.testing.assert_allclose(probs, given / given.sum(1, keepdims=True), rtol=1e-12)
    else:
        assert_valid(probs, given.shape)


@pytest.mark.parametrize("classes", [2, 3])
def test_repairs_an_overconfident_model(method, classes):
    train, (logits, labels) = (overconfident(1500, classes, seed, factor=4) for seed in (0, 1))
    probs = answer(method, *train, logits, from_logits=True)
    assert_valid(probs, logits.shape)
    before = metrics.brier(logits, labels, from_logits=True)
    if method == "identity":
        np.testing.assert_allclose(probs, softmax(logits, 1), rtol=1e-12)
    else:
        assert metrics.brier(probs, labels) < 0.96 * before


def test_logits_shifted_logits_and_probabilities_agree(method):
    logits, labels = overconfident()
    expected = answer(method, logits, labels, from_logits=True)
    shifted = logits + 30 * np.random.default_rng(1).standard_normal((len(logits), 1))
    np.testing.assert_allclose(
        answer(method, shifted, labels, from_logits=True), expected, atol=1e-6
    )
    np.testing.assert_allclose(answer(method, softmax(logits, 1), labels), expected, atol=1e-6)


def test_one_column_and_two_agree(method):
    logits, labels = overconfident(classes=2)
    probs = softmax(logits, 1)
    expected = answer(method, probs, labels)
    np.testing.assert_allclose(answer(method, probs[:, 1], labels), expected, atol=1e-6)
    margin = logits[:, 1:] - logits[:, :1]
    np.testing.assert_allclose(
        answer(method, margin, labels, from_logits=True), expected, atol=1e-6
    )


def test_float32_and_float64_copies_give_the_same_fit(method):
    logits, labels = overconfident()
    narrow = softmax(logits, 1).astype(np.float32)
    wide = narrow.astype(np.float64)
    np.testing.assert_allclose(
        answer(method, narrow, labels), answer(method, wide, labels), atol=1e-6
    )


def test_float32_rounding_parts_no_ties(method):
    logits, labels = overconfident(factor=1)
    random = np.random.default_rng(0)
    votes = random.multinomial(20, softmax(logits, 1)) / 20
    calibrator = fitted(method, votes, labels)
    expected = calibrator.predict_proba(votes)
    narrow = votes.astype(np.float32)
    np.testing.assert_allclose(calibrator.predict_proba(narrow), expected, atol=1e-4)
    np.testing.assert_allclose(answer(method, narrow, labels), expected, atol=1e-4)


@pytest.mark.parametrize("classes", [2, 3])
def test_row_order_does_not_matter_with_ties(method, classes):
    logits, labels = overconfident(classes=classes)
    probs = softmax((logits / 3).round() * 3, 1)
    by_label, shuffled = labels.argsort(), np.random.default_rng(0).permutation(len(labels))
    first, second = (answer(method, probs[o], labels[o], probs) for o in (by_label, shuffled))
    np.testing.assert_allclose(first, second, atol=1e-8)


@pytest.mark.parametrize("mask", [-np.inf, -1e9, np.finfo(float).min])
def test_masked_class_gets_zero_and_does_no_harm(method, mask):
    def masked(seed):
        logits, _ = overconfident(1500, seed=seed, factor=1)
        logits[::3, 2] = -np.inf
        labels = draw_labels(softmax(logits, 1), np.random.default_rng(seed + 9))
        return (4 * logits).clip(min=mask), labels

    logits, labels = masked(1)
    probs = answer(method, *masked(0), logits, from_logits=True)
    assert (probs[::3, 2] == 0).all() or mask > -np.inf
    np.testing.assert_allclose(probs.sum(1), 1)
    gain = 1.0001 if method == "identity" else 0.96
    assert metrics.brier(probs, labels) < gain * metrics.brier(logits, labels, from_logits=True)


@quiet
def test_zeros_on_true_labels_give_a_finite_nll(method):
    logits, labels = overconfident(factor=4)
    probs = softmax(logits, 1).round(2)
    assert (probs[np.arange(len(labels)), labels] == 0).any()
    calibrated = answer(method, probs, labels)
    assert_without_zeros_or_as_given(method, calibrated, probs)
    with np.errstate(divide="ignore"):
        from_logs = answer(method, np.log(probs), labels, from_logits=True)
    np.testing.assert_allclose(from_logs, calibrated, atol=1e-6)


@pytest.mark.slow
@quiet
def test_real_zeros(method, data_folder):
    probs, labels, _ = real_predictions(data_folder, "20news_cleanlab")
    calibrated = answer(method, probs[::8], labels[::8], probs[1::2])
    assert_without_zeros_or_as_given(method, calibrated, probs[1::2])


@quiet
@pytest.mark.parametrize(
    "case", ["absent", "one class", "one row", "constant", "negated", "separable"]
)
def test_awkward_samples_give_valid_rows(method, case):
    logits, labels = overconfident(60, 4)
    train = {
        "absent": (logits[labels != 3], labels[labels != 3]),
        "one class": (logits, np.zeros(60, int)),
        "one row": (logits[:1], labels[:1]),
        "constant": (np.zeros_like(logits), labels),
        "negated": (-logits, labels),
        "separable": (logits, logits.argmax(1)),
    }[case]
    new = np.concatenate([logits, 1e4 * logits, np.zeros((1, 4))])
    assert_valid(answer(method, *train, new, from_logits=True), new.shape)


def test_weights_count_rows(method):
    logits, labels = overconfident()
    counts = np.random.default_rng(0).integers(0, 4, len(labels))
    if method in BY_ROW:
        wrong = (labels + 1) % 3
        both = np.concatenate([logits, logits]), np.concatenate([labels, wrong])
        weights = np.repeat([1, 1e-6], len(labels))
        probs = answer(method, *both, logits, from_logits=True, sample_weight=weights)
        assert metrics.brier(probs, labels) < metrics.brier(logits, labels, from_logits=True)
    else:
        repeated = logits.repeat(counts, 0), labels.repeat(counts)
        np.testing.assert_allclose(
            answer(method, logits, labels, from_logits=True, sample_weight=counts),
            answer(method, *repeated, logits, from_logits=True),
            atol=1e-6,
        )


def test_names_frames_and_ignored_rows(method):
    logits, labels = overconfident()
    probs, names = softmax(logits, 1), ["owl", "cat", "emu"]
    expected = answer(method, probs[1:], labels[1:], probs)
    frame = pd.DataFrame(probs, columns=names)
    text = [-100, *(names[label] for label in labels[1:])]
    calibrator = fitted(method, frame, text, classes=names)
    np.testing.assert_array_equal(calibrator.predict_proba(frame), expected)
    assert calibrator.predict(probs.tolist()).tolist() == [names[i] for i in expected.argmax(1)]
    with pytest.raises(ValueError, match="order of the fit"):
        calibrator.predict_proba(frame[sorted(names)])


def test_copies_predict_the_same_bits_and_nothing_else_changes(method, tmp_path):
    logits, labels = overconfident()
    logits.flags.writeable = labels.flags.writeable = False
    states = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    calibrator = fitted(method, logits, labels, from_logits=True)
    expected = calibrator.predict_proba(logits)
    calibrator.save(tmp_path / "calibrator")
    loaded = fastcal.load(tmp_path / "calibrator")
    assert (type(loaded), loaded.get_params()) == (type(calibrator), calibrator.get_params())
    with pytest.raises(NotFittedError):
        clone(calibrator).predict_proba(logits)
    with torch.inference_mode():
        refitted = clone(calibrator).fit(logits, labels)
    for copy in (loaded, pickle.loads(pickle.dumps(calibrator)), refitted):
        np.testing.assert_array_equal(copy.predict_proba(logits), expected)
    np.testing.assert_array_equal(logits, overconfident()[0])
    assert torch.equal(torch.get_rng_state(), states[0])
    np.testing.assert_array_equal(np.random.get_state()[1], states[1])  # noqa: NPY002


def test_tensors_and_modules(method, device):
    logits, labels = (torch.tensor(x, device=device) for x in overconfident())
    logits = logits.bfloat16().requires_grad_()
    calibrator = fitted(method, logits, labels, from_logits=True)
    probs = calibrator.predict_proba(logits)
    assert (probs.dtype, probs.device) == (torch.float32, logits.device)
    assert calibrator.predict_proba(logits[:0]).shape == (0, 3)
    model = torch.nn.Sequential(torch.nn.Identity(), calibrator.to_module())
    model = pickle.loads(pickle.dumps(model)).to(device, torch.bfloat16).train()
    with torch.autocast(device):
        torch.testing.assert_close(model(logits.view(2, -1, 3)), probs.view(2, -1, 3))
    spoiled = logits.detach()[:2].clone()
    spoiled[0, 1] = torch.nan
    assert model(spoiled).isnan().all(1).tolist() == [True, False]
    assert model.to("meta")(logits.to("meta")).shape == probs.shape


def test_gradients_are_finite_at_zeros(method):
    logits, labels = overconfident()
    module = fitted(method, softmax(logits, 1), labels).to_module()
    new = torch.tensor([[0, -800, -3], [0, -400, -400], [1, 2, 3.0]]).double().requires_grad_()
    (module(new.softmax(1))[:, 0].log() + new[:, 0]).sum().backward()
    assert new.grad.isfinite().all()


def test_a_state_dict_holds_the_whole_fit(method):
    logits, labels = (torch.tensor(x) for x in overconfident())
    module = fitted(method, logits, labels, from_logits=True).to_module()
    floats = [x for part in module.modules() for x in vars(part).values() if isinstance(x, float)]
    assert not floats


@pytest.mark.slow
def test_export(method):
    logits, labels = (torch.tensor(x) for x in overconfident())
    calibrator = fitted(method, logits.float(), labels, from_logits=True)
    rows = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(
        calibrator.to_module(), (logits[:5].float(),), dynamic_shapes=rows
    )
    expected = calibrator.predict_proba(logits.float())
    torch.testing.assert_close(program.module()(logits.float()), expected)


def test_bad_input_is_named_and_leaves_the_fit(method):
    logits, labels = overconfident(60)
    probs = softmax(logits, 1)
    calibrator = fitted(method, probs, labels)
    expected = calibrator.predict_proba(probs)
    holed = probs.copy()
    holed[7, 1] = np.nan
    for scores, given, message in [
        (logits, labels, "from_logits=True"),
        (holed, labels, "scores has NaN in row 7"),
        (probs, labels + 1, "labels must be whole numbers from 0 to 2"),
        (probs, labels[1:], r"labels must have shape \(60,\)"),
        (probs[:0], labels[:0], "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            calibrator.fit(scores, given)
    with pytest.raises(ValueError, match="sample_weight counts rows"):
        calibrator.fit(probs, labels, sample_weight=np.full(60, 1e307))
    for scores, message in [(logits, "from_logits"), (holed, "row 7"), (probs[:, 0], "3 classes")]:
        with pytest.raises(ValueError, match=message):
            calibrator.predict_proba(scores)
    np.testing.assert_array_equal(calibrator.predict_proba(probs), expected)
