"""Replays a fixed-shape step on the CPU without the Python around it, as a CUDA graph does on a GPU.

On a small net, choosing and checking each kernel costs more than running it. So one step is recorded: its kernel
launches are listed, its tensors are kept, and any torch operations between the launches are simply called again.
The numbers are the same, bit for bit. A step that reads a value back cannot be recorded, and runs as written.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from reverie.engine.backend.cpu import launch
from reverie.engine.backend.cpu.rows import row_copy
from reverie.engine.backend.dispatch import has_kernels

_QUERIES = {"__get__", "__len__", "data_ptr", "dim", "is_contiguous", "numel", "size", "stride"}
_IN_PLACE = re.compile(r".*[^_]_|__setitem__|__i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|[lr]shift|matmul)__")
_ALLOCATIONS = {"empty", "empty_like", "new_empty"}
_TAKES_OUT = {name: getattr(torch, name) for name in ("add", "sub", "mul", "div", "neg", "exp", "bmm", "cat")}
_TAKES_OUT["linalg_vector_norm"] = torch.linalg.vector_norm
_SMALL_BYTES = 1 << 16
_MOST_WORK = 2e8
_MOST_BYTES = 1 << 26
"""If a step allocates more, memory is better used again than kept."""


def pays(device: torch.device, dtype: torch.dtype, work: float) -> bool:
    """Whether a step of `work` multiply-adds is small enough to gain, and made mostly of kernels."""
    return has_kernels(device) and dtype is torch.float32 and work <= _MOST_WORK


def take_rows(source: Tensor, indices: Tensor, *, in_replay: bool) -> Tensor:
    """source[indices], in the way that is quickest to replay. Every index must be in range."""
    out = source.new_empty(len(indices), *source.shape[1:])
    if in_replay and 0 < out.nbytes <= _SMALL_BYTES and source.is_contiguous():
        row_copy(out, source, indices)()
        return out
    return torch.index_select(source, 0, indices, out=out)  # Given an `out`, a replay makes no second copy.


class Recording(TorchFunctionMode):
    """Stands in for a function of tensors, which changes only tensors. Each call overwrites the last one's result."""

    def __init__(self, step: Callable[..., Any]) -> None:
        self.obstacle = ""
        """The operation that could not be recorded, if there was one."""
        self._step = step
        self._shapes: list[torch.Size | None] | None = None
        self._inputs: list[Any] = []
        self._result: Any = None
        self._calls: list[Callable[[], object]] = []
        self._launches: list[bytes] = []
        self._kept: list[object] = []
        self._bytes = 0
        self._series: dict[int, tuple[Tensor, list[Callable[[], object]]]] = {}
        """By their length: a place for the inputs of `for_each`, and its calls."""

    def __call__(self, *inputs: Tensor | None) -> Any:
        shapes = [None if x is None else x.shape for x in inputs]
        if shapes != self._shapes or self.obstacle:
            if self._shapes is None:  # A first call may set things up, so it is the second that is recorded.
                self._shapes = shapes
            return self._step(*inputs)
        if not self._calls:
            return self._record(inputs)
        for own, x in zip(self._inputs, inputs, strict=True):
            if x is not None:
                own.copy_(x)
        for call in self._calls:
            call()
        return self._result

    def for_each(self, inputs: Tensor) -> None:
        """Call a function of one row on each row in turn. Launches that follow one another become a single call."""
        if not self._calls:
            for row in inputs.split(1):
                self(row)
            return
        if len(inputs) not in self._series:
            own = inputs.new_empty(inputs.shape)
            in_turn: list[Callable[[], object]] = []
            for place in torch.arange(len(own)).split(1):
                in_turn += [row_copy(self._inputs[0], own, place), *self._calls]
            self._series[len(own)] = own, _joined(in_turn)
        own, calls = self._series[len(inputs)]
        own.copy_(inputs)
        for call in calls:
            call()

    def _record(self, inputs: Sequence[Tensor | None]) -> Any:
        self._inputs = [None if x is None else x.clone() for x in inputs]
        with self, launch.recorded_in(self._launches):
            self._result = self._step(*self._inputs)
        self._add()
        if self.obstacle:
            self._calls.clear()
            self._kept.clear()
        return self._result

    def _add(self, *calls: Callable[[], object]) -> None:
        """The kernels launched since the last call go before these, as a single call."""
        if self._launches:
            self._calls.append(launch.Launch(b"".join(self._launches), self._kept))
            self._launches.clear()
        self._calls += calls

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        call = partial(func, *args, **kwargs)
        result = call()
        name = func.__name__.partition(".")[0]
        inputs = _tensors([*args, *kwargs.values()])
        outputs = _tensors([result])
        if self.obstacle or not (inputs or outputs):
            return result
        self._kept += (args, result)
        if name in _QUERIES:
            return result
        if any(tensor.requires_grad for tensor in outputs):
            self.obstacle = name
        elif _IN_PLACE.fullmatch(name) or "out" in kwargs or kwargs.get("inplace"):
            self._add(call)
        else:
            given = {tensor.untyped_storage().data_ptr() for tensor in inputs}
            fresh = [tensor for tensor in outputs if tensor.untyped_storage().data_ptr() not in given]
            self._bytes += sum(tensor.nbytes for tensor in fresh)
            if not outputs or self._bytes > _MOST_BYTES:
                self.obstacle = name
            elif name in _TAKES_OUT:
                self._add(partial(_TAKES_OUT[name], *args, **kwargs, out=result))
            elif fresh and name not in _ALLOCATIONS:  # A view needs no call.
                self._add(partial(_compute_into, result, call))
        return result


def _joined(calls: Sequence[Callable[[], object]]) -> list[Callable[[], object]]:
    joined: list[Callable[[], object]] = []
    for call in calls:
        if joined and isinstance(joined[-1], launch.Launch) and isinstance(call, launch.Launch):
            joined[-1] += call
        else:
            joined.append(call)
    return joined


def _compute_into(results: Any, call: Callable[[], Any]) -> None:
    if isinstance(results, Tensor):
        results.copy_(call())
        return
    for result, new in zip(_tensors(results), _tensors(call()), strict=True):
        result.copy_(new)


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    flat = (item for value in values for item in (value if isinstance(value, list | tuple) else [value]))
    return [item for item in flat if isinstance(item, Tensor)]
