"""Saved files come back whole, and bad ones are refused for what they are."""

import collections
import math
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
