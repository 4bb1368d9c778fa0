"""Every public name documents its arguments and its result, and has an example that runs."""

import doctest
import importlib
import importlib.util
import inspect
import re
import runpy

import pytest
import torch
from engines import ROOT

import fastcal

# These two need their extras, and tests/integrations runs their examples.
EXTRAS = {"fastcal.text": "transformers", "fastcal.vision": "torchvision"}
# These pass on options that belong to the caller's own estimator, encoder or head.
PASS_OPTIONS_ON = {"CalibratedClassifier.fit", "BertFeatures", "replace_head"}
# Torch and scikit-learn define and document these methods.
INHERITED = re.compile(r"_.*|train|extra_repr|[gs]et_extra_state|set_\w+_request")


def public_names():
    modules = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))["public_modules"]()
    for name in modules:
        if name != "fastcal.reference" and importlib.util.find_spec(EXTRAS.get(name, name)):
            module = importlib.import_module(name)
            things = (getattr(module, x) for x in module.__all__)
            yield from (thing for thing in things if not inspect.ismodule(thing))


def public_methods(kind):
    for base in (x for x in kind.__mro__ if x.__module__.startswith("fastcal.")):
        for name, member in vars(base).items():
            if inspect.isfunction(member) and not INHERITED.fullmatch(name):
                yield member


NAMES = list(dict.fromkeys(public_names()))
METHODS = dict.fromkeys(x for kind in NAMES if inspect.isclass(kind) for x in public_methods(kind))
EXAMPLES = [x for x in NAMES if ">>>" in x.__doc__ and not x.__module__.startswith(tuple(EXTRAS))]


def name_of(thing):
    return thing.__qualname__


def needs_an_example(thing):
    """Users do not build results, warnings or base classes themselves."""
    if not inspect.isclass(thing):
        return True
    is_result = "Attributes:" in thing.__doc__ and "Args:" not in thing.__doc__
    is_base = any(thing in x.__mro__[1:] for x in NAMES if inspect.isclass(x))
    return not (is_result or is_base or issubclass(thing, Warning))


@pytest.mark.parametrize("thing", [*NAMES, *METHODS], ids=name_of)
def test_arguments_and_result_are_documented(thing):
    text = inspect.getdoc(thing)
    assert text
    if inspect.isclass(thing) and issubclass(thing, Warning):
        return
    signature = inspect.signature(thing)
    entries = re.findall(r"^    ([\w*, ]+):", text, re.MULTILINE)
    documented = {name for entry in entries for name in re.findall(r"\w+", entry)}
    public = {name for name in signature.parameters if name != "self" and name[0] != "_"}
    assert public <= documented
    if not inspect.isclass(thing) and signature.return_annotation not in (None, "None"):
        assert "Returns:" in text
    hidden = [x for x in signature.parameters.values() if x.kind is x.VAR_KEYWORD]
    assert not hidden or name_of(thing) in PASS_OPTIONS_ON


def test_every_name_has_an_example():
    assert [name_of(x) for x in NAMES if needs_an_example(x) and ">>>" not in x.__doc__] == []


def test_every_twin_points_to_its_op():
    for name in fastcal.reference.__all__:
        assert f":func:`fastcal.{name}`" in getattr(fastcal.reference, name).__doc__


@pytest.mark.parametrize("thing", EXAMPLES, ids=name_of)
def test_example(thing):
    names = {"torch": torch, "fastcal": fastcal}
    test = doctest.DocTestParser().get_doctest(thing.__doc__, names, thing.__name__, None, 0)
    assert doctest.DocTestRunner().run(test).failed == 0
    if thing.__module__.startswith("fastcal.plots"):
        importlib.import_module("matplotlib.pyplot").close("all")
