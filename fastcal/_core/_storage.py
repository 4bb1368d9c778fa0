"""Saved files: safetensors, with everything but the tensors as JSON. Loading runs no code."""

import collections
import hashlib
import json
import os
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fastcal._core._atomic import replace_file
from fastcal._core._migrations import from_format_1

FORMAT_VERSION = 2
_MAPPINGS = {"counter": collections.Counter, "dict": dict}


def _encode(value: Any, tensors: dict[str, Tensor]) -> Any:
    """Encodes a value as JSON, in which anything but a scalar becomes [tag, content]."""
    if isinstance(value, (np.ndarray, np.generic)):
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            items = _encode(
                torch.tensor(array.astype(array.dtype.newbyteorder("="), order="C")), tensors
            )
        else:
            flat = array.astype(np.int64) if array.dtype.kind in "mM" else array
            items = _encode(flat.ravel().tolist(), tensors)
        return ["array" if value is array else "scalar", [array.dtype.str, array.shape, items]]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if isinstance(value, Tensor) and value.is_sparse:
        # Repeated indices stay apart, since adding them up now would round later sums otherwise.
        parts = [value._indices(), value._values(), list(value.shape), value.is_coalesced()]
        return ["sparse", _encode(parts, tensors)]
    if isinstance(value, Tensor) and value.layout == torch.strided and not value.is_quantized:
        name = str(len(tensors))  # The tensor is copied, since safetensors refuses shared memory.
        tensors[name] = value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        return ["tensor", name]
    if isinstance(value, dict):
        tag = "counter" if isinstance(value, collections.Counter) else "dict"
        return [tag, [[_encode(part, tensors) for part in item] for item in value.items()]]
    if isinstance(value, (list, tuple)):
        tag = "list" if isinstance(value, list) else "tuple"
        return [tag, [_encode(item, tensors) for item in value]]
    raise TypeError(f"only plain tensors, arrays, numbers and text can be saved, got {value!r}")


def _decode(node: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(node, list):
        return node
    tag, content = node
    if tag == "tensor":
        return tensors[content]
    if tag == "sparse":
        *parts, is_coalesced = _decode(content, tensors)
        return torch.sparse_coo_tensor(*parts, is_coalesced=is_coalesced, check_invariants=True)
    if tag in ("array", "scalar"):
        dtype, shape, items = np.dtype(content[0]), content[1], _decode(content[2], tensors)
        items = items.numpy() if isinstance(items, Tensor) else items
        return np.array(items, dtype).reshape(shape)[() if tag == "scalar" else ...]
    if tag in _MAPPINGS:
        return _MAPPINGS[tag]({_decode(k, tensors): _decode(v, tensors) for k, v in content})
    return {"list": list, "tuple": tuple}[tag](_decode(item, tensors) for item in content)


def _checksum(tree: str, tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256(tree.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def save_content(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Replaces the file at once or not at all. ``content`` nests dicts, lists and tuples."""
    tensors: dict[str, Tensor] = {}
    tree = json.dumps(_encode(content, tensors))
    metadata = {"fastcal_format": str(FORMAT_VERSION), "kind": kind, "tree": tree}
    metadata["sha256"] = _checksum(kind + tree, tensors)
    replace_file(path, lambda temporary: save_file(tensors, temporary, metadata))


def load_content(path: str | os.PathLike[str], *kinds: str) -> tuple[str, Any]:
    """The file's kind, which must be one of ``kinds``, and its content in today's format."""
    with open(path, "rb") as raw:
        has_header = raw.read(9)[8:] == b"{"
    try:
        with safe_open(os.fspath(path), "pt") as file:
            metadata = file.metadata() or {}
            version = metadata.get("fastcal_format")
            if version is None:
                raise ValueError(f"{path} was not saved by fastcal")
            if version.isdigit() and int(version) > FORMAT_VERSION:
                raise ValueError(
                    f"{path} is from a newer fastcal: it has format {version}, and this one reads "
                    f"up to {FORMAT_VERSION}"
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        verdict = (
            f"is damaged ({error})" if has_header else "is damaged or was not saved by fastcal"
        )
        raise ValueError(f"{path} {verdict}") from None
    kind, tree = metadata.get("kind", ""), metadata.get("tree", "")
    if not version.isdigit() or metadata.get("sha256") != _checksum(kind + tree, tensors):
        raise ValueError(f"{path} is damaged: its checksum does not match")
    if kind not in kinds:
        raise ValueError(f"{path} holds a {kind}, expected a {' or '.join(kinds)}")
    content = _decode(json.loads(tree), tensors)
    return kind, from_format_1(kind, content) if int(version) == 1 else content
