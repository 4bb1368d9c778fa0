"""fastcal works without its extras, and says which one is missing."""

import importlib
import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("extra", "package"),
    [
        ("vision", "torchvision"),
        ("text", "transformers"),
        ("integrations.torchmetrics", "torchmetrics"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, extra, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, f"fastcal.{extra}", raising=False)
    with pytest.raises(ImportError, match=f"needs {package}.*extra '{extra.split('.')[-1]}'"):
        importlib.import_module(f"fastcal.{extra}")


@pytest.mark.slow
def test_importing_fastcal_imports_no_extra():
    check = (
        "import sys, fastcal; assert not {'onnx', 'torchvision', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
