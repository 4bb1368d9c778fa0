"""The ALD paper's table 16: trained networks on corrupted test rows."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from fastcal import metrics
from studies.networks import NETWORKS, Task, trained
from studies.runner import Folders, Job, Row
from studies.scores import basic_scores
from studies.tabular import method_name

SEVERITIES = {
    "none": [0.0],
    "noise": [0.1, 0.25, 0.5],
    "masking": [0.1, 0.2, 0.4],
    "shift": [0.1, 0.25, 0.5],
}


def corrupt(inputs: Tensor, kind: str, severity: float, seed: int) -> Tensor:
    """The paper only names them. The columns are standardised, so a masked value is the mean."""
    random = torch.Generator().manual_seed(seed)
    if kind == "noise":
        return inputs + severity * torch.randn(inputs.shape, generator=random)
    if kind == "masking":
        return inputs * (torch.rand(inputs.shape, generator=random) >= severity)
    return inputs + severity


def _score(folders: Folders, task: Task, network: str) -> Iterator[Row]:
    for model, split, rule, facts in trained(folders, task, NETWORKS[network]):
        inputs, labels = split.test
        for kind, severities in SEVERITIES.items() if rule != "one" else ():
            for severity in severities:
                probs = model(corrupt(inputs, kind, severity, facts["split"])).double().exp()
                case = {"method": method_name(network, rule), "kind": kind, "severity": severity}
                plugin = {"plugin_kce": metrics.plugin_kce(probs, labels)}
                yield facts | case | basic_scores(probs, labels) | plugin


def jobs(folders: Folders, budget: Sequence[Task]) -> list[Job]:
    return [
        Job(f"corruptions/{task.name}/{name}", partial(_score, folders, task, name))
        for task in budget
        for name in ("icald", "ald", "softmax")
    ]
