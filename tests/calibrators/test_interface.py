"""What the base class and `calibrate` do for every method, shown on one."""

import enum

import numpy as np
import pytest
import torch
from support import simulated

from fastcal import calibrate
from fastcal.calibrators import Auto, Isotonic, TemperatureScaling, VennAbers

PROBS, LABELS, _ = simulated(200, 2)


def test_an_instance_lends_its_options_and_stays_unfitted():
    given = Isotonic(strict=True, from_logits=True)
    fit = calibrate(np.log(PROBS), LABELS, given)
    assert (fit.strict, fit.from_logits, hasattr(given, "classes_")) == (True, True, False)


def test_classes_may_be_members_of_an_enum():
    names = list(enum.Enum("Mail", {"HAM": "ham", "SPAM": "spam"}, type=str))
    fit = calibrate(PROBS, [names[label] for label in LABELS], "identity", classes=names)
    assert fit.predict([0.1, 0.9]).tolist() == names


def test_only_options_of_fit_are_routed_as_metadata():
    routing = TemperatureScaling().get_metadata_routing()
    by_row = {"sample_weight", "counts", "clusters"}
    assert set(routing.fit.requests) == by_row | {"classes", "class_dim", "ignore_index"}
    assert not routing.predict_proba.requests


def test_the_default_candidates_can_be_named():
    default = Auto(random_state=0).fit(PROBS, LABELS).cv_scores_
    assert set(Auto(candidates=list(default)).fit(PROBS, LABELS).cv_scores_) == set(default)


def test_a_module_takes_the_state_of_another():
    first, second = (calibrate(x, LABELS, "structured_vector") for x in (PROBS, 0.25 + PROBS / 2))
    module = first.to_module()
    module.load_state_dict(second.to_module().state_dict())
    np.testing.assert_array_equal(module(torch.tensor(PROBS)), second.predict_proba(PROBS))


@pytest.mark.parametrize("score", [0.001, 0.3, 0.99, 0.999])
def test_one_float32_column_stays_tied(score):
    fit = VennAbers().fit([score] * 100, [0, 1] * 50)
    assert fit.predict_proba(torch.tensor([score]))[0, 1].item() == pytest.approx(0.5)


def test_dense_scores_are_not_one_tie():
    scores = 0.5 + 1e-8 * np.arange(1000)
    probs = Isotonic().fit(scores, np.arange(1000) >= 500).predict_proba(scores[[0, -1]])
    np.testing.assert_allclose(probs[:, 1], [0, 1], atol=1e-6)


def test_save_takes_a_long_name_and_names_a_missing_folder(tmp_path):
    fit = calibrate(PROBS, LABELS, "identity")
    fit.save(tmp_path / ("x" * 250))
    with pytest.raises(FileNotFoundError, match="absent/file'"):
        fit.save(tmp_path / "absent" / "file")
