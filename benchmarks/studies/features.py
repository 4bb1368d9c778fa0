"""Frozen ResNet-50 and BERT features, computed once and kept beside the runs."""

from collections.abc import Sequence

import torch
from torch import Tensor

IMAGE_MODEL = "microsoft/resnet-50"
TEXT_MODEL = "google-bert/bert-base-uncased"
IMAGE_SIZE = 64
MAX_TOKENS = 128
BATCH = 64


def normalised(images: Tensor) -> Tensor:
    """By ImageNet's channel statistics, from values in [0, 1]."""
    mean, std = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    return (images - mean) / std


@torch.no_grad()
def image_features(images: Tensor, name: str = IMAGE_MODEL) -> Tensor:
    """The pooled last stage for bytes [N, 3, H, W], enlarged to IMAGE_SIZE."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained(name).eval().to(memory_format=torch.channels_last)
    features = []
    for batch in images.split(BATCH):
        enlarged = torch.nn.functional.interpolate(batch / 255, IMAGE_SIZE, mode="bicubic")
        pixels = normalised(enlarged).contiguous(memory_format=torch.channels_last)
        features.append(model(pixels).pooler_output.flatten(1))
    return torch.cat(features)


@torch.no_grad()
def text_features(sentences: Sequence[str], name: str = TEXT_MODEL) -> Tensor:
    """The last layer's [CLS] vector. Each distinct sentence is read once."""
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name).eval()
    distinct = sorted(set(sentences))
    tokens = tokenizer(distinct, truncation=True, max_length=MAX_TOKENS)["input_ids"]
    by_length = sorted(range(len(distinct)), key=lambda row: len(tokens[row]))
    found = {}
    for start in range(0, len(by_length), BATCH):
        rows = by_length[start : start + BATCH]
        batch = tokenizer.pad({"input_ids": [tokens[row] for row in rows]}, return_tensors="pt")
        vectors = model(**batch).last_hidden_state[:, 0].clone()
        found.update(zip((distinct[row] for row in rows), vectors, strict=True))
    return torch.stack([found[sentence] for sentence in sentences])
