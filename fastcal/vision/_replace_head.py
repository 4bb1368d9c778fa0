"""Turns a torchvision classifier into a fastcal one."""

import copy
from collections.abc import Callable
from typing import Any, cast

from torch import Tensor, nn
from torchvision import models

from fastcal.losses import Loss
from fastcal.nn import AnchoredHead, Classifier, DistributionHead, Head
from fastcal.objectives import ICALD, Objective

# Where each architecture keeps the layer, or the sequence of layers, that scores the classes.
_SCORERS: dict[type[nn.Module], str] = {
    models.AlexNet: "classifier",
    models.ConvNeXt: "classifier",
    models.DenseNet: "classifier",
    models.EfficientNet: "classifier",
    models.GoogLeNet: "fc",
    models.Inception3: "fc",
    models.MaxVit: "classifier",
    models.MNASNet: "classifier",
    models.MobileNetV2: "classifier",
    models.MobileNetV3: "classifier",
    models.RegNet: "fc",
    models.ResNet: "fc",
    models.ShuffleNetV2: "fc",
    models.SqueezeNet: "classifier.1",
    models.SwinTransformer: "head",
    models.VGG: "classifier",
    models.VisionTransformer: "heads",
    models.video.MViT: "head",
    models.video.S3D: "classifier.1",
    models.video.SwinTransformer3d: "head",
    models.video.VideoResNet: "fc",
}
# These score every position with a pointwise convolution and then average. Without that
# convolution they average its input, which gives one feature vector per image.
_CONVOLUTIONAL = (models.SqueezeNet, models.video.S3D)
_AUXILIARIES = {models.GoogLeNet: ("aux1", "aux2"), models.Inception3: ("AuxLogits",)}


def replace_head(
    model: nn.Module,
    num_classes: int | None = None,
    *,
    objective: Objective | Loss | str | None = None,
    head: Callable[..., Head] | None = None,
    **head_options: Any,
) -> Classifier:
    """Return a :class:`fastcal.nn.Classifier` made of a copy of ``model`` and a new last layer.

    The copy keeps the weights, and which of them are frozen. Auxiliary classifiers are dropped.
    The head takes the device and dtype of the layer that it replaces. ``model`` is not changed.

    Args:
        model: One of torchvision's image or video classifiers.
        num_classes: C; by default as many as the model has.
        objective: As for :class:`fastcal.nn.Classifier`.
        head: The class of the new head; by default ``AnchoredHead`` if the objective is ICALD,
            and otherwise ``DistributionHead``.
        **head_options: For that class, such as ``family``.

    Returns:
        The classifier, in the mode that ``model`` is in.

    Example:
        >>> model = fastcal.vision.replace_head(torchvision.models.resnet18(), 10)
        >>> model(torch.zeros(2, 3, 32, 32)).shape
        torch.Size([2, 10])
    """
    architecture = _architecture(model)
    path = _last_layer(model, architecture)
    weight = cast(Tensor, model.get_submodule(path).weight)
    old_classes, in_features = weight.shape[:2]

    if head is None:
        anchored = objective == "icald" or isinstance(objective, ICALD)
        head = AnchoredHead if anchored else DistributionHead
    elif isinstance(head, nn.Module) or not callable(head):
        raise TypeError(f"head must be a class, such as fastcal.nn.AnchoredHead, got {head!r}")
    new_head = head(
        in_features, old_classes if num_classes is None else num_classes, **head_options
    )

    # Changed in place, the user's model would go on to give features that pass for logits.
    backbone: Any = copy.deepcopy(model)
    backbone.set_submodule(path, nn.Identity().train(model.training))
    for name in _AUXILIARIES.get(architecture, ()):
        setattr(backbone, name, None)
        backbone.aux_logits = False

    classifier = Classifier(backbone, new_head, objective)
    classifier.head.to(weight.device, weight.dtype).train(model.training)
    classifier.training = model.training  # train() would also wake layers that the user froze.
    return classifier


def _architecture(model: object) -> type[nn.Module]:
    for base in type(model).__mro__:
        if base in _SCORERS:
            return base
    raise TypeError(
        f"model must be one of torchvision's classifiers, got {type(model).__name__}. Replace the "
        "head before compiling or wrapping a model; for any other network, use "
        "fastcal.nn.Classifier(backbone, head)"
    )


def _last_layer(model: nn.Module, architecture: type[nn.Module]) -> str:
    """The path of the layer that gives the class scores."""
    path = _SCORERS[architecture]
    layer = dict(model.named_modules(remove_duplicate=False)).get(path)
    while isinstance(layer, nn.Sequential) and len(layer):
        name, layer = list(layer.named_children())[-1]
        path += f".{name}"
    if architecture in _CONVOLUTIONAL:
        expected = "a pointwise convolution"
        fits = isinstance(layer, nn.Conv2d | nn.Conv3d) and set(layer.kernel_size) == {1}
    else:
        expected, fits = "a torch.nn.Linear", isinstance(layer, nn.Linear)
    if not fits:
        # A quantised layer is called Linear too.
        found = f"{type(layer).__module__}.{type(layer).__name__}"
        raise ValueError(
            f"model must end in {expected}, got {found} at {path!r}. "
            "Pass a model that is not quantised and still has its own last layer"
        )
    return path
