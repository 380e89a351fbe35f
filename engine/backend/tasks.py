"""Kernels that take only addresses and whole numbers, and split their work into numbered tasks.

They cost about a microsecond to call, and share one parallel loop, which is by far the slowest thing to compile.
They check no bounds, so their callers must.
"""

import ctypes
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from reverie.engine.backend.kernels import cache_for, parallel_kernel
from reverie.engine.backend.lanes import Pointer
from reverie.engine.data.dataset import Array

_WORK_FOR_A_TASK = 250_000
_ONE_LAUNCH = threading.Lock()
_WORD = ir.IntType(64)
_POINTERS = {"f": types.float32, "d": types.float64, "w": types.int64}
_KINDS = {"i": types.int64, "r": types.float64} | {letter: types.CPointer(kind) for letter, kind in _POINTERS.items()}


class Tasks:
    """Decorates `function(task, tasks, packed)`, which is then called with the number of tasks and its arguments."""

    def __init__(self, function: Callable[[int, int, Pointer], None]) -> None:
        self._function = function

    def __call__(self, tasks: int, *arguments: int) -> None:
        if _thread.notes is not None:
            _thread.notes += (self._compiled.address, tasks, len(arguments), *arguments)
        if tasks == 1:
            self._call(0, 1, _packer(len(arguments))(*arguments))
        else:
            _launch(
                np.frombuffer(
                    _packer(len(arguments) + 3)(self._compiled.address, tasks, len(arguments), *arguments), np.int64
                )
            )

    @cached_property
    def _compiled(self) -> Any:
        signature = ((types.int64, types.int64, types.voidptr), types.void)
        compiled = CFunc(
            self._function, signature, {}, {"error_model": "numpy", "fastmath": {"contract"}, "no_rewrites": True}
        )
        compiled._cache = cache_for(self._function)  # type: ignore[attr-defined]
        compiled.compile()
        return compiled

    @cached_property
    def _call(self) -> Any:
        return ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)(self._compiled.address)


class _Thread(threading.local):
    notes: list[int] | None = None


_thread = _Thread()


@contextmanager
def noted_in(notes: list[int]) -> Iterator[None]:
    """The calls that this thread makes within are also written down, for `program`."""
    _thread.notes = notes
    try:
        yield
    finally:
        _thread.notes = None


def program(notes: list[int]) -> Callable[[], None]:
    """Makes those calls again, all without the interpreter lock."""
    return partial(_launch, np.frombuffer(np.array(notes, np.int64).tobytes(), np.int64))


def tasks_for(work: float) -> int:
    """The tasks to share this many multiply-adds among. A thread must have enough to do to be worth waking."""
    return max(1, min(torch.get_num_threads(), int(work // _WORK_FOR_A_TASK)))


def bits(real: float) -> int:
    return int(struct.unpack("q", struct.pack("d", real))[0])


@cache
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


@intrinsic(prefer_literal=True)  # type: ignore[untyped-decorator]
def unpacked(_: Any, packed: Any, letters: Any) -> Any:
    """A task's arguments, by a letter each: i for a whole number, or f, d or w to point at floats, doubles or words.

    r is a real number, sent as its `bits`. A count in place of the letters gives that many whole numbers.
    """
    value = letters.literal_value
    kind = types.Tuple(
        [_KINDS[letter] for letter in ("i" * value if isinstance(value, int) else value) if letter > " "]
    )

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], context.get_value_type(kind).as_pointer()), align=1)

    return kind(packed, letters), emit


@intrinsic  # type: ignore[untyped-decorator]
def _run(_: Any, calls: Any, at: Any, task: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        call = builder.gep(context.make_array(calls)(context, builder, args[0]).data, [args[1]])
        kind = ir.FunctionType(ir.VoidType(), [_WORD, _WORD, call.type])
        tasks, arguments = builder.load(builder.gep(call, [_WORD(1)])), builder.gep(call, [_WORD(3)])
        builder.call(builder.inttoptr(builder.load(call), kind.as_pointer()), [args[2], tasks, arguments])

    return types.void(calls, types.int64, types.int64), emit


def _launch(calls: Array) -> None:
    if _pool_is_thread_safe():
        _play(calls)
    else:
        with _ONE_LAUNCH:
            _play(calls)


@cache
def _pool_is_thread_safe() -> bool:
    """Without OpenMP, Numba has a pool of its own, which aborts the process if two threads use it at once."""
    numba.get_num_threads()  # This starts the pool.
    return bool(numba.threading_layer() != "workqueue")


@parallel_kernel
def _play(calls: Array) -> None:
    """Each call is a function's address, its tasks, the number of its arguments, and then those."""
    at = 0
    while at < len(calls):
        if calls[at + 1] == 1:
            _run(calls, at, 0)
        else:
            for task in numba.prange(calls[at + 1]):
                _run(calls, at, task)
        at += 3 + calls[at + 2]
