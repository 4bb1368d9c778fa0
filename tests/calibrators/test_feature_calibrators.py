"""What every calibrator promises, for those that read features or parameters and not scores."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from support import draw_labels

import fastcal
from fastcal import metrics
from fastcal.calibrators import FeatureClipping, ICALDHeadAdapter, TiltAndAverage

pytestmark = [
    pytest.mark.usefixtures("one_thread"),
    pytest.mark.filterwarnings("ignore::UserWarning"),  # of convergence
]
# Nine columns are the features that this layer reads, or theta, log sigma and log kappa.
# A larger theta means a lower probability, hence the sign.
WEIGHT = -6 * np.eye(3, 9)


@pytest.fixture(params=["feature_clipping", "tilt_and_average", "icald_head", "icald_features"])
def blank(request):
    return {
        "feature_clipping": FeatureClipping((WEIGHT, None)),
        "tilt_and_average": TiltAndAverage((WEIGHT, None), n_tilts=4, random_state=0),
        "icald_head": ICALDHeadAdapter(max_epochs=4, learning_rate=0.05, random_state=0),
        "icald_features": ICALDHeadAdapter(
            family="normal", feature_columns=3, max_epochs=4, learning_rate=0.05, random_state=0
        ),
    }[request.param]


def sample(rows=240, seed=0):
    """The last column sways the labels, which gives the networks something to learn."""
    random = np.random.default_rng(seed)
    inputs = random.standard_normal((rows, 9))
    truth = softmax(-inputs[:, :3] * np.where(inputs[:, 8:] > 0, 4, 0.1), 1)
    return inputs, draw_labels(truth, random)


def answer(blank, inputs, labels, new=None, **options):
    return clone(blank).fit(inputs, labels, **options).predict_proba(inputs if new is None else new)


def test_is_no_method_for_scores(blank):
    assert blank._name not in fastcal.calibrators.names()


def test_float32_and_float64_copies_give_the_same_fit(blank):
    inputs, labels = sample()
    narrow = inputs.astype(np.float32)
    expected = answer(blank, narrow.astype(np.float64), labels)
    np.testing.assert_allclose(answer(blank, narrow, labels), expected, atol=1e-6)


def test_row_order_does_not_matter_with_ties(blank):
    inputs, labels = sample()
    inputs = inputs[np.arange(240) % 60].round()
    by_label, shuffled = labels.argsort(), np.random.default_rng(0).permutation(len(labels))
    first, second = (answer(blank, inputs[o], labels[o], inputs) for o in (by_label, shuffled))
    np.testing.assert_allclose(first, second, atol=1e-8)


@pytest.mark.parametrize(
    "case", ["absent", "one class", "one row", "zeros", "negated", "separable", "huge"]
)
def test_awkward_samples_give_valid_rows(blank, case):
    inputs, labels = sample(40)
    train = {
        "absent": (inputs[labels != 2], labels[labels != 2]),
        "one class": (inputs, np.zeros(40, int)),
        "one row": (inputs[:1], labels[:1]),
        "zeros": (0 * inputs, labels),
        "negated": (-inputs, labels),
        "separable": (inputs, inputs[:, :3].argmin(1)),
        "huge": (1e9 * inputs, labels),
    }[case]
    probs = answer(blank, *train, np.concatenate([inputs, 1e4 * inputs, np.zeros((1, 9))]))
    assert probs.shape == (81, 3)
    assert probs.min() > 0
    np.testing.assert_allclose(probs.sum(1), 1, atol=1e-9)


@pytest.mark.slow
def test_weights_count_rows(blank):
    inputs, labels = sample()
    if isinstance(blank, ICALDHeadAdapter):  # it draws rows, so one of weight 2 is not two rows
        wrong = (labels + 1) % 3
        both = np.concatenate([inputs, inputs]), np.concatenate([labels, wrong])
        first, second = (
            answer(blank, *both, inputs, sample_weight=np.repeat(weights, 240))
            for weights in ([1, 1e-6], [1e-6, 1])
        )
        assert metrics.nll(first, labels) < metrics.nll(second, labels)
        assert metrics.nll(second, wrong) < metrics.nll(first, wrong)
    else:
        counts = np.random.default_rng(0).integers(0, 4, 240)
        counts[inputs[:, :3].argmin(1) == labels] *= 100
        weighted = answer(blank, inputs, labels, sample_weight=counts)
        repeated = answer(blank, inputs.repeat(counts, 0), labels.repeat(counts), inputs)
        np.testing.assert_allclose(weighted, repeated, atol=1e-9)
        assert np.abs(weighted - answer(blank, inputs, labels)).max() > 0.01


def test_names_frames_and_rows_left_out(blank):
    inputs, labels = sample()
    names, expected = ["owl", "cat", "emu"], answer(blank, inputs[2:], labels[2:], inputs)
    frame = pd.DataFrame(inputs, columns=list("abcdefghi"))
    holed = frame.copy()
    holed.iloc[0, 0] = np.nan
    text, weights = [-100, *(names[label] for label in labels[1:])], np.arange(240) != 1
    blank.fit(holed, text, classes=names, sample_weight=weights)
    np.testing.assert_array_equal(blank.predict_proba(frame), expected)
    assert blank.predict(inputs.tolist()).tolist() == [names[i] for i in expected.argmax(1)]
    with pytest.raises(ValueError, match="order of the fit"):
        blank.predict_proba(frame.iloc[:, ::-1])


def test_copies_predict_the_same_bits_and_nothing_else_changes(blank, tmp_path):
    inputs, labels = sample(1000)
    inputs.flags.writeable = labels.flags.writeable = False
    states = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    expected = blank.fit(inputs, labels).predict_proba(inputs)
    assert getattr(blank, "n_epochs_", 1) > 0
    blank.save(tmp_path / "calibrator")
    loaded = fastcal.load(tmp_path / "calibrator")
    with pytest.raises(NotFittedError):
        clone(blank).predict_proba(inputs)
    with torch.inference_mode():
        refitted = clone(loaded).fit(inputs, labels)
    for copy in (loaded, pickle.loads(pickle.dumps(blank)), refitted):
        assert type(copy) is type(blank)
        np.testing.assert_array_equal(copy.predict_proba(inputs), expected)
    np.testing.assert_array_equal(inputs, sample(1000)[0])
    np.testing.assert_array_equal(WEIGHT, -6 * np.eye(3, 9))
    if "random_state" in blank.get_params():
        blank.set_params(random_state=None).fit(inputs[:40], labels[:40])
    assert torch.equal(torch.get_rng_state(), states[0])
    np.testing.assert_array_equal(np.random.get_state()[1], states[1])  # noqa: NPY002


def test_tensors_and_modules(blank, device):
    inputs, labels = (torch.tensor(x, device=device) for x in sample())
    inputs = inputs.bfloat16().requires_grad_()
    probs = blank.fit(inputs, labels).predict_proba(inputs)
    assert (probs.dtype, probs.device) == (torch.float32, inputs.device)
    assert blank.predict_proba(inputs[:0]).shape == (0, 3)
    assert torch.equal(blank.predict_proba(inputs.view(2, -1, 9)), probs.view(2, -1, 3))
    module = pickle.loads(pickle.dumps(blank.to_module())).to(device, torch.bfloat16).train()
    with torch.autocast(device):
        torch.testing.assert_close(module(inputs.view(2, -1, 9)), probs.view(2, -1, 3))
    spoiled = inputs.detach()[:3].clone()
    spoiled[0, 1], spoiled[1, 8] = torch.nan, torch.inf
    assert module(spoiled).isnan().all(1).tolist() == [True, True, False]
    with pytest.raises(ValueError, match="9 columns"):
        module(inputs[:, 1:])


@pytest.mark.slow
def test_export(blank):
    inputs, labels = (torch.tensor(x) for x in sample())
    module = blank.fit(inputs, labels).to_module()
    rows = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(module, (inputs[:5].clone(),), dynamic_shapes=rows)
    torch.testing.assert_close(program.module()(inputs), blank.predict_proba(inputs))


def test_bad_input_is_named_and_leaves_the_fit(blank):
    inputs, labels = sample(40)
    expected = blank.fit(inputs, labels).predict_proba(inputs)
    holed, infinite = inputs.copy(), inputs.copy()
    holed[7, 1], infinite[8, 1] = np.nan, -np.inf
    bad = [(holed, "row 7"), (infinite, "row 8"), (inputs[:, :8], "columns"), (inputs[0], "shape")]
    for given, message in bad:
        with pytest.raises(ValueError, match=message):
            blank.fit(given, labels)
        with pytest.raises(ValueError, match=message):
            blank.predict_proba(given)
    for rows, given, message in [
        (40, labels + 1, "labels must be whole numbers from 0 to 2"),
        (40, labels[1:], r"labels must have shape \(40,\)"),
        (40, np.full(40, -100), "no rows"),
        (0, labels[:0], "no rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            blank.fit(inputs[:rows], given)
    with pytest.raises(ValueError, match="sample_weight"):
        blank.fit(inputs, labels, sample_weight=-np.ones(40))
    np.testing.assert_array_equal(blank.predict_proba(inputs), expected)
