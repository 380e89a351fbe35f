"""The kernel of backend/hamming.py. It compares 64 places of several pairs of rows in a few instructions."""

from reverie.engine.backend.cpu.launch import Longs, kernel
from reverie.engine.backend.cpu.simd import Pointer, longs, offset, popcount, stack_buffer, subroutine

PLANES = 5
TILE = 128
_TILE_BYTES = 8 * TILE


@subroutine
def _leader(leaders: Pointer, row: int) -> int:
    """Union-find, which halves the path as it goes."""
    while leaders[row] != row:
        leaders[row] = leaders[leaders[row]]
        row = leaders[row]
    return row


@kernel
def neighbourhoods(
    task: int, tasks: int, totals: Longs, leaders: Longs, planes: Longs, sizes: Longs,
    count: int, words: int, radius: int,
) -> None:  # fmt: skip
    """A tile of rows stays in the cache while every later row is compared with it. It runs as one task."""
    distances = longs(stack_buffer(_TILE_BYTES))
    for first in range(0, count, TILE):
        for row in range(first + 1, count):
            for k in range(TILE):
                distances[k] = 0
            nearest = 0
            for word in range(words):
                own = offset(planes, ((row // TILE) * words + word) * PLANES * TILE + row % TILE)
                tile = offset(planes, ((first // TILE) * words + word) * PLANES * TILE)
                a, b, c, d, e = own[0], own[TILE], own[2 * TILE], own[3 * TILE], own[4 * TILE]
                nearest = 64 * words
                for k in range(TILE):
                    differs = (a ^ tile[k]) | (b ^ tile[TILE + k]) | (c ^ tile[2 * TILE + k])
                    differs |= (d ^ tile[3 * TILE + k]) | (e ^ tile[4 * TILE + k])
                    distances[k] += popcount(differs)
                    nearest = min(nearest, distances[k])
                if nearest > radius:
                    break
            if nearest > radius:
                continue
            leader = _leader(leaders, row)
            for other in range(first, min(first + TILE, row)):
                if distances[other - first] <= radius:
                    totals[row] += sizes[other]
                    totals[other] += sizes[row]
                    if leaders[other] != leader:
                        joined = _leader(leaders, other)
                        leaders[max(leader, joined)] = min(leader, joined)
                        leader = min(leader, joined)
    for row in range(count):
        leaders[row] = _leader(leaders, row)
