"""Declares CPU kernels, checks what they are given, and launches them. docs/kernels.md is the guide.

A kernel is a function of its task's number, the number of tasks, and then tensors and whole numbers.
Each launch is checked against the annotations: the count of arguments, and each tensor's dtype, layout and device.
Inside the kernel a tensor is a bare pointer, so the sizes that go with it must be right.
Tasks run on torch's own threads, through its stable C interface, so the process has no second pool.
"""

import ctypes
import inspect
import struct
import sys
import threading
from collections import namedtuple
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Annotated, Any, NamedTuple, TypeVar, get_args

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

from reverie.engine.backend.cpu.compiler import c_function

T = TypeVar("T")

Floats = Annotated[Any, torch.float32]
Doubles = Annotated[Any, torch.float64]
Longs = Annotated[Any, torch.int64]
Bytes = Annotated[Any, torch.uint8]
Reals = Annotated[Any, None]
"""float32 or float64, the same for all of a launch's `Reals`. The kernel is compiled for each."""
Strided = Annotated[T, "strided"]
"""In any layout, since the kernel is also given its strides. Every other tensor must be contiguous."""
Maybe = Annotated[T, "maybe"]
"""None is allowed too. The kernel asks `given(pointer)`."""

_MOST_ARGUMENTS = 32
_RECORD = 2 + _MOST_ARGUMENTS
"""The words that describe a launch: the kernel's address, the number of tasks, and the arguments."""
_WORD = ir.IntType(64)
_WORK_FOR_A_TASK = 250_000
_ELEMENTS = {
    torch.float32: types.float32,
    torch.float64: types.float64,
    torch.int64: types.int64,
    torch.uint8: types.uint8,
}
_TORCH_LIBRARY = "torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__
"""Where to look for torch's C functions. Only Windows does not go on to the libraries that one depends on."""


class _TensorParameter(NamedTuple):
    place: int
    dtype: torch.dtype | None
    """None for `Reals`."""
    strided: bool
    optional: bool


class Kernel:
    """Call it with the number of tasks, and then the function's arguments after `task` and `tasks`."""

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function
        parameters = list(inspect.signature(function).parameters.values())[2:]
        assert len(parameters) <= _MOST_ARGUMENTS, f"{function.__name__} has too many parameters."
        self._names = [parameter.name for parameter in parameters]
        self._arguments: Any = namedtuple(function.__name__, self._names, defaults=function.__defaults__)  # type: ignore[misc]
        self._tensors = []
        for place, parameter in enumerate(parameters):
            if parameter.annotation is not int:
                _, dtype, *marks = get_args(parameter.annotation)
                self._tensors.append(_TensorParameter(place, dtype, "strided" in marks, "maybe" in marks))
        self._first_real = next((tensor.place for tensor in self._tensors if tensor.dtype is None), None)
        self._pack = struct.Struct(f"{2 + len(parameters)}q{8 * (_MOST_ARGUMENTS - len(parameters))}x").pack
        self._compiled: dict[torch.dtype, Any] = {}

    def __call__(self, tasks: int, /, *arguments: Any, **named: Any) -> None:
        _run(self._record(tasks, arguments, named))

    def bound(self, tasks: int, /, *arguments: Any, **named: Any) -> "Launch":
        """A launch that is checked once, to be made many times."""
        return Launch(self._record(tasks, arguments, named), (arguments, named))

    def _record(self, tasks: int, arguments: tuple[Any, ...], named: dict[str, Any]) -> bytes:
        if named or len(arguments) != len(self._names):
            arguments = self._arguments(*arguments, **named)
        values = list(arguments)
        real = torch.float32
        if self._first_real is not None and getattr(values[self._first_real], "dtype", None) is torch.float64:
            real = torch.float64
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
                raise self._refusal(f"{self._names[place]} must be a {layout}CPU tensor of {dtype or real}")
        if real not in self._compiled:
            self._compiled[real] = self._compile(real)
        try:
            return self._pack(self._compiled[real].address, tasks, *values)
        except struct.error:
            raise self._refusal("an argument that is declared int is not a whole number") from None

    def _compile(self, real: torch.dtype) -> Any:
        kinds: list[Any] = [types.int64] * len(self._names)
        for tensor in self._tensors:
            kinds[tensor.place] = types.CPointer(_ELEMENTS[tensor.dtype or real])
        return c_function(self._function, types.int64, types.int64, *kinds)

    def _refusal(self, reason: str) -> TypeError:
        return TypeError(f"Cannot launch {self._function.__name__}: {reason}.")


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(function)


class Launch:
    """Checked launches, which a call makes in order. It keeps their tensors alive."""

    def __init__(self, records: bytes, tensors: object) -> None:
        self.records = records
        self._tensors = tensors

    def __call__(self) -> None:
        _run(self.records)

    def __add__(self, other: "Launch") -> "Launch":
        return Launch(self.records + other.records, (self, other))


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


def _run(records: bytes) -> None:
    """Make these launches in order, without the interpreter lock."""
    if _thread.launches is not None:
        _thread.launches.append(records)
    _launcher()(records, len(records))


@cache
def _launcher() -> Callable[[bytes, int], None]:
    """`_run_records`, compiled. A launch of one task costs about a microsecond."""
    word = types.int64
    run_records, run_tasks = c_function(_run_records, *[word] * 4), c_function(_run_tasks, *[word] * 3)
    pointer = ctypes.c_void_p
    launcher = ctypes.CFUNCTYPE(None, pointer, pointer, ctypes.c_char_p, ctypes.c_int64)(run_records.address)
    launcher.compiled = run_records, run_tasks  # type: ignore[attr-defined]
    parallel_for = ctypes.cast(ctypes.CDLL(_TORCH_LIBRARY).torch_parallel_for, pointer)
    return partial(launcher, parallel_for.value, run_tasks.address)


def _run_records(parallel_for: int, run_tasks: int, address: int, size: int) -> None:
    for record in range(address, address + size, 8 * _RECORD):
        tasks = _word_at(record + 8)
        if tasks == 1:
            _run_task(record, 0)
        else:
            # torch_parallel_for(begin, end, grain_size, function, context) gives each thread a range of the tasks.
            _call(parallel_for, (0, tasks, 1, run_tasks, record))


def _run_tasks(begin: int, end: int, record: int) -> None:
    for task in range(begin, end):
        _run_task(record, task)


def _emit_load(builder: Any, address: Any, at: int = 0) -> Any:
    return builder.load(builder.gep(builder.inttoptr(address, _WORD.as_pointer()), [_WORD(at)]), align=1)


def _emit_call(builder: Any, address: Any, arguments: list[Any]) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_WORD] * len(arguments))
    builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@intrinsic  # type: ignore[untyped-decorator]
def _word_at(_: Any, address: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: _emit_load(builder, values[0])


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at this address with a tuple of words."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _emit_call(builder, values[0], cgutils.unpack_tuple(builder, values[1]))

    return types.void(types.int64, types.UniTuple(types.int64, len(arguments))), emit


@intrinsic  # type: ignore[untyped-decorator]
def _run_task(_: Any, address: Any, task: Any) -> Any:
    """Call the kernel of the record at this address.

    It is passed every word of the record. Under C's calling conventions, a function ignores those past its own.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        function, *arguments = (_emit_load(builder, values[0], at) for at in range(_RECORD))
        _emit_call(builder, function, [values[1], *arguments])

    return types.void(types.int64, types.int64), emit
