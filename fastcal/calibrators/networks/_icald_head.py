"""The ICALD adapter over a frozen head's parameters, with or without the model's features."""

import functools
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from fastcal._core import Predictions, check_choice, check_integer, generator
from fastcal.calibrators.base import FeatureCalibrator, Map
from fastcal.calibrators.networks._held_out import with_held_out
from fastcal.calibrators.networks._icald_fit import AnchoredAdapter
from fastcal.calibrators.networks._icald_network import log_probs
from fastcal.metrics import with_copies
from fastcal.ops import HEAD_PARAMS, head_log_probs, head_widths, threshold


def _read(
    given: Tensor, family: str, columns: int, t0: float | None = None, *, as_logits: bool = False
) -> tuple[Tensor, Tensor | None, None]:
    raw, features = given.split([given.shape[1] - columns, columns], 1)
    if family == "gumbel":  # A factor on its one scale is a factor on all its logits.
        raw = head_log_probs(family, raw, None)
    elif as_logits and family != "softmax":
        return log_probs(family, raw, t0), features if columns else raw, None
    return raw, features if columns else None, None


@dataclass(kw_only=True, eq=False, repr=False)
class ICALDHeadAdapter(FeatureCalibrator, AnchoredAdapter, name="icald_head"):
    """:class:`ICALDAdapter` over a frozen head: its factors multiply the head's parameters.

    ``fit`` and ``predict_proba`` take ``head.raw(features)`` of a
    :class:`fastcal.nn.DistributionHead`: the parameters side by side, with positive ones as
    logarithms. For the ALD that is [N, 3C]: every theta, every log sigma, every log kappa. With
    ``family="softmax"`` it is any model's logits. All must be finite, so no class can be masked.
    Unless common factors on the parameters clearly beat a temperature, the factors multiply the
    head's centred log-probabilities instead.

    To let the network read features, append them and give their number:
    ``torch.cat([head.raw(features), features], -1)`` with ``feature_columns=D``. It then reads
    those and the model's largest probabilities, in place of the parameters. That can repair what
    the outputs do not show, such as one group of rows being overconfident.

    Args:
        family: That of the head.
        t0: That of the head.
        feature_columns: How many of the last columns are features.
        beta, anchors, anchor, hidden_features, learning_rate, max_epochs, random_state: As for
            :class:`ICALDAdapter`.

    Attributes:
        anchor_: Where it predicts: a number, or ``"mean"``.
        n_epochs_: How long the network that was kept had trained. If it is 0, training did not
            help, and all rows and classes share their factors.

    Example:
        >>> head, features = fastcal.nn.DistributionHead(16, 3), 3 * torch.randn(40, 16)
        >>> adapter = fastcal.calibrators.ICALDHeadAdapter(family=head.family, t0=head.t0)
        >>> raw, labels = head.raw(features), head(features).exp().multinomial(1)[:, 0]
        >>> adapter.fit(raw, labels).predict_proba(raw).shape
        torch.Size([40, 3])
    """

    _input_name = "outputs"

    family: str = "ald"
    t0: float | None = None
    feature_columns: int = 0

    _saved = ("_layout_",)

    def _class_count(self, width: int) -> int:
        check_choice("family", self.family, HEAD_PARAMS)
        threshold(self.family, self.t0)
        columns = check_integer("feature_columns", self.feature_columns, 0)
        names, outputs = HEAD_PARAMS[self.family], width - columns
        classes = outputs - 1 if self.family == "gumbel" else outputs // len(names)
        if classes < 2 or sum(head_widths(self.family, classes)) != outputs:
            raise ValueError(
                f"outputs must hold {', '.join(names)} for at least 2 classes, as head.raw gives "
                f"them, and then feature_columns={columns} features; got {width} columns"
            )
        return classes

    def _fit(self, examples: Predictions) -> list[Warning]:
        t0 = None if self.t0 is None else float(self.t0)
        self._layout_ = self.family, int(self.feature_columns), t0
        given, random = examples.gather().double(), generator(self.random_state)
        logits = _read(given, *self._layout_, as_logits=True)[0]
        scored = examples.replace(scores=logits, rows=range(len(given)), from_logits=True, stats={})
        examples = examples.replace(clusters=with_copies(scored).clusters)
        examples, is_held = with_held_out(examples, random, given)
        family = "softmax" if self.family == "gumbel" else self.family
        inputs = _read(examples.gather().double(), *self._layout_)
        return self._train(examples, family, t0, *inputs, is_held=is_held, random=random)

    def _map(self) -> Map:
        # Earlier files hold no t0, and need none.
        layout: dict[str, Any] = dict(zip(("family", "columns", "t0"), self._layout_, strict=False))
        as_logits = self._adapter_["family"] == "softmax"
        return self._adapter_map(functools.partial(_read, **layout, as_logits=as_logits))
