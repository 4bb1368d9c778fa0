"""What makes a function a metric: its shared options, and its form for multilabel scores."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from fastcal._core import check_flag, plain_torch, read_multilabel, scaled_to_one
from fastcal.metrics._copies import warn_of_copies, with_multilabel_copies
from fastcal.metrics._multilabel import AVERAGED, POOLED, allows_for_noise, over_classes
from fastcal.metrics._reading import SHARED_OPTIONS, check_known

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_SHARED_ARGUMENTS = """Arguments that all metrics share:
    probs: Probabilities of shape [..., C], or [N] for the probability of class 1.
    labels: Class indices, in the shape of ``probs`` without its axis of classes; or one-hot
        or soft labels, with that axis."""


def _of_multilabel(function: Callable[..., Result], *args: Any, **options: Any) -> Result:
    if function.__name__ not in AVERAGED + POOLED:
        raise ValueError(
            f"{function.__name__} has no mean over classes, and so takes no multilabel=True. Call "
            "it on each class, as in probs[:, c] and labels[:, c], or use fastcal.report."
        )
    arguments = inspect.signature(function).bind(*args, **options).arguments
    probs, labels, shared = (arguments.pop(key) for key in ("probs", "labels", "options"))
    check_known(shared)
    del shared["multilabel"]
    data = read_multilabel(probs, labels, **shared).reweighted(scaled_to_one)
    if allows_for_noise(function.__name__, arguments):
        given, data = data.rows, with_multilabel_copies(data)
        warn_of_copies(given, data.rows)
    return over_classes(function, data, arguments)


def metric(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Runs a metric apart from the caller's torch settings, and lists its shared options."""

    signature, name = inspect.signature(function), function.__name__

    @functools.wraps(function)
    def run(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        with plain_torch():
            check_flag("multilabel", options.get("multilabel", False))
            # classwise_ece passes the option on to ece.
            if options.get("multilabel") and name != "classwise_ece":
                return _of_multilabel(function, *args, **options)
            return function(*args, **options)

    *own, last = signature.parameters.values()
    if last.kind is last.VAR_KEYWORD:
        kinds = dict(last.annotation.__args__[0].__annotations__)
        if name not in AVERAGED + POOLED:
            del kinds["multilabel"]
        shared = [
            inspect.Parameter(
                name, last.KEYWORD_ONLY, default=SHARED_OPTIONS[name][0], annotation=kind
            )
            for name, kind in kinds.items()
        ]
        vars(run)["__signature__"] = signature.replace(parameters=own + shared)
        lines = [_SHARED_ARGUMENTS, *(f"    {name}: {SHARED_OPTIONS[name][1]}" for name in kinds)]
        run.__doc__ = inspect.cleandoc(run.__doc__ or "") + "\n\n" + "\n".join(lines)
    return run
