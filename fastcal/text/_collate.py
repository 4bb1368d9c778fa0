"""Turns rows of text into the batches that ``Trainer`` takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Tokens = dict[str, Tensor]


@dataclass(frozen=True)
class Collate:
    """Tokenises rows. It is apart from the backbone, so a loader's workers get no weights."""

    tokenizer: Any
    max_length: int

    def __call__(self, rows: Sequence[Any]) -> Tokens | tuple[Tokens, Tensor]:
        if isinstance(rows, str):
            raise TypeError("rows must be a list of texts or of (text, label) pairs, got one str")
        rows = list(rows)
        if not rows:
            raise ValueError("rows must hold at least one text, got none")
        if all(isinstance(row, str) for row in rows):
            return self._tokens(rows)
        for number, row in enumerate(rows):
            is_pair = isinstance(row, list | tuple) and len(row) == 2 and isinstance(row[0], str)
            # Among texts, the culprit is the one that is not: often a missing value.
            if not (isinstance(row, str) if isinstance(rows[0], str) else is_pair):
                raise TypeError(
                    "rows must be all texts or all (text, label) pairs, "
                    f"got {row!r:.80} in row {number} of a batch"
                )
        texts, labels = zip(*rows, strict=True)
        try:
            targets = torch.tensor(labels)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"labels must be class indices, got {labels!r:.80}") from error
        return self._tokens(texts), targets

    def _tokens(self, texts: Sequence[str]) -> Tokens:
        return dict(
            self.tokenizer(
                list(texts),
                padding=True,
                padding_side="right",  # [CLS] must come first in every row.
                truncation=True,
                max_length=self.max_length,
                return_tensors="pt",
            )
        )
