"""Saved files come back whole, and bad ones are refused for what they are."""

import collections
import math
import os
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fastcal._core import _storage
from fastcal._core._atomic import write_bytes


def test_round_trip(tmp_path):
    weight = torch.randn(3, 4)
    tensors = [weight, weight, weight.T, weight.bfloat16(), torch.tensor(7), torch.ones(0, 2)]
    plain = {1: (None, math.inf, 2**70), "list": ["tensor", "0"], "n": collections.Counter([3, 3])}
    arrays = [np.arange(4.0)[::-1], np.array(["a", "é"]), np.array(["a", 1], object), np.int8(3)]
    arrays += [np.array(["2020-01-01"], "M8[ns]"), np.array([True]), np.ones(2, np.uint64)]
    _storage.save_content(tmp_path / "file", "thing", [tensors, plain, arrays])
    kind, loaded = _storage.load_content(tmp_path / "file", "thing")
    torch.testing.assert_close(loaded[0], tensors, rtol=0, atol=0)
    assert (kind, repr(loaded[1]), repr(loaded[2])) == ("thing", repr(plain), repr(arrays))


def test_sparse_tensors_keep_their_repeated_indices(tmp_path):
    repeated = torch.sparse_coo_tensor(
        [[2, 0, 2]], torch.randn(3, 4), (5, 4), check_invariants=True
    )
    tensors = [repeated, repeated.coalesce(), torch.zeros(2, 2).to_sparse()]
    _storage.save_content(tmp_path / "file", "thing", tensors)
    for loaded, tensor in zip(
        _storage.load_content(tmp_path / "file", "thing")[1], tensors, strict=True
    ):
        assert (loaded._nnz(), loaded.is_coalesced()) == (tensor._nnz(), tensor.is_coalesced())
        assert torch.equal(loaded.to_dense(), tensor.to_dense())


def test_a_failed_save_keeps_the_old_file(tmp_path):
    _storage.save_content(tmp_path / "file", "thing", 1)
    with pytest.raises(TypeError, match="can be saved"):
        _storage.save_content(tmp_path / "file", "thing", print)
    with mock.patch("os.fsync", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        _storage.save_content(tmp_path / "file", "thing", 2)
    assert _storage.load_content(tmp_path / "file", "thing")[1] == 1
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


@pytest.mark.parametrize(
    "write",
    [lambda path: _storage.save_content(path, "thing", 1), lambda path: write_bytes(path, b"text")],
    ids=["tensors", "bytes"],
)
def test_a_file_keeps_its_mode_and_its_links(tmp_path, write):
    usual, path, link = (tmp_path / name for name in ("usual", "file", "link"))
    usual.touch()
    write(path)
    assert path.stat().st_mode == usual.stat().st_mode
    path.write_bytes(b"")
    path.chmod(0o440)
    link.symlink_to(path)
    write(link)
    assert link.is_symlink()
    assert path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o440


@pytest.fixture
def others_file(tmp_path):
    path = tmp_path / "file"
    path.touch()
    path.chmod(0o664)
    try:
        os.chown(path, 1234, 5678)
    except (AttributeError, OSError):
        pytest.skip("this user cannot give a file away")
    return path


def access(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode & 0o777


def test_a_file_keeps_its_owner_and_group(others_file):
    _storage.save_content(others_file, "thing", 1)
    assert access(others_file) == (1234, 5678, 0o664)


def test_a_group_that_cannot_be_kept_passes_no_rights_to_another(others_file):
    with mock.patch("os.chown", side_effect=PermissionError):
        write_bytes(others_file, b"text")
    assert others_file.read_bytes() == b"text"
    assert access(others_file) == (os.geteuid(), os.getegid(), 0o644)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_only_a_regular_file_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    for name in ("pipe", "link", "folder"):
        with pytest.raises(OSError, match=f"Not a regular file.*{name}"):
            write_bytes(tmp_path / name, b"text")
    assert (tmp_path / "link").is_fifo()
    assert len(list(tmp_path.iterdir())) == 3


def test_bad_files(tmp_path):
    path = tmp_path / "file"
    save_file({"weight": torch.ones(2)}, path)
    foreign = path.read_bytes()
    _storage.save_content(path, "thing", {"weight": torch.ones(8)})
    good = path.read_bytes()
    for message, content in [
        ("holds a thing, expected a checkpoint", good),
        ("was not saved by fastcal", foreign),
        ("was not saved by fastcal", pickle.dumps([1])),
        ("damaged", b""),
        ("is damaged", good[:-3]),
        ("is damaged", good[:-1] + b"x"),
        ("is damaged", good.replace(b"weight", b"height")),
        ("newer fastcal", good.replace(b'format":"2"', b'format":"9"')),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            _storage.load_content(path, "checkpoint")
