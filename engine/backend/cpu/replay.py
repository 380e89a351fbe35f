"""Replays a fixed-shape step on the CPU without the Python around it, as a CUDA graph does on a GPU.

On a small net, choosing and checking each kernel costs more than running it. So one step is watched: its kernels go
on a tape with their addresses, its tensors are kept, and any torch operations between them are simply called again.
A step that reads a value back cannot be replayed, and goes on running as written. The numbers are the same either way.
"""

import re
from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from reverie.engine.backend.cpu import launch

T = TypeVar("T")
_MOST_BYTES = 1 << 26
"""That a step may allocate. Past it, Python's share is small, and memory is better used again than kept."""
_FACTS = {"__get__", "__len__", "data_ptr", "dim", "is_contiguous", "numel", "size", "stride"}
_IN_PLACE = re.compile(r".*[^_]_|__setitem__|__i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|[lr]shift|matmul)__")
_BLANKS = {"empty", "empty_like", "new_empty"}


class Tape(Generic[T]):
    """For a `step` that yields its phases, and whose inputs always have the same shapes."""

    def __init__(self, step: Callable[..., Generator[str, None, T]]) -> None:
        self._step, self._calls = step, 0
        self._inputs: list[Any] = []
        self._whole: _Recording | None = None

    def __call__(self, *inputs: Tensor | None) -> Generator[str, None, T]:
        if not self._calls:
            self._inputs = [None if tensor is None else tensor.clone() for tensor in inputs]
        for own, tensor in zip(self._inputs, inputs, strict=True):
            if own is not None:
                own.copy_(tensor)
        self._calls += 1
        if self._whole:
            return self._replay(self._whole)
        # The first call may set things up, so it is the second that is watched.
        return self._record() if self._calls == 2 else self._step(*self._inputs)

    def _record(self) -> Generator[str, None, T]:
        recording, step = _Recording(), self._step(*self._inputs)
        while True:
            try:
                with recording, launch.recorded_in(recording.kernels):
                    phase = next(step)
            except StopIteration as end:
                recording.add(None)
                recording.result = end.value
                self._whole = recording if recording.sound else None
                return end.value  # type: ignore[no-any-return]
            recording.add(phase)
            yield phase

    def _replay(self, recording: "_Recording") -> Generator[str, None, T]:
        for entry in recording.entries:
            if isinstance(entry, str):
                yield entry
            else:
                entry()
        return recording.result  # type: ignore[no-any-return]


class _Recording(TorchFunctionMode):
    def __init__(self) -> None:
        self.entries: list[str | Callable[[], object]] = []
        self.kernels: list[bytes] = []
        self.result: Any = None
        self.sound, self._bytes = True, 0
        self._kept: list[object] = []

    def add(self, entry: str | Callable[[], object] | None) -> None:
        """The kernels called since the last entry go before this one, as a single call."""
        if self.kernels:
            self.entries.append(launch.Launch(b"".join(self.kernels), self._kept))
            self.kernels.clear()
        if entry is not None:
            self.entries.append(entry)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.__name__.partition(".")[0]
        result = func(*args, **kwargs)
        if not self.sound:
            return result
        self._kept += (args, result)
        made, call = _tensors([result]), partial(func, *args, **kwargs)
        if name in _FACTS:
            return result
        if _IN_PLACE.fullmatch(name) or "out" in kwargs or kwargs.get("inplace"):
            self.add(call)
            return result
        given = {tensor.untyped_storage().data_ptr() for tensor in _tensors([*args, *kwargs.values()])}
        fresh = [tensor for tensor in made if tensor.untyped_storage().data_ptr() not in given]
        self._bytes += sum(tensor.nbytes for tensor in fresh)
        if not made or self._bytes > _MOST_BYTES or any(tensor.requires_grad for tensor in made):
            self.sound = False
            self._kept.clear()
            self.entries.clear()
        elif fresh and name not in _BLANKS:
            self.add(partial(_again if isinstance(result, Tensor) else _all_again, call, result))
        return result


def _again(call: Callable[[], Tensor], result: Tensor) -> None:
    result.copy_(call())


def _all_again(call: Callable[[], Sequence[Any]], results: Sequence[Any]) -> None:
    for result, new in zip(_tensors(results), _tensors(call()), strict=True):
        result.copy_(new)


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in flat if isinstance(item, torch.Tensor)]
