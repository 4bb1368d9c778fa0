"""Training loops. Private: their public names are in ``fastcal`` itself."""

from fastcal.training._natural_posterior import fit_natural_posterior
from fastcal.training._tabular import TabularClassifier
from fastcal.training._tabular_network import TABULAR_KIND, unpack_tabular
from fastcal.training._trainer import Trainer
