import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

# Last, so that the benchmarks' conftest and helpers hide none of the tests'.
sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Small stand-ins, under the names of the real files."""
    from studies.runner import Folders

    data = tmp_path_factory.mktemp("data")
    for name in ("uci", "predictions"):
        (data / name).mkdir()
    inputs, labels = load_breast_cancer(return_X_y=True)
    cancer = pd.DataFrame(inputs[:, :4]).assign(label=np.array(["M", "B"])[labels])[::2]
    cancer[["label", 0, 1, 2, 3]].to_csv(data / "uci" / "wdbc.data", header=False)
    inputs, labels = load_wine(return_X_y=True)
    wine = pd.DataFrame(inputs).assign(**{"class": labels})[::2]
    wine.to_csv(data / "uci" / "glass.csv", index=False)
    random = np.random.default_rng(0)
    logits = 1.5 * random.standard_normal((300, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    np.savez(data / "predictions" / "overconfident.npz", logits=4 * logits, labels=labels)
    return Folders(data, tmp_path_factory.mktemp("runs"))
