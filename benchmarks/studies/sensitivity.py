"""The ALD paper's tables 11 to 15: each default against other values of its setting."""

from collections.abc import Sequence
from dataclasses import replace

from studies import tabular
from studies.networks import NETWORKS, Network, Task

# The network, the setting, and the values that its default is compared with.
SETTINGS = {
    "t0": ("ald", [-2.0, -1.0, -0.5, 0.0, 1.0, 2.0]),
    "alpha": ("ald_mmd", [0.3, 0.5, 0.7, 0.9]),
    "beta": ("icald", [0.3, 0.5, 0.7, 0.9]),
    "bandwidth": ("ald_mmd", [0.25, 0.5, 1.0, 2.0]),
    "gradient_scale": ("icald", [0.05, 0.1, 0.2, 0.5, 1.0]),
}
REDUCED_EPOCHS = {
    "breast_cancer": 80,
    "heart_disease": 100,
    "online_shoppers": 20,
    "dry_bean": 30,
    "adult": 6,
}


def tasks(full: bool) -> list[Task]:
    if full:
        return tabular.tasks()
    return [Task(*budget, splits=3, rows=3000) for budget in REDUCED_EPOCHS.items()]


def variant(setting: str, value: float) -> Network:
    default = NETWORKS[SETTINGS[setting][0]]
    change = {"t0": value} if setting == "t0" else {"options": {setting: value}}
    return replace(default, name=f"{setting}={value}", **change)


def networks() -> Sequence[Network]:
    defaults = [NETWORKS[name] for name in ("icald", "ald_mmd", "ald")]
    return defaults + [variant(key, value) for key in SETTINGS for value in SETTINGS[key][1]]
