"""The backbone for images."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import ResNet50_Weights, resnet50

from fastcal._core import check_choice, check_flag, check_floats, check_integer


class ResNet50Features(nn.Module):
    """torchvision's ResNet-50 up to its average pooling, then a linear projection.

    Args:
        out_features: The width of the projection.
        cifar_stem: Starts with a 3 x 3 convolution of stride 1 and no max pooling, which suits
            images of about 32 x 32. False keeps torchvision's stem, for large ones.
        weights: None for random weights; a member of ``ResNet50_Weights`` or its name, which
            torchvision downloads; or the ``state_dict`` of a torchvision ResNet-50. The CIFAR stem
            then starts from the pretrained 7 x 7 filters, shrunk.

    Example:
        >>> fastcal.vision.ResNet50Features(64)(torch.zeros(2, 3, 32, 32)).shape
        torch.Size([2, 64])
    """

    def __init__(
        self,
        out_features: int = 512,
        *,
        cifar_stem: bool = True,
        weights: ResNet50_Weights | str | Mapping[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.out_features = check_integer("out_features", out_features, 1)
        check_flag("cifar_stem", cifar_stem)
        if isinstance(weights, str):
            check_choice("weights", weights, ResNet50_Weights.__members__)
        elif not isinstance(weights, ResNet50_Weights | Mapping | None):
            raise TypeError(
                "weights must be None, a member of ResNet50_Weights, its name or a state_dict, "
                f"got {type(weights).__name__}"
            )

        self.resnet = resnet50(weights=None if isinstance(weights, Mapping) else weights)
        self.projection = nn.Linear(self.resnet.fc.in_features, out_features)
        self.resnet.fc = nn.Identity()
        if isinstance(weights, Mapping):
            _load(self.resnet, weights)
        if cifar_stem:
            self.resnet.conv1 = _small_stem(None if weights is None else self.resnet.conv1.weight)
            self.resnet.maxpool = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        """Return the projection of each image's pooled features.

        Args:
            images: Normalised floats [N, 3, H, W].

        Returns:
            [N, out_features].
        """
        check_floats("images", images)
        if images.ndim != 4 or images.shape[1] != 3:
            raise ValueError(f"images must have shape [N, 3, H, W], got {tuple(images.shape)}")
        return self.projection(self.resnet(images))


def _load(resnet: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Loads all but the last layer, whose number of classes does not matter here."""
    body = {name: value for name, value in weights.items() if not name.startswith("fc.")}
    try:
        resnet.load_state_dict(body)
    except RuntimeError as error:
        raise ValueError(
            "weights must be the state_dict of a torchvision ResNet-50, got other names or shapes"
        ) from error


@torch.no_grad()
def _small_stem(pretrained: Tensor | None) -> nn.Conv2d:
    stem = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    if pretrained is None:  # torchvision starts the other convolutions this way.
        nn.init.kaiming_normal_(stem.weight, mode="fan_out", nonlinearity="relu")
        return stem
    # Each filter answers to a 3 x 3 patch as the pretrained one does to that patch enlarged to
    # 7 x 7, so the later layers still get the edges and colours that they were trained on.
    enlarge = F.interpolate(torch.eye(3)[None], size=7, mode="linear", align_corners=True)[0]
    stem.weight.copy_(enlarge @ pretrained @ enlarge.T)
    return stem
