"""Keeps the state of a calling program, such as its torch settings and its other threads, out of the results."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

from reverie.engine import forks
from reverie.engine.backend import devices, dispatch, products
from reverie.engine.settings.sections import RunSettings

P = ParamSpec("P")
T = TypeVar("T")


class _Float32:
    """torch has one default dtype for all threads, so the caller's comes back when the last of them is done."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._before = torch.float32

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._before = torch.get_default_dtype()
                torch.set_default_dtype(torch.float32)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                torch.set_default_dtype(self._before)


_float32 = _Float32()
_answering = threading.RLock()


@contextmanager
def isolated() -> Iterator[None]:
    """Compute with torch's own defaults for the dtype, the device, grad mode and autocast."""
    forks.require_safe()
    if forks.is_forked():
        devices.use(devices.CPU, 1)
    with _float32, ExitStack() as modes:
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.enable_grad())
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            modes.enter_context(torch.autocast(kind, enabled=False))
        if torch.get_default_device() != devices.CPU:  # Naming a device slows every operation.
            modes.enter_context(devices.CPU)
        yield


def allowing_kernels(allowed: bool) -> AbstractContextManager[None]:
    """Obey `run.kernels`. Kernels that the caller has turned off stay off."""
    return nullcontext() if allowed else dispatch.kernels(False)


@contextmanager
def computing_as(run: RunSettings) -> Iterator[None]:
    """Obey `run.kernels` and `run.products`, on which the last bits of training depend."""
    with allowing_kernels(run.kernels), products.routed(run.products):
        yield


def exclusive(answer: Callable[P, T]) -> Callable[P, T]:
    """Run it `isolated`, and one thread at a time: answering changes a model's random stream, buffers and caches."""

    @wraps(answer)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        with _answering, isolated():
            return answer(*args, **kwargs)

    return guarded


def _renew_locks() -> None:
    """A thread that held one at a fork is not there to release it."""
    global _float32, _answering
    _float32 = _Float32()
    _answering = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
