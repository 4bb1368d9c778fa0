"""``update`` never waits for a device, so it is ``compute`` that refuses a bad row."""

import pickle

import pytest
import torch
from simulated_gpu import Traffic, simulated_gpu

from fastcal import metrics


@pytest.fixture(params=["simulated", "cuda"])
def _gpu(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    with simulated_gpu() if request.param == "simulated" else Traffic():
        yield


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("level", [None, "top_label", "marginal"])
@pytest.mark.parametrize(
    ("shape", "rows", "options"),
    [
        ((6,), (6,), {}),
        ((6, 2), (6,), {"classes": [7, 3]}),
        ((2, 3, 5), (2, 3), {"ignore_index": 0}),
        ((2, 5, 3, 4), (2, 3, 4), {"class_dim": 1, "ignore_index": 255, "classes": range(1, 6)}),
    ],
)
def test_update_reads_no_value(shape, rows, options, level, from_logits):
    """A meta tensor has none, so any wait for one would raise."""
    first, second = (
        metrics.Accumulator(from_logits=from_logits, level=level, **options) for _ in range(2)
    )
    scores = torch.empty(shape, dtype=torch.bfloat16, device="meta")
    labels, weights = (torch.empty(rows, dtype=x, device="meta") for x in (torch.uint8, torch.half))
    first.update(scores, labels)
    first.update(scores, labels.float(), sample_weight=weights)
    first.update(scores[:0], labels[:0])
    first.update(scores[1:], labels[1:])
    second.update(scores, labels, sample_weight=weights)
    kept = [x for x in vars(first.merge(second)._summary).values() if x is not None]
    assert {sums.is_meta for sums in kept} == {True}
    with pytest.raises(ValueError, match="labels must have shape"):
        first.update(scores, labels[:1])


@pytest.mark.parametrize("classes", [None, ["a", "b", "c"]])
def test_labels_and_weights_from_the_host_are_sent_without_waiting(classes):
    with simulated_gpu() as gpu:
        probs, accumulator = torch.eye(3, device="cuda"), metrics.Accumulator(classes=classes)
        accumulator.update(probs, classes or [0, 1, 2], sample_weight=[1, 2, 3])
        assert (gpu.left, gpu.blocking_copies) == (0, 0)
        assert accumulator.compute()["accuracy"] == 1
        assert gpu.blocking_copies > 0


def batch(device="cuda"):
    random = torch.Generator().manual_seed(0)
    parts = {
        "probs": torch.randn(8, 3, generator=random).softmax(1),
        "labels": torch.arange(8.0) % 3,
        "sample_weight": torch.rand(8, generator=random),
    }
    return {name: x.to(device) for name, x in parts.items()}


@pytest.mark.usefixtures("_gpu")
@pytest.mark.parametrize("classes", [None, [0, 1, 2]])
@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("labels", 3, "a label that is no class"),
        ("labels", -1, "a label that is no class"),
        ("labels", 0.5, "a label that is no class"),
        ("labels", torch.nan, "a label that is no class"),
        ("sample_weight", -1, "a sample_weight"),
        ("sample_weight", torch.nan, "a sample_weight"),
        ("sample_weight", torch.inf, "a sample_weight"),
        ("probs", torch.nan, "scores that hold NaN"),
        ("probs", 2, "scores .* pass from_logits=True"),
    ],
)
def test_compute_names_the_first_bad_row_and_its_batch(name, value, complaint, classes):
    accumulator, bad, later = metrics.Accumulator(classes=classes), batch(), batch()
    bad[name][5:7], later["labels"][0] = value, 9
    for given in (batch(), {key: x[:0] for key, x in batch().items()}, bad, later, batch()):
        accumulator.update(**given)
    merged = metrics.Accumulator(classes=classes).merge(accumulator)
    for holder in (accumulator, accumulator, merged):
        with pytest.raises(ValueError, match=f"row 5 of batch 2, counted from 0, has {complaint}"):
            holder.compute()
    accumulator.reset()
    accumulator.update(**batch())
    assert accumulator.compute()["brier"] == pytest.approx(metrics.brier(**batch("cpu")))


@pytest.mark.usefixtures("_gpu")
@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("columns", [0, slice(None)])
def test_rows_that_do_not_count_may_hold_anything(columns, from_logits):
    given = batch()
    given |= {"probs": given["probs"][:, columns], "labels": given["labels"] % 2}
    given["probs"][:2], given["probs"][2:4] = torch.nan, torch.inf
    given["labels"][0:4:2], given["sample_weight"][1:4:2] = -100, 0
    on_gpu, on_cpu = (metrics.Accumulator(from_logits=from_logits) for _ in range(2))
    on_gpu.update(**given)
    on_cpu.update(**{name: x[4:].cpu() for name, x in given.items()})
    assert on_gpu.compute() == pytest.approx(on_cpu.compute())


@pytest.mark.usefixtures("_gpu")
def test_batches_from_both_devices_add_up_and_survive_pickling():
    accumulator = metrics.Accumulator()
    for device in ("cuda", "cpu", "cuda", "cpu"):
        accumulator.update(**batch(device))
    found = pickle.loads(pickle.dumps(accumulator)).compute()
    assert found["ece"] == pytest.approx(metrics.ece(**batch("cpu")))
