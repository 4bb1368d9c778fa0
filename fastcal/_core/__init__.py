"""What every package needs: checks, scores and labels, progress bars and saved files."""

from fastcal._core._arrays import (
    Array,
    Data,
    Seed,
    as_floats,
    as_numbers,
    check_devices,
    check_finite_rows,
    distinct,
    generator,
    in_kind,
    one_per_row,
    read_names,
    read_weights,
    scaled_to_one,
)
from fastcal._core._atomic import remove_temporary_files, temporary_path, write_bytes
from fastcal._core._checks import (
    IGNORE_INDEX,
    are_alike_on_cpu,
    check_choice,
    check_class_axis,
    check_confidence,
    check_flag,
    check_floats,
    check_integer,
    check_number,
    check_same_device,
    check_tensor,
    computable,
)
from fastcal._core._migrations import register_pickled_modules
from fastcal._core._progress import LateProgress, progress_bar
from fastcal._core._storage import load_content, save_content
from fastcal._core._text import counted, shortened, visible
from fastcal._core._version import __version__
