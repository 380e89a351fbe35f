"""A stand-in for a CUDA device, which computes on the CPU but refuses what CUDA would.

Memory is marked as being on it. Mixing that with the host's, or handing it to NumPy or a CPU kernel, raises. A graph
is a recording of operations and their memory, so, as on a GPU, a replay runs no Python and sees no number that Python
has since changed. Whatever makes the host wait for the device is counted, and is refused in a capture.

It says nothing of speed, memory, or whether CUDA's own kernels repeat.
"""

import inspect
import re
import sys
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cache
from types import SimpleNamespace
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from reverie.engine.backend.cuda import fusion

GPU = torch.device("cuda", 0)
_PROPERTIES = {"device": GPU, "is_cpu": False, "is_cuda": True}
_TAKE_HOST_INDICES = {"__getitem__", "__setitem__", "index_put_", "index_put"}
_PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "dot", "addmm", "addmm_", "baddbmm", "baddbmm_"}
_CHECK_ON_THE_HOST = {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "linalg_eig", "_linalg_eigvals"}
_CHECK_ON_THE_HOST |= {"linalg_lstsq", "linalg_pinv", "cholesky", "cholesky_solve", "cholesky_inverse", "histc"}
_FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "_unsafe_view", "lift_fresh"}
_FREE |= {"scalar_tensor", "_local_scalar_dense", "resize_"}


@dataclass
class Ledger:
    """The names of the operations, once for each launch and each wait."""

    launches: list[str] = field(default_factory=list)
    waits: list[str] = field(default_factory=list)


class _Thread(threading.local):
    graph = None
    ledger = None
    is_there = False
    """Whether the torch function under way is the device's."""


_thread = _Thread()
_capturing = set()


def _wait(what):
    if _thread.graph:
        raise RuntimeError(f"{what} waits for the device, which is not permitted when a stream is capturing")
    if _thread.ledger:
        _thread.ledger.waits.append(what)


def _tensors(value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for item in value for tensor in _tensors(item)] if isinstance(value, list | tuple) else []


def _marked(tensor):
    return tensor.layout is torch.strided and hasattr(tensor.untyped_storage(), "on_gpu")


def _mark(result):
    for tensor in _tensors(result):
        tensor.untyped_storage().on_gpu = True
    return result


class _Device(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if name == "__get__":
            if not _marked(args[0]):
                return func(*args)
            return _PROPERTIES[func.__self__.__name__] if func.__self__.__name__ in _PROPERTIES else _mark(func(*args))
        given = _tensors([args, [*kwargs.values()]])
        there = any(map(_marked, given))
        if name in ("to", "cpu", "cuda"):
            return _moved(name, *args, **kwargs)
        if name in ("view_as", "expand_as", "reshape_as"):
            return func(*args, **kwargs)
        if name == "copy_":
            if _marked(args[0]) != _marked(args[1]):
                _wait("A copy between the host and the device")
            return _call(there, func, args, kwargs)
        if kwargs.get("device") is not None:
            return _made(func, args, kwargs)
        if there:
            _check(name, args, given)
            func = _one_hot if name == "one_hot" else func
        result = _call(there, func, args, kwargs)
        return _mark(result) if there else result


def _one_hot(classes, num_classes=-1):
    """The CPU's reads the classes back to check them, which CUDA's leaves to its kernel."""
    count = int(classes.max()) + 1 if num_classes < 0 else num_classes
    return classes.new_zeros(*classes.shape, count).scatter_(-1, classes[..., None], 1)


def _call(there, func, args, kwargs):
    before, _thread.is_there = _thread.is_there, there
    try:
        return func(*args, **kwargs)
    finally:
        _thread.is_there = before


def _check(name, args, given):
    if name in ("numpy", "__array__"):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")
    if name == "data_ptr":
        raise RuntimeError("The host cannot read the device's memory through a pointer")
    if name in _PRODUCTS and not given[0].is_floating_point() and not given[0].is_complex():
        raise RuntimeError(f"{name} is not implemented on CUDA for {given[0].dtype}")
    if _sums_with_atomics(name, *given):
        raise RuntimeError(f"{name} sums with atomics on CUDA, so a seed would not repeat")
    if name == "tolist":
        _wait(name)
    if name == "new_tensor":
        _wait("A copy from the host")
    if name in _TAKE_HOST_INDICES and _marked(args[0]):
        _check_indexing(name, *args[:3])
    elif any(tensor.dim() and not _marked(tensor) for tensor in given):
        raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")


def _sums_with_atomics(name, *tensors):
    """Whether it adds several fractions into one place."""
    if name.rstrip("_") not in ("index_add", "scatter_add", "bincount") or len(tensors) < 2:
        return False
    index, values = tensors[-2:]
    with _disable_current_modes():
        is_shared = (index.sort().values.diff() == 0).any()
        return bool(values.is_floating_point() and is_shared and values.frac().any())


def _check_indexing(name, tensor, index, value=None):
    parts = index if isinstance(index, tuple) else (index,)
    arrays = [part for part in parts if isinstance(part, list) or getattr(part, "ndim", 0)]
    if any(not (isinstance(array, torch.Tensor) and _marked(array)) for array in arrays):
        _wait("Indexing by the host's indices")
    if name != "__setitem__" or (isinstance(value, torch.Tensor) and _marked(value)):
        return
    if arrays and getattr(value, "ndim", 0):
        raise RuntimeError(f"{name}: expected all tensors to be on the same device, but found cuda:0 and cpu")
    # A number fills a slice or a mask from within the kernel. Anywhere else it is copied from the host.
    fills = _is_one_mask(arrays) if arrays else tensor[index].dim() > 0
    if not fills or getattr(value, "ndim", 0):
        _wait("Assigning a number by index")


def _is_one_mask(indices):
    return len(indices) == 1 and getattr(indices[0], "dtype", None) is torch.bool


def _made(func, args, kwargs):
    there = torch.device(kwargs["device"]).type == "cuda"
    kwargs["device"] = "cpu" if there else kwargs["device"]
    if func.__name__ in ("tensor", "as_tensor", "asarray"):
        if there != (isinstance(args[0], torch.Tensor) and _marked(args[0])):
            _wait("A copy between the host and the device")
        result = _call(there, lambda: func(*args, **kwargs).clone(), (), {})
    else:
        result = _call(there, func, args, kwargs)
    return _mark(result) if there else result


def _moved(name, tensor, *args, copy=False, **kwargs):
    there, dtype = name == "cuda" or (_marked(tensor) and name == "to"), tensor.dtype
    for value in (*args, *kwargs.values()):
        if isinstance(value, torch.Tensor):
            there, dtype = _marked(value), value.dtype
        elif isinstance(value, torch.dtype):
            dtype = value
        elif isinstance(value, str | torch.device):
            if torch.device(value).type == "meta":
                return tensor.to(*args, **kwargs)
            there = torch.device(value).type == "cuda"
    if there != _marked(tensor):
        _wait("A copy between the host and the device")
    options = {"copy": copy or there != _marked(tensor), "memory_format": kwargs.get("memory_format")}
    moved = _call(there, tensor.to, (dtype,), {key: value for key, value in options.items() if value})
    return _mark(moved) if there else moved


class _Operations(TorchDispatchMode):
    """Sees each of the device's operations, as torch has broken its functions down."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if not _thread.is_there:
            return func(*args, **kwargs)
        if _waits(func, args, kwargs):
            _wait(str(func))
        result = func(*args, **kwargs)
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            _launched(func, args, kwargs, result, [func.overloadpacket.__name__] * _launches(func, args, result))
        return result


def _waits(func, args, kwargs):
    name = func.overloadpacket.__name__
    if name in ("index", "index_put", "index_put_", "_index_put_impl_"):
        indices = [index for index in args[1] if index is not None]
        is_fill = name != "index" and _is_one_mask(indices) and not _marked(args[2])
        return any(index.dtype is torch.bool for index in indices) and not is_fill
    if name == "linalg_cholesky_ex":
        return kwargs.get("check_errors", False)
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return name in _CHECK_ON_THE_HOST or not tags.isdisjoint(func.tags)


def _launches(func, args, result):
    """As torch's CUDA source has them. A library that splits a product or a sum between launches is not seen."""
    name = func.overloadpacket.__name__
    if name in _FREE:
        return 0
    if name == "addmm":  # cuBLASLt adds a bias. Anything else is copied into the result first.
        return 1 if args[0].dim() == 1 and min(args[2].shape) > 1 else 2
    if name == "convolution":
        return 1 + (args[2] is not None)
    if name == "convolution_backward":
        return sum(args[-1])
    if name == "_foreach_copy_":
        is_alike = all(a.shape == b.shape and a.is_contiguous() and b.is_contiguous() for a, b in zip(*args[:2]))  # noqa: B905
        return 1 if is_alike else len(args[0])
    if name.startswith("_foreach_"):
        return len(args[0])
    copies_first = ("baddbmm", "scatter", "scatter_add", "index_put", "index_add", "masked_fill")
    return 2 if name in (*copies_first, "max_pool2d_with_indices_backward") else 1


def _launched(func, args, kwargs, result, names):
    if _thread.graph:
        _thread.graph.operations.append((func, *tree_map_only(torch.Tensor, torch.detach, (args, kwargs, result))))
        _thread.graph.launches += names
    elif _thread.ledger:
        _thread.ledger.launches += names


class Graph:
    def __init__(self):
        self.operations, self.launches = [], []

    @contextmanager
    def capture(self, stream, capture_error_mode):
        assert capture_error_mode == "thread_local", "Other threads' work would break the capture"
        _synchronize()  # As `torch.cuda.graph` does.
        _thread.graph = self
        _capturing.add(self)
        try:
            with nullcontext() if _thread.ledger else _Operations():
                yield
        finally:
            _thread.graph = None
            _capturing.discard(self)

    def replay(self):
        with torch._C.DisableTorchFunction():
            for func, args, kwargs, result in self.operations:
                for kept, fresh in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                    if isinstance(kept, torch.Tensor) and kept.data_ptr() != fresh.data_ptr():
                        kept.copy_(fresh)
        if _thread.ledger:
            _thread.ledger.launches += self.launches


def _synchronize(device=None):
    if _capturing:
        raise RuntimeError("A wait for the whole device is not permitted while any stream is capturing")
    _wait("synchronize")


def _jiterate(code, name, by_reference, outputs, tensors, constants):
    """Stands where torch compiles the C and launches it."""
    assert all(map(_marked_from_outside, tensors)), "The jiterator takes only the device's tensors"
    with torch._C.DisableTorchFunction():
        results = _mark(_interpret(code, *tensors))
        _launched(_interpret, (code, *tensors), {}, results, ["fused"])
    return results[0] if outputs == 1 else results


def _marked_from_outside(tensor):
    with torch._C.DisableTorchFunction():
        return _marked(tensor)


def _interpret(code, *tensors):
    dtype = tensors[0].dtype
    shape = torch.broadcast_tensors(*tensors)[0].shape
    names = {"T": lambda value: torch.as_tensor(value, dtype=dtype), "torch": torch}
    names |= zip(re.findall(r"T (x\d+)", code), tensors, strict=True)
    exec(_as_python(code), names)
    return tuple(names[name].expand(shape).clone() for name in re.findall(r"T& (y\d+)", code))


@cache
def _as_python(code):
    body = code[code.index("{") + 1 : code.rindex("}")].replace("::", "torch.")
    body = re.sub(r"= (.+) \? (.+) : (.+);", r"= torch.where(\1, \2, \3);", body)
    return compile(re.sub(r"T (\w+) = (.+);", r"\1 = T(\2)", body), "<kernel>", "exec")


@contextmanager
def counted():
    """What this thread asks of the device within."""
    _thread.ledger = Ledger()
    try:
        with _Operations():
            yield _thread.ledger
    finally:
        _thread.ledger = None


def _forget_devices():
    """What the engine has cached for one device must not outlive it."""
    fusion.failed_on.clear()
    for name, module in list(sys.modules.items()):
        for value in list(vars(module).values()) if name.startswith("reverie.engine.backend") else ():
            is_cached = hasattr(type(value), "cache_clear")
            if is_cached and (".cuda." in name or "device" in inspect.signature(value).parameters):
                value.cache_clear()


@contextmanager
def pretend_gpu():
    """It holds for the calling thread, and for every thread that is started within."""
    stream = SimpleNamespace(wait_stream=lambda other: None, synchronize=lambda: _wait("synchronize"))
    calls = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "device": nullcontext,
        "set_device": lambda device: None,
        "empty_cache": lambda: None,
        "get_device_name": lambda device=None: "Pretended GPU",
        "get_device_capability": lambda device=None: (7, 5),
        "get_arch_list": lambda: ["sm_75", "sm_90"],
        "synchronize": _synchronize,
        "CUDAGraph": Graph,
        "graph": Graph.capture,
        "stream": nullcontext,
        "Stream": lambda: stream,
        "current_stream": lambda device=None: stream,
    }
    begin_thread = threading.Thread._bootstrap_inner

    def begin_on_device(thread):
        with _Device():
            begin_thread(thread)

    with ExitStack() as stack:
        for name, call in calls.items():
            stack.enter_context(mock.patch.object(torch.cuda, name, call))
        # A CUDA build of torch would ask the driver about these, as its optimisers do.
        stack.enter_context(mock.patch.object(torch.cuda, "is_current_stream_capturing", lambda: bool(_thread.graph)))
        stack.enter_context(mock.patch.object(torch.accelerator, "current_accelerator", lambda *_, **__: None))
        jiterate = "_cuda_jiterator_compile_and_launch_kernel"
        stack.enter_context(mock.patch.object(torch._C, jiterate, _jiterate, create=True))
        stack.enter_context(mock.patch.object(threading.Thread, "_bootstrap_inner", begin_on_device))
        _forget_devices()
        stack.callback(_forget_devices)
        stack.enter_context(_Device())
        yield
