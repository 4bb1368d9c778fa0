"""Label shift, against Bayes' rule for Gaussian classes and against plain EM."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import logit, softmax
from simulated_gpu import simulated_gpu
from support import real_predictions

from fastcal import adjust_prior, calibrate, estimate_prior, metrics

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("one_thread")]
SOURCE, TARGET = np.array([0.5, 0.3, 0.2]), np.array([0.1, 0.2, 0.7])


def likelihoods(shares, rows=400, gap=1.5):
    """The log-likelihood of each class, for rows whose classes have these shares."""
    random, means = np.random.default_rng(0), gap * np.arange(len(shares))
    inputs = random.choice(means, rows, p=shares) + random.standard_normal(rows)
    return -((inputs[:, None] - means) ** 2) / 2


def posterior(logs, shares):
    return softmax(logs + np.log(shares), 1)


def test_the_adjustment_is_bayes_rule():
    logs = likelihoods(TARGET)
    expected, probs = posterior(logs, TARGET), posterior(logs, SOURCE)
    np.testing.assert_allclose(adjust_prior(probs, SOURCE, TARGET), expected)
    np.testing.assert_allclose(adjust_prior(probs.tolist(), [50, 30, 20], 7 * TARGET), expected)
    logits = logs + np.log(SOURCE) + 900
    np.testing.assert_allclose(adjust_prior(logits, SOURCE, TARGET, from_logits=True), expected)


def test_a_vector_is_class_1_of_two():
    logs = likelihoods([0.9, 0.1])
    probs, expected = posterior(logs, [0.5, 0.5]), posterior(logs, [0.99, 0.01])
    np.testing.assert_allclose(adjust_prior(probs[:, 1], 0.5, 0.01), expected[:, 1])
    np.testing.assert_allclose(adjust_prior(probs[:, 1:], [1, 1], 0.01), expected[:, 1:])
    margins = logit(probs[:, 1])
    np.testing.assert_allclose(adjust_prior(margins, 0.5, 0.01, from_logits=True), expected[:, 1])
    shares = estimate_prior(probs, [0.5, 0.5])
    np.testing.assert_allclose(estimate_prior(probs[:, 1], 0.5), shares)
    np.testing.assert_allclose(estimate_prior(margins, 0.5, from_logits=True), shares)


@pytest.mark.parametrize("gap", [1.5, 0.1])
def test_the_estimate_is_where_plain_em_ends(gap):
    logs, shares = likelihoods(TARGET, gap=gap), SOURCE
    for _ in range(3000):
        shares = (posterior(logs, shares).sum(0) + 3 * SOURCE) / (len(logs) + 3)
    np.testing.assert_allclose(estimate_prior(posterior(logs, SOURCE), SOURCE), shares, atol=1e-7)


def test_the_estimate_finds_the_true_shares():
    probs = posterior(likelihoods(TARGET, 50_000), SOURCE)
    np.testing.assert_allclose(estimate_prior(probs, SOURCE), TARGET, atol=0.01)


def test_zeros():
    probs, source = [[0.5, 0.5, 0], [0.2, 0.6, 0.2], [0, 0, 1]], [0.5, 0.5, 0]
    found = adjust_prior(probs, source, [0.75, 0.25, 0])
    np.testing.assert_allclose(found, [[0.75, 0.25, 0], [0.5, 0.5, 0], [0.75, 0.25, 0]])
    shares = estimate_prior(probs, source)
    assert shares[2] == 0
    counts = adjust_prior(probs[:2], source, shares).sum(0) + 3 * np.array(source)
    np.testing.assert_allclose(shares, counts / 5)  # the last row says nothing
    with pytest.raises(ValueError, match="class 2 has a share in target but none in source"):
        adjust_prior(probs, source, TARGET)


def test_named_shares_are_matched_by_name():
    probs = posterior(likelihoods(TARGET), SOURCE)
    expected, labels = adjust_prior(probs, SOURCE, TARGET), pd.Series([0] + [1] * 2 + [2] * 7)
    np.testing.assert_allclose(adjust_prior(probs, SOURCE, labels.value_counts()), expected)
    frame, names = pd.DataFrame(probs, columns=[*"abc"]), {"c": 7, "a": 1, "b": 2}
    np.testing.assert_allclose(adjust_prior(frame, SOURCE, names), expected)
    with pytest.raises(ValueError, match="as its keys"):
        adjust_prior(probs, SOURCE, names)


def test_tensors_stay_on_their_device_and_keep_their_axes():
    logits = torch.randn(2, 3, 4, 5).bfloat16()
    rows, options = logits.movedim(1, -1).double().softmax(-1), {"from_logits": True}
    with simulated_gpu():
        there = logits.to("cuda")
        shares = estimate_prior(there, SOURCE, class_dim=1, **options)
        probs = adjust_prior(there, SOURCE, shares, class_dim=1, **options)
        assert shares.is_cuda
        assert probs.is_cuda
    torch.testing.assert_close(shares.cpu(), estimate_prior(rows, SOURCE))
    expected = adjust_prior(rows, SOURCE, shares.cpu()).movedim(-1, 1).float()
    torch.testing.assert_close(probs.cpu(), expected)


@pytest.mark.parametrize(
    ("probs", "source", "message"),
    [
        ([[2.0, -1.0]], 0.5, "from_logits=True"),
        ([0.5, np.nan], 0.5, "NaN in row 1"),
        ([0.5], 30, "source must be"),
        ([0.5], [1, 2, 3], r"source must have shape \(2,\)"),
        ([0.5], [1, -1], "not negative"),
        ([0.5], [1, np.nan], "finite"),
        ([0.5], [0, 0], "not all 0"),
        ([[0.2, 0.3, 0.5]], 0.5, "each of 3 classes"),
    ],
)
def test_bad_input(probs, source, message):
    with pytest.raises(ValueError, match=message):
        estimate_prior(probs, source)
    with pytest.raises(ValueError, match=message):
        adjust_prior(probs, source, source)


def test_a_real_network_gains_after_a_shift(data_folder):
    logits, labels, options = real_predictions(data_folder, "cifar100_resnet20")
    calibrator = calibrate(logits[:5000], labels[:5000], "structured_vector", **options)
    source = calibrator.predict_proba(logits[:5000]).mean(0)
    random = np.random.default_rng(0)
    chances = random.dirichlet(np.ones(100))[labels[5000:]]
    shifted = 5000 + random.choice(5000, 5000, p=chances / chances.sum())
    for rows, most in ((shifted, 0.93), (slice(5000, None), 1.02)):
        probs = calibrator.predict_proba(logits[rows])
        adjusted = adjust_prior(probs, source, estimate_prior(probs, source))
        assert metrics.nll(adjusted, labels[rows]) < most * metrics.nll(probs, labels[rows])
