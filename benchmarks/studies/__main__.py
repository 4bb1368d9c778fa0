"""Runs as ``python benchmarks/studies``."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # the package's parent, not the package
    from studies.command import main

    sys.exit(main())
