"""The backbone for tables."""

from torch import Tensor, nn

from fastcal._core import check_integer, check_number


class ResidualFeatures(nn.Module):
    """The backbone of :class:`fastcal.TabularClassifier`: dropout(ReLU(Wx + b) + Px).

    Args:
        in_features: The number of columns.
        out_features: The width of the features.
        dropout: The share of features that is dropped in training.

    Example:
        >>> fastcal.nn.ResidualFeatures(4, 16)(torch.zeros(8, 4)).shape
        torch.Size([8, 16])
    """

    def __init__(self, in_features: int, out_features: int, *, dropout: float = 0.5) -> None:
        super().__init__()
        check_integer("in_features", in_features, 1)
        check_integer("out_features", out_features, 1)
        self.linear = nn.Linear(in_features, out_features)
        self.projection = nn.Linear(in_features, out_features, bias=False)
        self.dropout = nn.Dropout(check_number("dropout", dropout, 0, 1))

    def forward(self, x: Tensor) -> Tensor:
        """Return dropout(relu(linear(x)) + projection(x)).

        Args:
            x: Rows [..., in_features].

        Returns:
            Features [..., out_features].
        """
        return self.dropout(self.linear(x).relu() + self.projection(x))
