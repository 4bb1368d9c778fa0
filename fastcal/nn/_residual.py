"""The backbone for tables."""

from torch import Tensor, nn

from fastcal._core import check_integer, check_number


class ResidualFeatures(nn.Module):
    """dropout(ReLU(Wx + b) + Px), the features of :class:`fastcal.TabularClassifier`."""

    def __init__(self, in_features: int, out_features: int, *, dropout: float = 0.5) -> None:
        super().__init__()
        check_integer("in_features", in_features, 1)
        check_integer("out_features", out_features, 1)
        self.linear = nn.Linear(in_features, out_features)
        self.projection = nn.Linear(in_features, out_features, bias=False)
        self.dropout = nn.Dropout(check_number("dropout", dropout, 0, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.linear(x).relu() + self.projection(x))
