"""What every package needs: checks, scores and labels, progress bars and saved files."""

from fastcal._core._arrays import (
    Array,
    Classes,
    Data,
    Seed,
    as_float_tensor,
    as_floats,
    as_numbers,
    as_tensor,
    check_devices,
    check_finite_rows,
    check_row_order,
    distinct,
    generator,
    in_kind,
    one_per_row,
    read_names,
    scaled_to_one,
    sorted_values,
    to_host,
)
from fastcal._core._atomic import (
    remove_temporary_files,
    replace_file,
    replaceable,
    temporary_path,
    write_bytes,
)
from fastcal._core._caller import plain_torch, warn_caller
from fastcal._core._checks import (
    IGNORE_INDEX,
    check_choice,
    check_class_axis,
    check_class_count,
    check_confidence,
    check_flag,
    check_floats,
    check_integer,
    check_number,
    check_same_device,
    check_tensor,
    class_axis,
    computable,
)
from fastcal._core._feature_table import Column, Features, raw_columns, read_column, read_features
from fastcal._core._last_layer import LastLayer
from fastcal._core._migrations import UNKNOWN, accumulator_state, register_pickled_modules
from fastcal._core._multilabel import Multilabel, check_entries, read_class_scores, read_multilabel
from fastcal._core._predictions import (
    BINNED_LEVELS,
    Pairs,
    Predictions,
    bounded,
    row_slices,
    two_columns,
)
from fastcal._core._progress import LateProgress, progress_bar
from fastcal._core._reading import (
    MOST_COUNTED,
    are_class_weights,
    check_has_rows,
    class_names,
    display_names,
    read_scores,
    read_weights,
    with_labels,
)
from fastcal._core._storage import load_content, save_content
from fastcal._core._version import __version__
from fastcal._text import counted, listing, shortened, visible
