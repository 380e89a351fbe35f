import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch

from reverie.engine.backend.cpu.launch import Longs, Maybe, Reals, Strided, _call, kernel
from reverie.engine.backend.cpu.simd import given


@kernel
def scale(task: int, tasks: int, out: Reals, x: Strided[Reals], step: int, count: int, times: Maybe[Longs] = None):
    for i in range(count * task // tasks, count * (task + 1) // tasks):
        out[i] = x[i * step] * (times[i] if given(times) else 2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("tasks", [1, 3])
def test_a_kernel_takes_tensors_by_place_name_or_default(dtype, tasks):
    x, out = torch.arange(14, dtype=dtype)[::2], torch.zeros(7, dtype=dtype)
    scale(tasks, out, x, 2, 7)
    assert torch.equal(out, 2 * x)
    scale.bound(tasks, out, x, times=torch.arange(7), count=7, step=2)()
    assert torch.equal(out, x * torch.arange(7))


GOOD = {"out": torch.zeros(4), "x": torch.ones(4), "step": 1, "count": 4}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"x": torch.ones(4, dtype=torch.float64)}, "x must be a CPU tensor of torch.float32"),
        ({"times": torch.ones(4, dtype=torch.int32)}, "times must be a contiguous CPU tensor of torch.int64"),
        ({"out": torch.zeros(8)[::2]}, "out must be a contiguous"),
        ({"x": torch.ones(4, device="meta")}, "x must be a CPU tensor"),
        ({"x": None}, "x must be"),
        ({"x": GOOD["x"].data_ptr()}, "x must be"),
        ({"count": 4.0}, "not a whole number"),
        ({"size": 4}, "unexpected keyword argument 'size'"),
    ],
)
def test_a_launch_that_breaks_the_signature_is_refused(change, reason):
    with pytest.raises(TypeError, match=reason):
        scale(1, **GOOD | change)
    assert not GOOD["out"].any()


def test_a_launch_needs_every_argument_and_no_more():
    with pytest.raises(TypeError, match=r"missing .* 'count'"):
        scale(1, GOOD["out"], GOOD["x"], 1)
    with pytest.raises(TypeError, match="were given"):
        scale(1, *GOOD.values(), None, 5)


@kernel
def call_back(task: int, tasks: int, function: int):
    _call(function, (task,))


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def threads_of(tasks):
    """The thread on which each task of a launch ran."""
    ran = []
    note = ctypes.CFUNCTYPE(None, ctypes.c_int64)(lambda task: ran.append((task, threading.get_native_id())))
    call_back(tasks, ctypes.cast(note, ctypes.c_void_p).value)
    assert sorted(task for task, _ in ran) == list(range(tasks))
    return {thread for _, thread in ran}


def test_tasks_run_on_torchs_threads_and_numba_starts_none(two_threads):
    assert len(threads_of(5)) == 2
    torch.set_num_threads(1)
    assert threads_of(5) == {threading.get_native_id()}
    with pytest.raises(ValueError, match="not initialized"):
        numba.threading_layer()


def test_several_threads_may_launch_at_once(two_threads):
    with ThreadPoolExecutor(3) as pool:
        assert {len(threads) for threads in pool.map(threads_of, [2] * 30)} == {2}
