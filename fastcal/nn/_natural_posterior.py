"""The head of the natural posterior network."""

import math

from torch import Tensor, nn

from fastcal._core import check_choice, check_integer, computable
from fastcal.losses import LOG_EVIDENCE_BOUND, clamp_value
from fastcal.nn._head import Head
from fastcal.nn._radial_flow import RadialFlow

# Each is added to the log-density, once for each latent dimension.
_BUDGETS = {"normal": math.log(4 * math.pi) / 2, "constant": 0.0, "exp_half": 0.5, "exp": 1.0}


class NaturalPosteriorHead(Head):
    """A head whose prediction turns uniform away from the training data.

    A linear layer gives a latent vector. From that, another gives class shares s, and a radial flow
    a density, which is scaled to the evidence N. The prediction is 1 + N s, normalised. From
    Charpentier, Borchert, Zügner, Geisler and Günnemann, "Natural Posterior Network".

    Args:
        in_features: The width of the features.
        num_classes: C.
        latent_features: H, the width of the latent vector.
        flow_layers: The number of radial layers.
        budget: N is the density times (4 pi)^(H/2) for ``"normal"``, 1 for ``"constant"``,
            exp(H/2) for ``"exp_half"`` or exp(H) for ``"exp"``.

    Example:
        >>> head = fastcal.nn.NaturalPosteriorHead(8, 4)
        >>> head(torch.full((8,), 1e3)).exp().detach()
        tensor([0.2500, 0.2500, 0.2500, 0.2500])
    """

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        latent_features: int = 16,
        flow_layers: int = 8,
        budget: str = "normal",
    ) -> None:
        super().__init__(in_features, num_classes, "softmax", None)
        check_choice("budget", budget, _BUDGETS)
        self.budget = budget
        self.latent = nn.Linear(in_features, check_integer("latent_features", latent_features, 1))
        self.output = nn.Linear(latent_features, num_classes)
        self.flow = RadialFlow(latent_features, check_integer("flow_layers", flow_layers, 1))

    def log_density(self, features: Tensor) -> Tensor:
        """Return the flow's log-density of each row's latent vector.

        Args:
            features: Of shape [..., in_features].

        Returns:
            A value for each row [...], which is low for an unfamiliar one.
        """
        self._check_features(features)
        return self.flow(self.latent(features))

    def log_evidence(self, features: Tensor) -> Tensor:
        """Return each class's log-evidence, ln(N s), with ln N kept within 30 of 0.

        Its argmax is the predicted class even where the probabilities have rounded to uniform.

        Args:
            features: Of shape [..., in_features].

        Returns:
            [..., C], which is what :class:`fastcal.losses.NaturalPosteriorLoss` takes.
        """
        self._check_features(features)
        latent = self.latent(features)
        log_total = self.flow(latent) + _BUDGETS[self.budget] * latent.shape[-1]
        log_total = clamp_value(log_total, -LOG_EVIDENCE_BOUND, LOG_EVIDENCE_BOUND)
        return log_total.unsqueeze(-1) + computable(self.output(latent))[0].log_softmax(-1)

    def raw(self, features: Tensor) -> Tensor:
        """Return ln(1 + N s), the logits of the prediction.

        Args:
            features: Of shape [..., in_features].

        Returns:
            [..., C].
        """
        return -nn.functional.logsigmoid(-self.log_evidence(features))

    def forward(self, features: Tensor, *, output: str = "log_probs") -> Tensor:
        """Return the log-probabilities of the classes.

        Args:
            features: Of shape [..., in_features].
            output: ``"raw"``, ``"log_evidence"`` or ``"log_density"`` gives the result of that
                method instead, with the module's hooks run.

        Returns:
            [..., C] for log-probabilities.
        """
        check_choice("output", output, ("log_probs", "raw", "log_evidence", "log_density"))
        if output == "log_probs":
            return self.raw(features).log_softmax(-1)
        return getattr(self, output)(features)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.num_classes}, budget={self.budget!r}"
