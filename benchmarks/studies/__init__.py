"""The studies of docs/results.md. Run them with ``python benchmarks/studies --help``."""

import sys
from pathlib import Path

# The examples' readers of CIFAR and SST serve here too.
sys.path.append(str(Path(__file__).parents[2] / "examples"))
