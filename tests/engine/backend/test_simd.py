import ctypes
import mmap
import sys

import pytest
import torch

from reverie.engine.backend.cpu import simd
from reverie.engine.backend.cpu.launch import Floats, kernel
from reverie.engine.backend.cpu.simd import LANES, masked_load, masked_store, store


@pytest.fixture(params=[True, False], ids=["masked moves", "128 bits"])
def move(request, monkeypatch):
    """Either form compiles for any processor. The closure keeps the two apart in the cache."""
    has_masked_moves = request.param
    monkeypatch.setattr(simd, "_has_masked_moves", lambda: has_masked_moves)

    @kernel
    def move(task: int, tasks: int, loaded: Floats, target: Floats, source: Floats, count: int):
        _ = has_masked_moves
        lanes = masked_load(source, 0, count, -1)
        store(loaded, 0, lanes)
        masked_store(target, 0, count, lanes + 100)

    return move


def test_only_the_first_lanes_are_moved(move):
    source = torch.arange(2.0 * LANES)
    for count in range(-LANES - 1, 2 * LANES):
        loaded, target = torch.zeros(LANES), torch.zeros(2 * LANES)
        move(1, loaded, target, source, count)
        moved = torch.arange(2 * LANES) < min(count, LANES)
        assert torch.equal(loaded, source.where(moved, -1)[:LANES])
        assert torch.equal(target, (source + 100).where(moved, 0))


@pytest.mark.skipif(sys.platform == "win32", reason="mprotect")
def test_nothing_past_the_last_lane_is_touched(move):
    pages = torch.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), dtype=torch.float32)
    usable, forbidden = pages.chunk(2)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(forbidden.data_ptr()), mmap.PAGESIZE, 0) == 0
    for count in range(1, LANES + 1):
        move(1, torch.zeros(LANES), usable[-count:], usable[-count:], count)
    assert usable[-LANES:].tolist() == list(range(100, 100 * LANES + 1, 100))
