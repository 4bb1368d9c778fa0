"""Two gloo processes against one. A single pair runs all the checks."""

import contextlib
import copy
import functools
import io
import math
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from processes import LOOPBACK, launch
from test_trainer import assert_same_weights, blobs, network, quick
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from fastcal import Trainer
from fastcal._core import _storage
from fastcal.nn import AnchoredHead, Classifier, DistributionHead
from fastcal.objectives import ICALD, MMD, NLL
from fastcal.training import _checkpoint
from fastcal.training._ranks import Ranks

pytestmark = pytest.mark.slow
OBJECTIVES = {
    "nll": NLL(),
    "mmd": MMD(2.0, global_batch=True),
    "top_label_mmd": MMD(2.0, level="top_label", global_batch=True),
    "ddso": ICALD(1.0, [0.2, 0.5, 0.9]),
    "scaled_ddso": ICALD(1.0, [0.2, 0.5, 0.9], 0.5),
}
# For each step, how many of its 12 rows the first rank has, and which rows are ignored.
SHARDS = {
    "even": [(6, [])],
    "uneven": [(11, [])],
    "ignored_rows": [(5, [0, 1, 2, 7])],
    "ignored_shard": [(4, range(4)), (6, range(12)), (4, range(4, 12))],
    "first_runs_out": [(6, []), (0, []), (0, [3])],
    "second_has_nothing": [(12, []), (12, [1])],
}
GRADIENT_CASES = [
    *((objective, shards, "plain") for objective in ("mmd", "ddso") for shards in SHARDS),
    *((objective, "ignored_shard", "wrapped") for objective in OBJECTIVES),
    ("mmd", "first_runs_out", "wrapped"),
]


def exact_problem(objective, shards):
    torch.manual_seed(0)
    objective = OBJECTIVES[objective]
    head = AnchoredHead(8, 3, dropout=0) if isinstance(objective, ICALD) else DistributionHead(8, 3)
    model = Classifier(nn.Sequential(nn.Linear(4, 8), nn.Tanh()), head, objective).double()
    whole, own = [], [[], []]
    for cut, ignored in SHARDS[shards]:
        inputs, labels = blobs(12)
        inputs, labels[list(ignored)] = inputs.double(), -100
        whole.append((inputs, labels))
        for rank, rows in enumerate((slice(cut), slice(cut, 12))):
            if len(labels[rows]):
                own[rank].append((inputs[rows], labels[rows]))
    return model, whole, own


def gradients_and_history(model, batches):
    optimizer, gradients = torch.optim.SGD(model.parameters(), 0.1), []
    optimizer.register_step_pre_hook(
        lambda *_: gradients.append([p.grad.clone() for p in model.parameters()])
    )
    return gradients, Trainer(model, optimizer=optimizer, max_epochs=2).fit(
        batches, batches
    ).history


def fit_on_shards(objective, shards, wrapping):
    model, _, own = exact_problem(objective, shards)
    model = DistributedDataParallel(model) if wrapping == "wrapped" else model
    return gradients_and_history(model, own[dist.get_rank()])


def own_loop():
    model, _, own = exact_problem("mmd", "ignored_rows")
    parallel = DistributedDataParallel(model)
    loss = parallel(*own[dist.get_rank()][0])
    loss.backward()
    return loss.detach(), [p.grad for p in model.parameters()]


def held_out_rows():
    torch.manual_seed(1)
    inputs, labels = blobs(41)  # odd, so that the sampler repeats a row
    labels[::2] = (labels[::2] + 1) % 3  # wrong on the first rank only
    return inputs, labels


def awkward_network():
    backbone = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.Dropout())
    backbone[0].bias.requires_grad_(False)
    backbone.register_parameter("unused", nn.Parameter(torch.ones(1)))
    backbone.register_buffer("mask", torch.ones(2, 2, dtype=torch.bool).T)
    return Classifier(backbone, AnchoredHead(16, 3))


def whole_fit(folder):
    held_out = TensorDataset(*held_out_rows())
    data = TensorDataset(*blobs(64))
    torch.manual_seed(dist.get_rank())  # the ranks start with different weights
    model, sampler = awkward_network(), DistributedSampler(data)
    masks, epochs, stream = [], [], io.StringIO()
    model.backbone.register_forward_hook(lambda _, __, output: masks.append(output == 0))
    model.set_progress = lambda _: epochs.append(sampler.epoch)
    train = DataLoader(data, 32, sampler=sampler)
    validation = DataLoader(held_out, 8, sampler=DistributedSampler(held_out, shuffle=False))
    trainer = quick(model, patience=2, random_state=0, progress=True)
    with (
        contextlib.redirect_stderr(stream),
        mock.patch.object(_checkpoint, "save_content", wraps=_storage.save_content) as save,
    ):
        trainer.fit(train, validation, checkpoint=folder / "run")
    return {
        "weights": model.state_dict(),
        "history": trainer.history,
        "best_epoch": trainer.best_epoch,
        "mask": masks[0],
        "epochs": epochs,
        "shown": stream.getvalue(),
        "saves": save.call_count,
    }


def first_rank_runs_out():
    model, progress = awkward_network(), []
    model.set_progress = progress.append
    batches = [blobs(8) for _ in range(4 if dist.get_rank() else 1)]
    Trainer(model, max_epochs=1).fit(batches).fit(batches)
    return model.state_dict(), progress


def one_rank_alone():
    model = DistributedDataParallel(awkward_network())
    if dist.get_rank():
        return None
    probs = Trainer(model).predict_proba([blobs(8)])
    return len(probs), Trainer(network(), max_epochs=2, distributed=False).fit(
        [blobs(8)]
    ).best_epoch


FAULTS = {
    "nan_input": "_NonFiniteInputError.*epoch 2, batch 1.*epoch 1.*Row 3 of that batch on rank 1",
    "bad_label": "ValueError.*labels must",
    "broken_loader": "OSError.*unreadable",
    "bad_validation_label": "ValueError.*labels must",
    "nan_validation": "RuntimeError.*validation NLL is nan",
    "no_rows": "ValueError.*train_loader must yield labelled rows",
    "damaged_checkpoint": "ValueError.*damaged",
}


def failing_fit(fault, folder):
    model = network(MMD(global_batch=True))
    trainer = Trainer(model, max_epochs=3)

    class Spoilt:
        def __iter__(self):
            inputs, labels = blobs(8)
            if trainer.history and fault == "no_rows":
                return
            if trainer.history and dist.get_rank() == 1:
                if fault == "broken_loader":
                    raise OSError("unreadable")
                if "nan" in fault:
                    inputs[3] = math.nan
                else:
                    labels[3] = 3
            yield inputs, labels

    loaders = ([blobs(8)], Spoilt()) if "validation" in fault else (Spoilt(), None)
    path = folder / "damaged" if fault == "damaged_checkpoint" else None
    try:
        trainer.fit(*loaders, checkpoint=path)
    except (RuntimeError, ValueError, OSError) as error:
        return f"{type(error).__name__}: {error}", model.state_dict()
    return "no error", None


def sharded_fit():
    model = network()
    trainer, steps = Trainer(model), []
    fully_shard(model.backbone, mesh=init_device_mesh("cpu", (2,)))
    model.set_progress = steps.append
    for start in (lambda: Trainer(model), lambda: trainer.fit([blobs(8)])):
        with pytest.raises(TypeError, match="sharded by FSDP"):
            start()
    return steps


def device_set_for_a_gpu():
    with mock.patch("torch.cuda.set_device") as set_device:
        Ranks(dist.group.WORLD, torch.device("cuda", dist.get_rank()))
        Ranks(None, torch.device("cuda", 7))
    return [call.args[0].index for call in set_device.call_args_list]


def checks(folder):
    return {
        "sharded": sharded_fit(),
        "device": device_set_for_a_gpu(),
        **{case: fit_on_shards(*case) for case in GRADIENT_CASES},
        **{fault: failing_fit(fault, folder) for fault in FAULTS},
        "own_loop": own_loop(),
        "whole_fit": whole_fit(folder),
        "runs_out": first_rank_runs_out(),
        "alone": one_rank_alone(),
    }


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    (folder / "damaged").write_bytes(b"\0" * 100)
    return launch(functools.partial(checks, folder), folder / "checks", 2)


@pytest.mark.parametrize("case", GRADIENT_CASES, ids="-".join)
def test_two_ranks_are_one_process_on_the_joined_batch(case, ranks):
    model, whole, _ = exact_problem(*case[:2])
    expected_gradients, expected_history = gradients_and_history(model, whole)
    for gradients, history in (rank[case] for rank in ranks):
        torch.testing.assert_close(gradients, expected_gradients, rtol=1e-10, atol=1e-13)
        assert history == [pytest.approx(epoch, rel=1e-10) for epoch in expected_history]


def test_global_batch_in_a_users_own_loop(ranks):
    model, whole, _ = exact_problem("mmd", "ignored_rows")
    model.objective = MMD(2.0)
    loss = model(*whole[0])
    expected = loss.detach(), list(torch.autograd.grad(loss, list(model.parameters())))
    for rank in ranks:
        torch.testing.assert_close(rank["own_loop"], expected, rtol=1e-10, atol=1e-13)


def test_ranks_stop_together_on_all_held_out_rows(ranks):
    first, second = (rank["whole_fit"] for rank in ranks)
    assert_same_weights(first["weights"], second["weights"])
    assert first["history"] == second["history"]
    assert len(first["history"]) == first["best_epoch"] + 2
    model, (inputs, labels) = awkward_network().eval(), held_out_rows()
    model.load_state_dict(first["weights"])
    best = first["history"][first["best_epoch"] - 1]
    loss = nn.functional.nll_loss(model(inputs), labels).item()
    assert best["val_nll"] == pytest.approx(loss, rel=1e-5)
    selected = copy.deepcopy(model).head.select_anchor(model.backbone(inputs), labels)
    assert model.head.anchor == best["anchor"] == selected


def test_each_rank_has_its_own_dropout_and_the_first_has_the_file_and_the_bar(ranks):
    first, second = (rank["whole_fit"] for rank in ranks)
    assert first["epochs"] == second["epochs"] == list(range(len(first["history"])))
    assert not torch.equal(first["mask"], second["mask"])
    assert "Training" in first["shown"]
    assert first["saves"] >= len(first["history"])
    assert (second["shown"], second["saves"]) == ("", 0)


def test_stand_in_batches_leave_running_statistics_alone(ranks):
    (weights, progress), (other_weights, other_progress) = (rank["runs_out"] for rank in ranks)
    assert_same_weights(weights, other_weights)
    assert weights["backbone.1.num_batches_tracked"] == 2  # one real batch in each of two fits
    assert progress == other_progress == [0, 0.25, 0.5, 0.75] * 2


def test_a_sharded_model_is_refused_before_any_step(ranks):
    assert [rank["sharded"] for rank in ranks] == [[], []]


def test_each_rank_of_a_group_makes_its_gpu_the_current_one(ranks):
    assert [rank["device"] for rank in ranks] == [[0], [1]]


def test_one_rank_can_predict_and_train_alone(ranks):
    assert ranks[0]["alone"] == (8, 2)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_one_rank_stops_all(fault, ranks):
    for rank in ranks:
        assert re.match(FAULTS[fault], rank[fault][0])
    if fault != "damaged_checkpoint":  # which is refused before the weights are shared
        assert_same_weights(ranks[0][fault][1], ranks[1][fault][1])


def test_example_under_torchrun(tmp_path):
    example = Path(__file__).parents[1] / "examples" / "distributed.py"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    options = ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
    output = subprocess.check_output(
        [*torchrun, *options, example, "--epochs=5", f"--checkpoint={tmp_path / 'run'}"],
        env=os.environ | LOOPBACK | {"CUDA_VISIBLE_DEVICES": ""},
        text=True,
        timeout=600,
    )
    (accuracy,) = re.findall(r"^2 processes.*accuracy (\S+),", output, re.MULTILINE)
    assert float(accuracy) > 0.9
    assert os.listdir(tmp_path) == ["run"]
