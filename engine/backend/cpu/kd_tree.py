"""A k-d tree, which finds the nearest rows of few features on the CPU without measuring most of them.

It measures a leaf as two vectors, which makes it about twice as quick as SciPy's.
"""

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.cpu.brute_force import empty_heaps, in_order, offer
from reverie.engine.backend.cpu.launch import Floats, Longs, kernel, tasks_for
from reverie.engine.backend.cpu.packed_gemm import some
from reverie.engine.backend.cpu.simd import (
    LANES,
    floats,
    if_less,
    load,
    longs,
    nonzero_mask,
    offset,
    reduce_sum,
    splat,
    stack_buffer,
    store,
    trailing_zeros,
)

_LEAF = 2 * LANES
_STACK_BYTES = 8 * 64


def pays(rows: Tensor) -> bool:
    """With more features a search opens so many leaves that a scan is quicker."""
    return rows.shape[1] <= 8 and len(rows) >= 1000


class Tree:
    """Node 1 holds all the rows, and nodes 2n and 2n + 1 hold the halves of node n along its widest feature."""

    def __init__(self, rows: Tensor) -> None:
        count, features = rows.shape
        depth = ((count - 1) // _LEAF).bit_length()
        size = -(-count >> depth)
        # Copies of the first rows fill the leaves out to one size, so that a level is split by one call.
        indices = np.arange(size << depth)
        x = rows.numpy().T.take(indices, 1, mode="wrap")
        boxes = np.zeros((2 << depth, 2, LANES), np.float32)
        for level in range(depth + 1):
            nodes = np.arange(1 << level)
            held = x.reshape(features, len(nodes), -1)
            low, high = held.min(2).T, held.max(2).T
            boxes[len(nodes) + nodes, :, :features] = np.stack([low, high], 1)
            if level < depth:
                widest = held[(high - low).argmax(1), nodes]
                order = (widest.argpartition(held.shape[2] // 2, 1) + held.shape[2] * nodes[:, None]).ravel()
                x, indices = x.take(order, 1), indices[order]
        x[:, indices >= count] = np.inf
        leaves = np.full((1 << depth, features, _LEAF), np.inf, np.float32)
        leaves[..., :size] = x.reshape(features, -1, size).transpose(1, 0, 2)
        self._tree = (len(leaves), size, *map(torch.from_numpy, (boxes, leaves, indices)))

    def nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """For contiguous float32 queries: the k least squared distances of each, and their rows."""
        heaps = empty_heaps(len(queries), k)
        _search(tasks_for(10_000 * len(queries)), *queries.shape, k, queries, heaps, *self._tree)
        return in_order(heaps)


@kernel
def _search(
    task: int, tasks: int, queries: int, features: int, k: int, x: Floats, heaps: Longs,
    first_leaf: int, size: int, boxes: Floats, leaves: Floats, indices: Longs,
) -> None:  # fmt: skip
    waiting = longs(stack_buffer(_STACK_BYTES))  # Nodes yet to search, and the squared distances to their boxes.
    gaps = floats(stack_buffer(_STACK_BYTES))
    found = floats(stack_buffer(_STACK_BYTES))
    for n in range(queries * task // tasks, queries * (task + 1) // tasks):
        query = offset(x, n * features)
        q = some(query, 0, features)
        worst = np.float32(np.inf)
        waiting[0], gaps[0] = 1, 0
        depth = 1
        while depth:
            depth -= 1
            node, gap = waiting[depth], gaps[depth]
            while node < first_leaf and gap < worst:  # Into the nearer half, leaving the other for later.
                for half in range(2):
                    box = offset(boxes, (2 * node + half) * 2 * LANES)
                    low, high = load(box, 0), load(box, LANES)
                    outside = q - if_less(q, low, low, if_less(high, q, high, q))
                    found[half] = reduce_sum(outside * outside)
                nearer = np.int64(found[1] < found[0])
                waiting[depth], gaps[depth] = 2 * node + 1 - nearer, found[1 - nearer]
                node, gap = 2 * node + nearer, found[nearer]
                depth += 1
            if not gap < worst:
                continue
            leaf = node - first_leaf
            for first in range(0, _LEAF, LANES):
                squares = splat(0)
                for i in range(features):
                    d = load(leaves, (leaf * features + i) * _LEAF + first) - query[i]
                    squares += d * d
                store(found, 0, squares)
                listed = nonzero_mask(if_less(squares, worst, 1, 0))
                while listed:
                    lane = trailing_zeros(listed)
                    listed &= listed - 1
                    if found[lane] < worst:
                        worst = offer(offset(heaps, n * k), k, found[lane], indices[leaf * size + first + lane])
