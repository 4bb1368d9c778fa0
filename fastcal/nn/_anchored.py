"""The ICALD head, which reads an anchor beside the features."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from fastcal._core import IGNORE_INDEX, check_floats, check_integer, check_number, check_same_device
from fastcal.nn._head import Head
from fastcal.ops import class_indices, constant
from fastcal.reference import nll

# From 1 down, so that a tie goes to the anchor at which the likelihood is trained.
CANDIDATE_ANCHORS = tuple(step / 20 for step in range(20, -1, -1))

# Eight Gauss-Legendre nodes average over [0, 1] more accurately than 2,000 random anchors.
_nodes, _weights = np.polynomial.legendre.leggauss(8)
MEAN_ANCHORS, MEAN_LOG_WEIGHTS = ((_nodes + 1) / 2).tolist(), np.log(_weights / 2).tolist()
_EMBEDDING = 2


class AnchoredHead(Head):
    """A head whose confidence can be asked to follow an anchor q in [0, 1].

    An embedding of q joins the features in a hidden layer, and joins again in the output layer.
    The features' share of the hidden layer is computed once per row, however many the anchors.
    From Sheng and Henao, "From Individual Calibration to Reliable Classifiers: ALD
    Parameterization with mPAIC Guarantees".

    Args:
        in_features: The width of the features.
        num_classes: C.
        family: As for :class:`DistributionHead`.
        t0: Where the CDFs are taken; by default the family's own point.
        hidden_features: The width of the hidden layer; by default half of ``in_features``.
        dropout: Applied after the hidden layer.
        separate_hidden: Gives each parameter its own hidden layer, as the paper does.

    Example:
        >>> head, features = fastcal.nn.AnchoredHead(16, 3), torch.zeros(8, 16)
        >>> head(features).shape, head(features, torch.rand(5)).shape
        (torch.Size([8, 3]), torch.Size([8, 5, 3]))
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        family: str = "ald",
        *,
        t0: float | None = None,
        hidden_features: int | None = None,
        dropout: float = 0.5,
        separate_hidden: bool = False,
    ) -> None:
        super().__init__(in_features, num_classes, family, t0)
        if hidden_features is None:
            hidden_features = max(in_features // 2, 1)
        check_integer("hidden_features", hidden_features, 1)
        width, self.output = self._output_layer(hidden_features, separate_hidden)
        self.embedding = nn.Sequential(nn.Linear(1, 4), nn.ReLU(), nn.Linear(4, _EMBEDDING))
        self.hidden = nn.Linear(in_features, width)
        self.dropout = nn.Dropout(check_number("dropout", dropout, 0, 1))
        outputs = sum(m.out_features for m in self.output.modules() if isinstance(m, nn.Linear))
        self.anchor_to_hidden = _embedding_columns(in_features, width)
        self.anchor_to_output = _embedding_columns(hidden_features, outputs)
        self._anchor: float | str = 1.0
        self.reset_parameters()

    @property
    def anchor(self) -> float | str:
        """Where ``head(features)`` predicts: a number in [0, 1], or ``"mean"``.

        It starts at 1 and is part of the ``state_dict``. ``"mean"`` averages the probabilities
        over all anchors, as the paper's code does. That fails just when the penalty works, since
        confidence then follows q and averages to about a half in every row.
        """
        return self._anchor

    @anchor.setter
    def anchor(self, value: float | str) -> None:
        self.set_anchor(value)

    def set_anchor(self, value: float | str) -> None:
        """Set :attr:`anchor`. Unlike an assignment, this reaches a head inside any wrapper.

        Args:
            value: A number in [0, 1], or ``"mean"``.
        """
        if isinstance(value, str) and value != "mean":
            raise ValueError(f"anchor must be a number in [0, 1] or 'mean', got {value!r}")
        self._anchor = value if isinstance(value, str) else check_number("anchor", value, 0, 1)

    def get_extra_state(self) -> Tensor:
        """Return the anchor for the ``state_dict``, with NaN for ``"mean"``."""
        # It is a tensor, so that formats which hold nothing else can save it.
        anchor = math.nan if self._anchor == "mean" else self._anchor
        return torch.tensor(anchor, dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        """Restore the anchor from a ``state_dict``."""
        self.anchor = "mean" if state.isnan() else state.item()

    def raw(self, features: Tensor, anchors: Tensor | float | None = None) -> Tensor:
        """Return the family's parameters, laid out as in :meth:`DistributionHead.raw`.

        Args:
            features: Of shape [..., in_features].
            anchors: As for :meth:`forward`, but 1 by default.

        Returns:
            [..., width] at one anchor, and [..., K, width] at K.
        """
        self._check_features(features)
        if not isinstance(anchors, Tensor):
            anchor = 1.0 if anchors is None else check_number("anchors", anchors, 0, 1)
            # A quantised linear layer refuses a bare vector.
            return self._at(self.hidden(features), features.new_full((1,) * features.ndim, anchor))
        check_floats("anchors", anchors)
        check_same_device("anchors", anchors, "features", features)
        if anchors.ndim == 0 or (anchors.ndim > 1 and anchors.shape[:-1] != features.shape[:-1]):
            raise ValueError(
                f"anchors must have shape [K] or [N, K] for features of shape "
                f"{tuple(features.shape)}, got {tuple(anchors.shape)}"
            )
        return self._at(self.hidden(features).unsqueeze(-2), anchors.to(features.dtype)[..., None])

    def forward(self, features: Tensor, anchors: Tensor | float | None = None) -> Tensor:
        """Return log-probabilities.

        Args:
            features: Of shape [..., in_features].
            anchors: One number, K anchors for all rows [K], or K for each row [..., K]. By default
                it is :attr:`anchor`.

        Returns:
            [..., C] at one anchor, and [..., K, C] at K.
        """
        if anchors is None and not isinstance(self._anchor, str):
            anchors = self._anchor
        if anchors is not None:
            return self._log_probs(self.raw(features, anchors))
        self._check_features(features)
        nodes = constant(MEAN_ANCHORS, features.dtype, features.device)
        log_probs = self._log_probs(self.raw(features, nodes))
        log_weights = constant(MEAN_LOG_WEIGHTS, log_probs.dtype, log_probs.device)
        return (log_probs + log_weights[:, None]).logsumexp(-2)

    @torch.no_grad()
    def select_anchor(self, features: Tensor, labels: Tensor) -> float:
        """Set :attr:`anchor` to the one of 1, 0.95, ..., 0 with the least NLL.

        Give it validation rows. ``Trainer`` does this after every epoch.

        Args:
            features: Of shape [..., in_features].
            labels: Class indices [...]. Rows labelled -100 are left out.

        Returns:
            The chosen anchor.
        """
        self._check_features(features)
        labels = class_indices(labels, "features", features, self.num_classes, IGNORE_INDEX)
        training = self.training
        self.eval()
        try:
            candidates = (self(features, anchors=anchor) for anchor in CANDIDATE_ANCHORS)
            losses = torch.stack([nll(x, labels, "mean", IGNORE_INDEX) for x in candidates])
        finally:
            self.train(training)
        if losses.isnan().any():
            raise ValueError("features and labels must have at least one valid row and no NaN")
        self.anchor = CANDIDATE_ANCHORS[int(losses.argmin())]
        return CANDIDATE_ANCHORS[int(losses.argmin())]

    def _at(self, projected: Tensor, anchors: Tensor) -> Tensor:
        embedding = self.embedding(anchors).exp()
        hidden = self.dropout((projected + self.anchor_to_hidden(embedding)).relu())
        return self.output(hidden) + self.anchor_to_output(embedding)


def _embedding_columns(other_inputs: int, out_features: int) -> nn.Linear:
    """The embedding's part of a layer that also has ``other_inputs``, initialised as such."""
    layer = nn.Linear(_EMBEDDING, out_features, bias=False)
    bound = (other_inputs + _EMBEDDING) ** -0.5
    nn.init.uniform_(layer.weight, -bound, bound)
    return layer
