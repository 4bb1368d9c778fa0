"""Classes on any axis, for the losses and the two kernel losses."""

import pytest
import torch
import torch.nn.functional as F
from test_every_loss import BUILDERS
from torch import nn

import fastcal
from fastcal import losses, reference
from fastcal.nn import AnchoredHead, Classifier, DistributionHead

KERNEL_LOSSES = [fastcal.smmd_loss, fastcal.mmce_loss, reference.smmd_loss, reference.mmce_loss]


@pytest.fixture(params=[(2, 3, 4, 5), (4, 3, 3, 3)], ids=str)
def images(request):
    logits = torch.randn(request.param, dtype=torch.float64, requires_grad=True)
    labels = torch.randint(3, logits[:, 0].shape)
    labels[0, 0] = 255
    return logits, labels


def pixels(scores):
    return scores.permute(0, 2, 3, 1).reshape(-1, 3)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("class_dim", [1, -3])
def test_log_loss_is_cross_entropy_on_images(images, reduction, class_dim):
    options = {"reduction": reduction, "ignore_index": 255}
    values = losses.LogLoss(class_dim=class_dim, **options)(*images)
    expected = F.cross_entropy(*images, **options)
    torch.testing.assert_close(values, expected)
    gradients = (torch.autograd.grad(x.sum(), images[0]) for x in (values, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", BUILDERS)
def test_every_loss_reads_pixels_as_rows(name, images):
    logits, labels = images
    dense, flat = (BUILDERS[name](ignore_index=255, class_dim=axis) for axis in (1, None))
    torch.testing.assert_close(dense(logits, labels), flat(pixels(logits), labels.flatten()))
    torch.testing.assert_close(pixels(dense.log_probs(logits)), flat.log_probs(pixels(logits)))


def test_other_methods_use_the_same_axis(images):
    logits = images[0].detach()
    probs, truth = logits.softmax(1), logits.flip(0).softmax(1)
    log, brier = losses.LogLoss(class_dim=1), losses.BrierLoss(class_dim=1)
    torch.testing.assert_close(log.bayes_risk(truth), torch.special.entr(truth).sum(1))
    divergence = F.kl_div(probs.log(), truth, reduction="none").sum(1)
    torch.testing.assert_close(log.regret(truth, probs), divergence)
    torch.testing.assert_close(brier.bayes_risk(truth), 1 - truth.square().sum(1))
    torch.testing.assert_close(brier.regret(truth, probs), (truth - probs).square().sum(1))
    root = losses.GeneralizedCELoss(0.5, class_dim=1)  # Its Psi is the normalised square root.
    torch.testing.assert_close(root.psi(probs), (logits / 2).softmax(1))
    torch.testing.assert_close(root.psi(logits, from_logits=True), (logits / 2).softmax(1))
    uncertainty = losses.EvidentialLoss(class_dim=1).uncertainty(logits)
    torch.testing.assert_close(uncertainty, 3 / (1 + F.softplus(logits)).sum(1))


@pytest.mark.parametrize("loss", KERNEL_LOSSES)
def test_kernel_losses_read_pixels_as_rows(loss, images):
    probs, labels = images[0].softmax(1), images[1]
    expected = loss(pixels(probs), labels.flatten(), ignore_index=255)
    torch.testing.assert_close(loss(probs, labels, class_dim=1, ignore_index=255), expected)
    torch.testing.assert_close(
        loss(pixels(probs).T, labels.flatten(), class_dim=0, ignore_index=255), expected
    )


@pytest.mark.parametrize("loss", [losses.FocalLoss(), *KERNEL_LOSSES])
def test_the_axis_is_never_guessed(loss, images):
    with pytest.raises(ValueError, match="pass class_dim=1"):
        loss(images[0].softmax(1), images[1] % 3)


def test_bad_class_dim(images):
    with pytest.raises(TypeError, match="class_dim must be an integer"):
        losses.LogLoss(class_dim=1.0)
    with pytest.raises(ValueError, match="class_dim must be from -4 to 3"):
        losses.LogLoss(class_dim=4)(*images)


@pytest.mark.parametrize(
    "objective", ["nll", "mmd", "icald", "focal", losses.FocalLoss(class_dim=1)], ids=str
)
def test_a_head_has_its_classes_last_whatever_the_shape(objective):
    kind = AnchoredHead if objective == "icald" else DistributionHead
    model = Classifier(nn.Identity(), kind(3, 3), objective).eval()
    features, labels = torch.randn(4, 3, 3, 3), torch.randint(3, (4, 3, 3))

    def loss(*batch):
        torch.manual_seed(1)
        return model(*batch)

    torch.testing.assert_close(loss(features, labels), loss(features.view(-1, 3), labels.view(-1)))
    torch.testing.assert_close(model(features).view(-1, 3), model(features.view(-1, 3)))
