"""A GPU for machines without one, and a count of the values that leave it.

A tensor is "on the GPU" if its storage is marked. It then reports ``cuda:0``, is refused beside a
CPU tensor as CUDA would refuse it, and reaches the kernels by the same path as a real one.
"""

import contextlib
import ctypes
import types
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from fastcal.ops import _extension

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
_ANSWERS = {"device": GPU, "is_cpu": False, "is_cuda": True}
_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__format__"}
_NO_CPU_SCALARS = {"cat", "stack", "searchsorted", "bucketize", "gather", "scatter", "scatter_"}
_NO_INTEGERS = {"matmul", "__matmul__", "mm", "bmm", "mv", "dot", "einsum", "tensordot"}
_ANY_DEVICES = {"expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type"}
_CPU_ONLY_KERNELS = {"quadrant_sums", "transport"}


def _leaves(values, kind):
    found = []
    for value in values:
        if isinstance(value, kind):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += _leaves(value, kind)
    return found


def _tensors(*values):
    return _leaves(values, Tensor)


class Traffic(TorchFunctionMode):
    """Counts the values that go from a real GPU to the host, in ``left``."""

    left = 0

    def is_on_gpu(self, tensor):
        return tensor.is_cuda

    def attribute(self, getter, tensor):
        return getter(tensor)

    def call(self, name, function, args, options):
        return function(*args, **options)

    def __torch_function__(self, function, _, args=(), options=None):
        name, options = function.__name__, options or {}
        if name == "__get__":
            return self.attribute(function, args[0])
        sources = [x for x in _tensors(*args, *options.values()) if self.is_on_gpu(x)]
        result = self.call(name, function, args, options)
        if sources and (name in _READS or name == "numpy"):
            self.left += args[0].numel()
        elif sources and name in ("copy_", "__setitem__") and not self.is_on_gpu(args[0]):
            self.left += sources[-1].numel()
        elif sources and not name.startswith("new_"):
            self.left += sum(x.numel() for x in _tensors(result) if not self.is_on_gpu(x))
        return result


class SimulatedGpu(Traffic):
    def __init__(self):
        super().__init__()
        self.blocking_copies = 0  # either way, such a copy waits for the GPU
        self.values_sent = 0  # to the GPU
        self.addresses = {}  # whether each that was asked for is on the GPU

    def is_on_gpu(self, tensor):
        return getattr(tensor.untyped_storage(), "is_on_gpu", False)

    def attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", None)
        return _ANSWERS[name] if name in _ANSWERS and self.is_on_gpu(tensor) else getter(tensor)

    def _placed(self, result, on_gpu, inputs):
        """The result on a device, copied if it shares memory with what is on the other."""
        if not isinstance(result, Tensor):
            for tensor in _tensors(result) if on_gpu else ():
                tensor.untyped_storage().is_on_gpu = True
            return result
        storage = result.untyped_storage()
        is_shared = not storage.resizable() or any(x.untyped_storage() is storage for x in inputs)
        result = result.clone() if is_shared and self.is_on_gpu(result) != on_gpu else result
        result.untyped_storage().is_on_gpu = on_gpu
        return result

    def _check_devices(self, name, args, inputs):
        on_cpu = [x for x in inputs if not self.is_on_gpu(x)]
        if name in ("__getitem__", "__setitem__", "index_put_"):
            indices = [x for x in _tensors(args[1]) if x.ndim]
            is_mixed = not self.is_on_gpu(args[0]) and any(map(self.is_on_gpu, indices))
            values = [x for x in _tensors(args[2:]) if x.ndim and indices]
            is_mixed |= any(self.is_on_gpu(x) != self.is_on_gpu(args[0]) for x in values)
        else:
            is_written = name.endswith("_") and (name.startswith("__i") or name[0] != "_")
            is_mixed = any(
                x.ndim or name in _NO_CPU_SCALARS or (is_written and x is args[0]) for x in on_cpu
            )
        if is_mixed:
            raise RuntimeError(f"{name} expected all tensors on one device, got cuda:0 and cpu")
        if name in _NO_INTEGERS and not inputs[0].is_floating_point():
            raise RuntimeError(f"{name} is not implemented for integers on CUDA")

    def _move(self, name, args, options):
        tensor, on_gpu = args[0], self.is_on_gpu(args[0])
        rest, options = [], dict(options)
        wanted = {"cpu": False, "cuda": True}.get(name, on_gpu)
        for value in (*args[1:], *filter(None, [options.pop("device", None)])):
            if isinstance(value, Tensor):
                wanted, rest = self.is_on_gpu(value), [value.dtype]
            elif isinstance(value, (str, torch.device)):
                wanted = torch.device(value).type == "cuda"
            else:
                rest.append(value)
        if on_gpu and not wanted and options.get("non_blocking"):
            raise RuntimeError("the host could read this copy before the GPU has written it")
        self.values_sent += tensor.numel() * (wanted and not on_gpu)
        self.blocking_copies += on_gpu != wanted and not options.get("non_blocking")
        return self._placed(tensor.to(CPU, *rest, **options), wanted, [tensor])

    def call(self, name, function, args, options):
        inputs = _tensors(*args, *options.values())
        on_gpu = any(map(self.is_on_gpu, inputs))
        if name in ("__set__", "_parse_to", "device", *_ANY_DEVICES):
            return function(*args, **options)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._move(name, args, options)
        if name == "data_ptr":
            self.addresses[function(*args)] = on_gpu
        if on_gpu and name in ("numpy", "__array__"):
            if not options.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            return function(*args, **options).copy()
        if on_gpu and name not in ("copy_", "new_tensor"):
            self._check_devices(name, args, inputs)
        if options.get("device") is not None:
            on_gpu = torch.device(options["device"]).type == "cuda"
            options = options | {"device": CPU}
        elif name in ("copy_", "__getitem__", "new_tensor"):
            on_gpu = self.is_on_gpu(args[0])
        result = function(*args, **options)
        return self._placed(result, on_gpu, inputs) if on_gpu or "device" in options else result

    def kernels(self, module, on_gpu):
        """The CPU's kernels, which refuse an address on the other device."""

        def checked(name):
            def kernel(context, *args):
                for value in _leaves(args, int):
                    if value and self.addresses.get(value, on_gpu) != on_gpu:
                        raise RuntimeError(f"{name} was given memory of another device")
                self.addresses.clear()
                return getattr(module, name)(context, *args)

            return kernel

        names = {name for name in dir(module) if name[0] != "_"}
        names -= _CPU_ONLY_KERNELS if on_gpu else set()
        return types.SimpleNamespace(**{name: checked(name) for name in names}, uniform=_uniform)


def _uniform(_, state, increment, count, address):
    """The one kernel that the CPU lacks."""
    bits = np.random.PCG64()
    words = {"state": state[0] << 64 | state[1], "inc": increment[0] << 64 | increment[1]}
    bits.state = bits.state | {"state": words}
    values = np.frombuffer((ctypes.c_double * count).from_address(address))
    np.random.Generator(bits).random(out=values)


@contextlib.contextmanager
def simulated_gpu():
    """Within it, the device "cuda" works. It gives the mode, whose ``left`` counts the traffic."""
    mode, native = SimulatedGpu(), _extension.kernels["cpu"]
    kernels = {"cpu": mode.kernels(native, False), "cuda": mode.kernels(native, True)}
    stream = types.SimpleNamespace(cuda_stream=0)
    with (
        mock.patch.dict(_extension.kernels, kernels),
        mock.patch("torch.cuda.current_stream", return_value=stream),
        mode,
    ):
        yield mode
