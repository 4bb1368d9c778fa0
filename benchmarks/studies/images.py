"""Batches of images that are shuffled, augmented and normalised on the device that trains."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from studies.features import normalised

SHIFT = 4  # pixels, in each direction


class ImageBatches:
    """A loader for bytes [N, 3, H, W], which it keeps on ``device``.

    For training it shuffles the rows and drops the last, short batch. ``augment`` pads each image
    with black, takes a random crop of its own size, and mirrors half of the crops.
    """

    def __init__(
        self,
        images: Tensor,
        labels: Tensor,
        size: int,
        device: str,
        training: bool = False,
        augment: bool = False,
    ) -> None:
        self.images = F.pad(images.to(device), [SHIFT if augment else 0] * 4).permute(0, 2, 3, 1)
        self.labels, self.size = labels, min(size, len(labels))
        self.training, self.augment = training, augment

    def __len__(self) -> int:
        whole, rest = divmod(len(self.labels), self.size)
        return whole + (rest > 0 and not self.training)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        order = (torch.randperm if self.training else torch.arange)(len(self.labels))
        for rows in order.split(self.size)[: len(self)]:
            images = self.images[rows.to(self.images.device)]
            images = _cropped_and_mirrored(images) if self.augment else images
            # The labels stay on the host, where Trainer counts them without waiting for the device.
            yield normalised(images.contiguous().permute(0, 3, 1, 2) / 255), self.labels[rows]


def _cropped_and_mirrored(padded: Tensor) -> Tensor:
    """Takes every crop from images [N, H + 2 SHIFT, W + 2 SHIFT, 3] in one gather."""
    (count, height, width, _), device = padded.shape, padded.device
    top, left = torch.randint(2 * SHIFT + 1, (2, count, 1), device=device)
    ys = top + torch.arange(height - 2 * SHIFT, device=device)
    xs = left + torch.arange(width - 2 * SHIFT, device=device)
    xs = torch.where(torch.rand(count, 1, device=device) < 0.5, xs.flip(1), xs)
    return padded[torch.arange(count, device=device)[:, None, None], ys[:, :, None], xs[:, None]]
