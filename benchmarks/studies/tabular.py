"""The ALD paper's comparison on five UCI tables: its tables 5 and 7 to 10, and figure 3."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from torch import Tensor

from fastcal import calibrate, metrics
from fastcal.nn import Classifier
from studies.networks import DISTORTING_LOSSES, NETWORKS, Network, Task, trained
from studies.post_hoc import post_hoc
from studies.runner import Folders, Job, Row
from studies.scores import all_scores
from studies.tables import Part

PAPER_EPOCHS = {
    "breast_cancer": 400,
    "heart_disease": 600,
    "online_shoppers": 200,
    "dry_bean": 500,
    "adult": 100,
}


def tasks() -> list[Task]:
    return [Task(*budget) for budget in PAPER_EPOCHS.items()]


def method_name(network: str, rule: str) -> str:
    return network if rule == "plain" else f"{network}@{rule}"


def score_methods(
    model: Classifier,
    network: str,
    rule: str,
    facts: Row,
    validation: Part,
    test: Part,
    columns: Tensor | None = None,
    with_post_hoc: bool = True,
) -> Iterator[Row]:
    """Scores a model, and the post-hoc methods that go with it.

    The parts hold the backbone's features. Only a table has ``columns``, its test inputs.
    """
    log_probs = model.log_probs_from(test.inputs).double()
    scores = all_scores(log_probs.exp(), test.labels, columns)
    scores["fisher_ratio"] = metrics.fisher_ratio(*test)
    yield facts | {"method": method_name(network, rule)} | scores
    if with_post_hoc and network in ("softmax", "ald"):
        last_layer = columns is not None
        for name, probs in post_hoc(model, validation, test.inputs, facts["split"], last_layer):
            yield facts | {"method": f"{network}+{name}"} | all_scores(probs, test.labels, columns)
    if with_post_hoc and network in DISTORTING_LOSSES:
        fit = model.log_probs_from(validation.inputs).double(), validation.labels
        probs = calibrate(*fit, "temperature", from_logits=True).predict_proba(log_probs)
        yield facts | {"method": f"{network}+temperature"} | all_scores(probs, test.labels, columns)


def _score(folders: Folders, task: Task, network: Network, with_post_hoc: bool) -> Iterator[Row]:
    for model, split, rule, facts in trained(folders, task, network):
        parts = (Part(model.backbone(inputs), labels) for inputs, labels in split[1:])
        columns = split.test.inputs if task.is_table else None
        yield from score_methods(model, network.name, rule, facts, *parts, columns, with_post_hoc)


def jobs(
    folders: Folders,
    budget: Iterable[Task],
    networks: Sequence[Network] = tuple(NETWORKS.values()),
    with_post_hoc: bool = True,
) -> list[Job]:
    study = "tabular" if with_post_hoc else "networks"
    return [
        Job(
            f"{study}/{task.name}/{network.name}",
            partial(_score, folders, task, network, with_post_hoc),
        )
        for task in budget
        for network in networks
    ]
