"""The torchmetrics Metric gives what one Accumulator gives on all the rows."""

import contextlib
import copy
import functools
import io
import math
import pickle

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from processes import launch
from simulated_gpu import simulated_gpu
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy, MulticlassCalibrationError

from fastcal import metrics
from fastcal.integrations.torchmetrics import Calibration


def sample(rows=90):
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(rows, 4, generator=random)
    return logits, (logits / 2).softmax(1).multinomial(1, generator=random)[:, 0]


def in_batches(*tensors):
    return [*zip(*(x.split([50, 0, 1, 39]) for x in tensors), strict=True)]


def expected(scores, labels, sample_weight=None, **options):
    accumulator = metrics.Accumulator(**options)
    accumulator.update(scores, labels, sample_weight=sample_weight)
    return pytest.approx(accumulator.compute(), rel=1e-9, abs=1e-12, nan_ok=True)


def floats(result):
    return {name: float(value) for name, value in result.items()}


LOGITS, LABELS = sample()
CASES = {
    "logits": (4, LOGITS, LABELS, {"from_logits": True, "ignore_index": 2, "bins": 5}),
    "marginal": (4, LOGITS.softmax(1), LABELS, {"level": "marginal"}),
    "vector": (2, LOGITS[:, 0].sigmoid(), LABELS == 0, {}),
    "soft": (4, LOGITS.softmax(1), (LOGITS / 2).softmax(1), {}),
    "multilabel": (4, LOGITS, F.one_hot(LABELS), {"from_logits": True, "multilabel": True}),
    "images": (
        4,
        LOGITS[:, :, None, None],
        LABELS[:, None, None],
        {"from_logits": True, "class_dim": 1},
    ),
}


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_update_and_forward(case, is_weighted):
    classes, scores, labels, options = CASES[case]
    weights = torch.linspace(0.1, 3, 90).view(-1, *[1, 1] * (case == "images"))
    updated, called = Calibration(classes, **options), Calibration(classes, **options)
    for *batch, weight in in_batches(scores, labels, weights):
        weight = weight if is_weighted else None
        updated.update(*batch, sample_weight=weight)
        found = floats(called(*batch, sample_weight=weight))
        if len(batch[0]) > 1:
            assert found == expected(*batch, weight, **options)
        elif not len(batch[0]):
            assert all(map(math.isnan, found.values()))
            assert found.keys() == updated.compute().keys()
    whole = expected(scores, labels, weights if is_weighted else None, **options)
    assert floats(updated.compute()) == whole
    assert floats(called.compute()) == whole
    called.reset()
    called.update(scores[:20], labels[:20])
    assert floats(called.compute()) == expected(scores[:20], labels[:20], **options)


@pytest.mark.parametrize("use", ["update", "forward"])
def test_a_collection_shares_only_the_states_that_stay_equal(use):
    probs, labels = LOGITS.softmax(1), LABELS.clone()
    labels[:50] %= 3  # The first batch does not show that one of the metrics ignores class 3.
    collection = MetricCollection(
        {
            "ece": Calibration(4, metric="ece"),
            "nll": Calibration(4, metric="nll"),
            "known": Calibration(4, metric="nll", ignore_index=3),
            "theirs": MulticlassCalibrationError(4),
            "accuracy": MulticlassAccuracy(4, average="micro"),
        }
    )
    for _ in range(2):
        collection.reset()
        for scores, target in in_batches(probs, labels):
            if len(scores):
                getattr(collection, use)(preds=scores, target=target)
        found = floats(collection.compute())
        assert found["ece"] == pytest.approx(found["theirs"], rel=1e-5)
        assert found["nll"] == pytest.approx(F.nll_loss(probs.log(), labels).item())
        assert found["known"] == pytest.approx(
            F.nll_loss(probs.log(), labels, ignore_index=3).item()
        )
    if use == "update":
        assert [x for x in collection.compute_groups.values() if len(x) > 1] == [["ece", "nll"]]


def test_the_state_survives_saving_copying_and_a_narrower_model():
    first, *rest = in_batches(LOGITS, LABELS)
    metric, restored = (Calibration(4, from_logits=True) for _ in range(2))
    assert not metric.state_dict()
    metric.persistent(True)
    with torch.inference_mode():
        metric.reset()
        metric.update(*first)
        metric.update(*rest.pop())
    torch.save(metric.state_dict(), file := io.BytesIO())
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    narrow = torch.nn.Sequential(metric.clone()).to(torch.bfloat16).half()[0]
    for each in (
        restored,
        narrow,
        pickle.loads(pickle.dumps(metric)),
        copy.deepcopy(metric),
        metric,
    ):
        for batch in rest:
            each.update(*batch)
        assert floats(each.compute()) == expected(LOGITS, LABELS, from_logits=True)


def test_a_refused_batch_leaves_the_earlier_ones():
    metric, probs = Calibration(4), LOGITS.softmax(1)
    metric(probs, LABELS)
    for use in (metric, metric.update):
        with pytest.raises(ValueError, match="from_logits=True"):
            use(LOGITS, LABELS)
        with pytest.raises(ValueError, match="must have 4 classes"):
            use(torch.eye(3), torch.arange(3))
    assert floats(metric.compute()) == expected(probs, LABELS)
    with pytest.raises(ValueError, match="metric must be"):
        Calibration(4, metric="auc")
    with pytest.raises(ValueError, match="num_classes must be"):
        Calibration(1)


def test_update_reads_no_value():
    """A meta tensor has none, so any wait for one would raise."""
    metric = Calibration(4, from_logits=True).to("meta")
    for _ in range(2):
        metric.update(LOGITS.to("meta"), LABELS.to("meta"))
    assert all(x.is_meta for x in metric.metric_state.values())


@pytest.mark.parametrize("gpu", ["simulated", "cuda"])
def test_on_a_gpu_compute_names_the_bad_row(gpu):
    if gpu == "cuda" and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    whole = expected(LOGITS, LABELS, from_logits=True)
    with simulated_gpu() if gpu == "simulated" else contextlib.nullcontext():
        metric = Calibration(4, from_logits=True).to("cuda")
        logits, labels = LOGITS.to("cuda"), LABELS.to("cuda")
        metric(logits[:40], labels[:40])
        metric.update(logits[40:], labels[40:])
        assert metric.compute()["ece"].device.type == "cuda"
        assert floats(metric.compute()) == whole
        metric.update(logits[:2], torch.tensor([0, 9], device="cuda"))
        metric(logits, labels)
        with pytest.raises(ValueError, match="row 1 of batch 2"):
            metric.compute()


class Batches(torch.utils.data.IterableDataset):
    """It has no length, so that Lightning lets a rank have no batch."""

    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter([(LOGITS[x], LABELS[x]) for x in self.rows.split(16) if len(x)])


def lightning_runs(folder):
    """Returns what this rank logs when the rows are shared unevenly, and when rank 1 has none."""
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    class Started(LightningEnvironment):
        creates_processes_externally = True

        def local_rank(self):
            return dist.get_rank()

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)
            self.calibration = Calibration(4, from_logits=True)
            self.ece = Calibration(4, from_logits=True, metric="ece")

        def validation_step(self, batch):
            self.calibration.update(*batch)
            if is_shared:
                self.ece(*batch)
                self.log("logged", self.ece, batch_size=1)

        def on_validation_epoch_end(self):
            self.log_dict(self.calibration.compute())
            self.calibration.reset()

    model, results = Model(), []
    for is_shared in (True, False):
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy="ddp",
            plugins=[Started()],
            precision="bf16-true",
            logger=False,
            enable_progress_bar=False,
            default_root_dir=folder,
        )
        rows = torch.arange(90).tensor_split([60 if is_shared else 90])[dist.get_rank()]
        loader = torch.utils.data.DataLoader(Batches(rows), batch_size=None)
        results += trainer.validate(model, loader, verbose=False)
    return results


@pytest.mark.slow
def test_lightning_on_two_gloo_processes(tmp_path):
    whole = expected(LOGITS.bfloat16(), LABELS, from_logits=True).expected
    for shared, alone in launch(functools.partial(lightning_runs, tmp_path), tmp_path / "job", 2):
        assert shared == pytest.approx(whole | {"logged": whole["ece"]}, rel=1e-6)
        assert alone == pytest.approx(whole, rel=1e-6)
