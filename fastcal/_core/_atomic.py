"""Replaces a file at once or not at all."""

import glob
import os
import secrets
import zlib
from collections.abc import Callable
from pathlib import Path

_NAME_LIMIT = 40  # characters, which leaves room for the rest in a file name of 255 bytes


def _temporary_stem(target: Path) -> str:
    name = target.name
    if len(name) > _NAME_LIMIT:  # the checksum tells apart names that begin alike
        name = f"{name[:_NAME_LIMIT]}~{zlib.crc32(os.fsencode(name)):08x}"
    return f".{name}"


def temporary_path(target: Path) -> Path:
    return target.with_name(f"{_temporary_stem(target)}.{secrets.token_hex(4)}.tmp")


def remove_temporary_files(target: Path) -> None:
    """A process that is killed while it writes leaves one, as large as the file."""
    pattern = f"{glob.escape(_temporary_stem(target))}.{'[0-9a-f]' * 8}.tmp"
    for temporary in target.parent.glob(pattern):
        temporary.unlink()


def replace_file(path: str | os.PathLike[str], write: Callable[[Path], object]) -> None:
    """``write`` fills a temporary file. Links are followed, and the file keeps its mode."""
    target = Path(path).resolve()
    temporary = temporary_path(target)
    try:
        is_new = not target.is_file()
        temporary.touch(0o666 if is_new else 0o600, exist_ok=False)  # the old file may be private
        try:
            mode = (temporary if is_new else target).stat().st_mode
            write(temporary)
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            if temporary.stat().st_mode != mode:  # some file systems refuse any chmod
                temporary.chmod(mode)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        if error.errno is None:
            raise
        # The error would name the temporary file.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    replace_file(path, lambda temporary: temporary.write_bytes(content))
