"""The backbone for text."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoTokenizer

from fastcal._core import check_flag, check_integer
from fastcal.text._collate import Collate


class BertFeatures(nn.Module):
    """The last layer's [CLS] vector of a pretrained encoder, through a linear layer and ReLU.

    Args:
        name: A model's name on the Hugging Face Hub, or its folder. Any encoder whose texts start
            with a class token will do: BERT, DistilBERT, RoBERTa, MPNet and their kin.
        out_features: The width of the projection.
        max_length: ``collate`` cuts texts to this many tokens, or to the model's limit if less.
        freeze: Trains the projection alone, and keeps the encoder's dropout off.
        **hub_options: For ``from_pretrained``, such as ``revision`` or ``cache_dir``.

    Attributes:
        encoder: The transformers model.
        tokenizer: Its tokenizer.
        collate: A ``collate_fn`` for a DataLoader of texts or of ``(text, label)`` pairs.

    Example:
        >>> backbone = fastcal.text.BertFeatures("sentence-transformers/all-MiniLM-L6-v2", 64)
        >>> backbone(backbone.collate(["a fine film", "dull"])).shape
        torch.Size([2, 64])
    """

    _pretrained: tuple[Tensor, ...] = ()

    def __init__(
        self,
        name: str | os.PathLike[str] = "google-bert/bert-base-uncased",
        out_features: int = 256,
        *,
        max_length: int = 128,
        freeze: bool = False,
        **hub_options: Any,
    ) -> None:
        super().__init__()
        if not isinstance(name, str | os.PathLike):
            raise TypeError(f"name must be a model's name or folder, got {type(name).__name__}")
        self.out_features = check_integer("out_features", out_features, 1)
        # The shortest input is [CLS], a word and [SEP].
        max_length = check_integer("max_length", max_length, 3)
        check_flag("freeze", freeze)

        # The small files come first, so that a model is refused before its weights are fetched.
        config = AutoConfig.from_pretrained(name, **hub_options)
        if config.is_encoder_decoder or getattr(config, "is_decoder", False):
            raise _not_an_encoder(name, "has a decoder")
        self.tokenizer = AutoTokenizer.from_pretrained(name, **hub_options)
        if self.tokenizer("a")["input_ids"][:1] != [self.tokenizer.cls_token_id]:
            raise _not_an_encoder(name, "starts its texts with no class token")
        # From a folder without the tokenizer's files, transformers makes one that knows no word.
        if len(self.tokenizer) <= len(self.tokenizer.all_special_tokens):
            raise _not_an_encoder(name, "has no vocabulary; save its tokenizer beside it")
        positions = getattr(config, "max_position_embeddings", max_length)
        self.collate = Collate(
            self.tokenizer, min(max_length, positions, self.tokenizer.model_max_length)
        )

        self.projection = nn.Linear(config.hidden_size, out_features)
        weight = self.projection.weight
        # A checkpoint saved in half precision would otherwise be trained in it.
        self.encoder = AutoModel.from_pretrained(name, dtype=weight.dtype, **hub_options)
        self.encoder.requires_grad_(not freeze)
        # The pooler gets no gradient, and DistributedDataParallel would wait for one.
        if getattr(self.encoder, "pooler", None) is not None:
            self.encoder.pooler.requires_grad_(False)
        # An adapter's weights are added later, and so are not among these.
        self._pretrained = tuple(self.encoder.parameters())
        self.train()  # transformers loads a model in evaluation mode.

    @property
    def max_learning_rate(self) -> float | None:
        """The rate to which ``Trainer`` lowers its default while pretrained weights train."""
        return 2e-5 if any(weight.requires_grad for weight in self._pretrained) else None

    def train(self, mode: bool = True) -> "BertFeatures":
        """Set the mode, but keep a frozen encoder in evaluation mode."""
        super().train(mode)
        if not any(parameter.requires_grad for parameter in self.encoder.parameters()):
            self.encoder.eval()
        return self

    def forward(self, tokens: Mapping[str, Tensor]) -> Tensor:
        """Return the features of a batch of texts.

        Args:
            tokens: What ``collate`` or the tokenizer gives, padded on either side.

        Returns:
            Features [N, out_features].
        """
        if not isinstance(tokens, Mapping) or "input_ids" not in tokens:
            raise TypeError(
                f"tokens must be a tokenizer's output, with 'input_ids', got a "
                f"{type(tokens).__name__}. Give the DataLoader collate_fn=backbone.collate"
            )
        return self.projection(self.encoder(**_padded_on_the_right(tokens))[0][:, 0]).relu()


def _padded_on_the_right(tokens: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
    """Rolls each row so that its class token comes first, at the position it was trained at."""
    mask = tokens.get("attention_mask")
    if mask is None or mask.ndim != 2:
        return tokens
    length = mask.shape[1]
    order = (torch.arange(length, device=mask.device) + mask.int().argmax(1, True)) % length
    return {
        name: value.gather(1, order) if getattr(value, "shape", None) == mask.shape else value
        for name, value in tokens.items()
    }


def _not_an_encoder(name: object, fault: str) -> ValueError:
    return ValueError(f"name must be that of an encoder like BERT, got {name!r}, which {fault}")
