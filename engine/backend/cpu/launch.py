"""Declares CPU kernels, checks what they are given, and launches them.

A kernel is a function of its task's number, the number of tasks, and then tensors and whole numbers:

    @kernel
    def double(task: int, tasks: int, x: Floats, count: int) -> None:
        for i in range(count * task // tasks, count * (task + 1) // tasks):
            x[i] *= 2

    double(2, x, x.numel())  # As two tasks, which run side by side.

Each launch is checked against the annotations: the count of arguments, and each tensor's dtype, layout and device.
Inside the kernel a tensor is a bare pointer, so the sizes that go with it must be right.
All kernels share one parallel loop, which is by far the slowest thing to compile.
"""

import ctypes
import inspect
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from torch import Tensor

from reverie.engine.backend.cpu.compiler import c_function, parallel_jit

T = TypeVar("T")

Floats = Annotated[Any, torch.float32]
Doubles = Annotated[Any, torch.float64]
Longs = Annotated[Any, torch.int64]
Reals = Annotated[Any, "real"]
"""float32 or float64, the same for all of a launch's `Reals`. The kernel is compiled for each."""
Strided = Annotated[T, "strided"]
"""In any layout, since the kernel is also given its strides. Every other tensor must be contiguous."""
Maybe = Annotated[T, "maybe"]
"""None is allowed too. The kernel asks `given(pointer)`."""

_MOST_ARGUMENTS = 32
_RECORD = 2 + _MOST_ARGUMENTS
"""The words that describe a launch: the kernel's address, the number of tasks, and the arguments."""
_WORK_FOR_A_TASK = 250_000
_ELEMENTS = {torch.float32: types.float32, torch.float64: types.float64, torch.int64: types.int64}
_ONE_LAUNCH = threading.Lock()


class _TensorParameter(NamedTuple):
    place: int
    dtype: torch.dtype | None
    """None for `Reals`."""
    strided: bool
    optional: bool


class Kernel:
    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        self._signature = list(inspect.signature(function).parameters.values())[2:]
        assert len(self._signature) <= _MOST_ARGUMENTS, f"{function.__name__} has too many parameters."
        self._tensors = [
            _tensor_parameter(place, parameter.annotation)
            for place, parameter in enumerate(self._signature)
            if parameter.annotation is not int
        ]
        self._first_real = next((tensor.place for tensor in self._tensors if tensor.dtype is None), None)
        spare = _MOST_ARGUMENTS - len(self._signature)
        self._pack = struct.Struct(f"{2 + len(self._signature)}q{8 * spare}x").pack
        self._compiled: dict[torch.dtype, Any] = {}

    def __call__(self, tasks: int, /, *arguments: Any, **named: Any) -> None:
        record = self._record(tasks, list(arguments), named)
        if _thread.launches is not None:
            _thread.launches.append(record)
        if tasks == 1:
            _lone_launcher()(record)
        else:
            _launch(np.frombuffer(record, np.int64))

    def bound(self, tasks: int, /, *arguments: Any, **named: Any) -> "Launch":
        """A launch that is checked once, to be made many times."""
        return Launch(self._record(tasks, list(arguments), dict(named)), (arguments, named))

    def _record(self, tasks: int, values: list[Any], named: dict[str, Any]) -> bytes:
        if named or len(values) != len(self._signature):
            self._complete(values, named)
        real = torch.float64 if self._is_double(values) else torch.float32
        for place, dtype, strided, optional in self._tensors:
            tensor = values[place]
            if tensor is None and optional:
                values[place] = 0
            elif (
                isinstance(tensor, Tensor)
                and tensor.dtype is (dtype or real)
                and tensor.is_cpu
                and (strided or tensor.is_contiguous())
            ):
                values[place] = tensor.data_ptr()
            else:
                layout = "" if strided else "contiguous "
                raise self._refusal(f"{self._signature[place].name} must be a {layout}CPU tensor of {dtype or real}")
        if real not in self._compiled:
            self._compiled[real] = self._compile(real)
        try:
            return self._pack(self._compiled[real].address, tasks, *values)
        except struct.error:
            raise self._refusal("an argument that is declared int is not a whole number") from None

    def _complete(self, values: list[Any], named: dict[str, Any]) -> None:
        """Add the arguments that were named, or left to their defaults."""
        for parameter in self._signature[len(values) :]:
            values.append(named.pop(parameter.name, parameter.default))
            if values[-1] is parameter.empty:
                raise self._refusal(f"{parameter.name} is missing")
        if named or len(values) > len(self._signature):
            raise self._refusal(f"it takes only {', '.join(parameter.name for parameter in self._signature)}")

    def _is_double(self, values: list[Any]) -> bool:
        return self._first_real is not None and getattr(values[self._first_real], "dtype", None) is torch.float64

    def _compile(self, real: torch.dtype) -> Any:
        kinds: list[Any] = [types.int64] * len(self._signature)
        for tensor in self._tensors:
            kinds[tensor.place] = types.CPointer(_ELEMENTS[tensor.dtype or real])
        return c_function(self._function, types.int64, types.int64, *kinds)

    def _refusal(self, reason: str) -> TypeError:
        return TypeError(f"Cannot launch {self._function.__name__}: {reason}.")


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function)


def _tensor_parameter(place: int, annotation: Any) -> _TensorParameter:
    _, dtype, *marks = get_args(annotation)
    return _TensorParameter(place, None if dtype == "real" else dtype, "strided" in marks, "maybe" in marks)


class Launch:
    """Checked launches, which run without the interpreter lock. It keeps their tensors alive."""

    def __init__(self, records: bytes, tensors: object) -> None:
        self._records = records
        self._tensors = tensors
        words = np.frombuffer(records, np.int64)
        is_lone = len(words) == _RECORD and words[1] == 1
        self._run = partial(_lone_launcher(), records) if is_lone else partial(_launch, words)

    def __call__(self) -> None:
        if _thread.launches is not None:
            _thread.launches.append(self._records)
        self._run()


class _Thread(threading.local):
    launches: list[bytes] | None = None


_thread = _Thread()


@contextmanager
def recorded_in(launches: list[bytes]) -> Iterator[None]:
    """This thread's launches are also listed. Joined, they make a `Launch`."""
    _thread.launches = launches
    try:
        yield
    finally:
        _thread.launches = None


def tasks_for(work: float) -> int:
    """The tasks to share this many multiply-adds among. A thread must have enough to do to be worth waking."""
    return max(1, min(torch.get_num_threads(), int(work // _WORK_FOR_A_TASK)))


@intrinsic  # type: ignore[untyped-decorator]
def _run_task(_: Any, address: Any, task: Any) -> Any:
    """Call the kernel of the record at this address.

    It is passed every word of the record. Under C's calling conventions, a function ignores those past its own.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        word = ir.IntType(64)
        record = builder.inttoptr(values[0], word.as_pointer())
        function, *arguments = (builder.load(builder.gep(record, [word(i)]), align=1) for i in range(_RECORD))
        kind = ir.FunctionType(ir.VoidType(), [word] * _RECORD)
        builder.call(builder.inttoptr(function, kind.as_pointer()), [values[1], *arguments])

    return types.void(types.int64, types.int64), emit


def _run_alone(address: int) -> None:
    _run_task(address, 0)


@cache
def _lone_launcher() -> Callable[[bytes], None]:
    """A launch of one task needs no thread pool, and costs about a microsecond."""
    compiled = c_function(_run_alone, types.int64)
    launcher = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(compiled.address)
    launcher.compiled = compiled  # type: ignore[attr-defined]
    return launcher


def _launch(records: Any) -> None:
    if _pool_is_thread_safe():
        _run_all(records)
    else:
        with _ONE_LAUNCH:
            _run_all(records)


@cache
def _pool_is_thread_safe() -> bool:
    """Without OpenMP, Numba has a pool of its own, which aborts the process if two threads use it at once."""
    numba.get_num_threads()  # This starts the pool.
    return bool(numba.threading_layer() != "workqueue")


@parallel_jit
def _run_all(records: Any) -> None:
    for at in range(0, len(records), _RECORD):
        address = np.int64(records.ctypes.data) + 8 * at
        if records[at + 1] == 1:
            _run_task(address, 0)
        else:
            for task in numba.prange(records[at + 1]):
                _run_task(address, task)
