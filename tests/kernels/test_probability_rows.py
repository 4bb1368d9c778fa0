"""The kernel losses take probabilities, and never make a number of anything else."""

import pytest
import torch
from support import forecasts
from torch.fx.experimental.proxy_tensor import make_fx

import fastcal
from fastcal import reference

SPOILERS = {
    "log_probabilities": torch.log,
    "unnormalised": lambda row: 1.1 * row,
    "negative": lambda row: (
        row + torch.nn.functional.pad(torch.tensor([2.0, -2]), (0, len(row) - 2))
    ),
}


@pytest.fixture(params=["smmd_loss", "mmce_loss"])
def name(request):
    return request.param


@pytest.mark.filterwarnings("ignore::fastcal.FallbackWarning")
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("spoil", SPOILERS.values(), ids=SPOILERS)
def test_a_bad_row_raises_or_gives_nan_unless_it_is_ignored(name, spoil, classes):
    loss, (probs, labels) = getattr(fastcal, name), forecasts(20, classes)
    unable_to_stop = [
        lambda *batch: torch.vmap(loss)(*(x[None] for x in batch))[0],
        make_fx(lambda x, y: loss(x, y))(probs, labels),
        getattr(reference, name),
    ]
    probs[7] = spoil(probs[7])
    with pytest.raises(ValueError, match="must hold probabilities, but row 7"):
        loss(probs, labels)
    assert all(form(probs, labels).isnan() for form in unable_to_stop)
    labels[7] = -100
    expected = loss(probs[labels >= 0], labels[labels >= 0])
    for form in (loss, *unable_to_stop):
        torch.testing.assert_close(form(probs, labels), expected)


@pytest.mark.parametrize(
    ("level", "classes", "tolerance"),
    [
        *((level, 2, 0.011) for level in ("canonical", "top_label", "marginal")),
        *((level, 20, 0.02) for level in ("canonical", "top_label", "marginal")),
        *((level, 1001, 0.5) for level in ("canonical", "top_label")),
    ],
)
def test_every_engine_draws_the_line_at_the_same_rounding(engine_device, level, classes, tolerance):
    def is_refused(total, least):
        probs, labels = (x.to(engine_device) for x in forecasts(5, classes))
        probs[3] = (total - least) / (classes - 1)
        probs[3, -1] = least
        try:
            return fastcal.smmd_loss(probs, labels, level=level).isnan().item()
        except ValueError:
            return True

    for share in (0.95, 1.05):
        rows = (1 + share * tolerance, 0), (1 - share * tolerance, 0), (1, -share * 1e-3)
        assert [is_refused(*row) for row in rows] == [share > 1] * 3


def test_a_confidence_that_rounded_to_above_one_counts_as_one(engine_device):
    probs, labels = (x.to(engine_device) for x in forecasts(20, 3))
    probs[0] = probs.new_tensor([1, 0, 0])
    expected = fastcal.mmce_loss(probs, labels)
    probs[0, 0] = 1.008
    torch.testing.assert_close(fastcal.mmce_loss(probs, labels), expected)


@pytest.mark.parametrize("score", [-0.2, 1.2])
def test_a_vector_holds_probabilities_too(name, score):
    with pytest.raises(ValueError, match="row 1"):
        getattr(fastcal, name)(torch.tensor([0.5, score]), torch.ones(2))


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_rounding_is_no_fault(name, classes):
    loss, (probs, labels) = getattr(fastcal, name), forecasts(100, classes, spread=8)
    remainder = torch.cat([probs[:, :-1], 1 - probs[:, :-1].sum(1, keepdim=True)], 1)
    for rounded in (probs.half(), probs.bfloat16(), probs.round(decimals=3), remainder):
        value = loss(rounded, labels, bandwidth=0.4)
        assert value.item() == pytest.approx(loss(probs, labels, bandwidth=0.4).item(), abs=0.01)


def test_no_value_is_read_from_a_device(name):
    probs, labels = (x.to("meta") for x in forecasts(20, 3))
    assert getattr(fastcal, name)(probs, labels).is_meta
