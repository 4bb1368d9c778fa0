"""Trains a small segmentation network, and then judges and repairs it batch by batch.

A scene holds three of scikit-learn's handwritten digits on noise. A pixel's class is its digit or
the background, and the faint rim of a stroke is void. The digits are from Alpaydin and Kaynak,
"Optical Recognition of Handwritten Digits", in the UCI Machine Learning Repository.
"""

import argparse
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from common import positive
from sklearn.datasets import load_digits
from torch import Tensor, nn

import fastcal

VOID, BACKGROUND = 255, 10
NAMES = [*map(str, range(10)), "background"]
SIDE, DIGIT_SIDE, PER_SCENE, BATCH_SIZE = 32, 16, 3, 32
Digits = tuple[Tensor, Tensor]  # the ink [N, 16, 16] from 0 to 1, and the digits' values


def split_digits() -> list[Digits]:
    """Returns those to train on, those to fit a temperature on, and those to test on."""
    found = load_digits()
    ink = torch.tensor(found.images, dtype=torch.float32)[:, None] / 16
    ink = F.interpolate(ink, DIGIT_SIDE, mode="bilinear")[:, 0]
    parts = [600, 1200]
    return [
        *zip(ink.tensor_split(parts), torch.tensor(found.target).tensor_split(parts), strict=True)
    ]


def scenes(digits: Digits) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields images [B, 1, H, W] and labels [B, H, W]. No digit is in two of them."""
    order = torch.randperm(len(digits[1]))
    for batch in order[: len(order) // PER_SCENE * PER_SCENE].view(-1, PER_SCENE).split(BATCH_SIZE):
        images = torch.zeros(len(batch), SIDE, SIDE)
        labels = torch.full(images.shape, BACKGROUND, dtype=torch.uint8)
        for image, label, chosen in zip(images, labels, batch, strict=True):
            for ink, value in zip(digits[0][chosen], digits[1][chosen], strict=True):
                corner = torch.randint(SIDE - DIGIT_SIDE + 1, (2,)).tolist()
                box = tuple(slice(start, start + DIGIT_SIDE) for start in corner)
                image[box] = image[box].maximum(ink)
                label[box].masked_fill_(ink > 0.15, VOID).masked_fill_(ink > 0.4, value)
        yield (images + 0.2 * torch.randn_like(images))[:, None], labels


class Network(nn.Module):
    """Reads the digits at a quarter of the resolution, and their edges at the whole."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, stride in ((1, 16, 2), (16, 48, 2), (48, 48, 1), (48, 48, 1)):
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.coarse = nn.Sequential(*layers, nn.Conv2d(48, len(NAMES), 1))
        self.fine = nn.Conv2d(1, len(NAMES), 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        return F.interpolate(self.coarse(images), SIDE, mode="bilinear") + self.fine(3 * images)


def train(digits: Digits, epochs: int) -> nn.Module:
    network = Network()
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(epochs):
        for images, labels in scenes(digits):
            optimiser.zero_grad()
            F.cross_entropy(network(images), labels.long(), ignore_index=VOID).backward()
            optimiser.step()
    return network.eval().requires_grad_(False)


class Scores:
    """Of a batch's logits it keeps totals, and for the intervals three numbers for each pixel."""

    def __init__(self, temperature: float) -> None:
        self.temperature, self.pixels, self.images = temperature, [], 0
        self.totals = fastcal.metrics.Accumulator(from_logits=True, class_dim=1, ignore_index=VOID)

    def update(self, logits: Tensor, labels: Tensor) -> None:
        logits = logits / self.temperature
        self.totals.update(logits, labels)
        stats = fastcal.row_stats(logits, labels, class_dim=1, ignore_index=VOID)
        images = self.images + torch.arange(len(labels))[:, None, None].expand_as(labels)
        columns = torch.stack([stats.confidence, stats.predicted == labels, images])
        self.pixels.append(columns[:, labels != VOID])
        self.images += len(labels)

    def rows(self) -> dict[str, str]:
        found, (confidence, is_right, images) = self.totals.compute(), torch.cat(self.pixels, 1)
        shown = {"Temperature": f"{self.temperature:.3f}"}
        shown |= {name: f"{found[name]:.4f}" for name in ("accuracy", "nll", "ece", "debiased_ece")}
        # An image's pixels are right or wrong together. Taken one by one, they seem to say more.
        for unit, clusters in {"images": images, "pixels": torch.arange(len(images))}.items():
            _, low, high = fastcal.metrics.ece_interval(confidence, is_right, clusters=clusters)
            shown[f"  95% over {unit}"] = f"{low:.4f} to {high:.4f}"
        errors = zip(NAMES, self.totals.ece_by_class(), strict=True)
        return shown | {f"ece of {name}": f"{error:.4f}" for name, error in errors}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--epochs", type=positive, default=100, help="of 200 new scenes each")
    parser.add_argument("--seed", type=int, default=0, help="for the scenes and the weights")
    options = parser.parse_args(argv)
    torch.manual_seed(options.seed)
    training, held_out, test = split_digits()
    network = train(training, options.epochs)

    scaling = fastcal.calibrators.TemperatureScaling(from_logits=True, class_dim=1)
    for images, labels in scenes(held_out):
        scaling.partial_fit(network(images), labels, ignore_index=VOID)
    before, after = Scores(1), Scores(scaling.temperature_)
    for images, labels in scenes(test):
        logits = network(images)
        before.update(logits, labels)
        after.update(logits, labels)
    print(f"{f'{before.images} test images':18} {'Before':>17} {'After':>17}")
    for (name, old), new in zip(before.rows().items(), after.rows().values(), strict=True):
        print(f"{name:18} {old:>17} {new:>17}")


if __name__ == "__main__":
    main()
