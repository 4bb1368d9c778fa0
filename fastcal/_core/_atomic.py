"""Replaces a file at once or not at all."""

import contextlib
import errno
import glob
import os
import secrets
import stat
import zlib
from collections.abc import Callable
from pathlib import Path

_NAME_LIMIT = 40  # So many characters leave room for the rest in a file name of 255 bytes.


def _temporary_stem(target: Path) -> str:
    name = target.name
    if len(name) > _NAME_LIMIT:  # The checksum tells apart names that begin alike.
        name = f"{name[:_NAME_LIMIT]}~{zlib.crc32(os.fsencode(name)):08x}"
    return f".{name}"


def temporary_path(target: Path) -> Path:
    return target.with_name(f"{_temporary_stem(target)}.{secrets.token_hex(4)}.tmp")


def remove_temporary_files(target: Path) -> None:
    """Removes the temporary files of processes that were killed while they wrote ``target``."""
    pattern = f"{glob.escape(_temporary_stem(target))}.{'[0-9a-f]' * 8}.tmp"
    for temporary in target.parent.glob(pattern):
        temporary.unlink()


def replaceable(path: str | os.PathLike[str]) -> os.stat_result | None:
    """The status of the regular file at ``path``, or None if nothing is there.

    Renaming over a device, a pipe or a socket would destroy it, so those raise ``OSError``.
    """
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not stat.S_ISREG(status.st_mode):
        code = errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EINVAL
        raise OSError(code, "Not a regular file", os.fspath(path))
    return status


def _copy_access(file: Path, wanted: os.stat_result) -> None:
    """Gives the file another's owner, group and mode, as far as this process may."""
    found, mode = file.stat(), wanted.st_mode
    if found.st_uid != wanted.st_uid:
        with contextlib.suppress(OSError):
            os.chown(file, wanted.st_uid, -1)
    if found.st_gid != wanted.st_gid:
        try:
            os.chown(file, -1, wanted.st_gid)
        except OSError:  # The new group must get no right that everyone else lacks.
            mode &= ~stat.S_IRWXG | (mode << 3)
    if file.stat().st_mode != mode:  # Some file systems refuse any chmod.
        file.chmod(mode)


def replace_file(path: str | os.PathLike[str], write: Callable[[Path], object]) -> None:
    """Has ``write`` fill a temporary file, which then replaces the one at ``path``.

    Links are followed, and the owner, group and mode stay.
    """
    old, target = replaceable(path), Path(path).resolve()
    temporary = temporary_path(target)
    try:
        temporary.touch(0o600 if old else 0o666, exist_ok=False)  # The old file may be private.
        try:
            wanted = old or temporary.stat()
            write(temporary)
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            _copy_access(temporary, wanted)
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
