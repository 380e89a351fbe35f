"""A k-d tree, which finds the nearest rows of few features on the CPU without measuring most of them."""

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

MOST_FEATURES = 8
"""Beyond this a search opens so many leaves that a scan is quicker."""
_LEAF = 2 * LANES
_VECTOR_BYTES, _STACK_BYTES = 4 * LANES, 8 * 64


class Tree:
    """Node 1 holds all the rows, and nodes 2n and 2n + 1 hold the halves of node n along its widest feature."""

    def __init__(self, rows: Tensor) -> None:
        count, self._features = rows.shape
        depth = ((count - 1) // _LEAF).bit_length()
        self._count, size = 1 << depth, -(-count >> depth)
        # Copies of the first rows fill the leaves out to one size, so that a level is split by one call.
        numbers = np.arange(size << depth)
        x = rows.numpy().T.take(numbers, 1, mode="wrap")
        boxes = np.zeros((2 << depth, 2, LANES), np.float32)
        for nodes in (1 << level for level in range(depth + 1)):
            parts, box = x.reshape(len(x), nodes, -1), boxes[nodes : 2 * nodes, :, : len(x)]
            box[:, 0], box[:, 1] = parts.min(2).T, parts.max(2).T
            if nodes < self._count:
                along, held = parts[(box[:, 1] - box[:, 0]).argmax(1), np.arange(nodes)], parts.shape[2]
                order = (along.argpartition(held // 2, 1) + held * np.arange(nodes)[:, None]).ravel()
                x, numbers = x.take(order, 1), numbers[order]
        x[:, numbers >= count] = np.inf
        leaves = np.full((self._count, len(x), _LEAF), np.inf, np.float32)
        leaves[..., :size] = x.reshape(len(x), -1, size).transpose(1, 0, 2)
        self._size, self._tensors = size, [torch.from_numpy(array) for array in (boxes, leaves, numbers)]

    def nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """For contiguous float32 queries: the k least squared distances of each, and their rows."""
        heaps, sizes = empty_heaps(len(queries), k), (len(queries), self._features, k, self._count, self._size)
        _search(tasks_for(10_000 * len(queries)), *sizes, queries, *self._tensors, heaps)
        return in_order(heaps)


@kernel
def _search(
    task: int, tasks: int, queries: int, features: int, k: int, first_leaf: int, size: int,
    x: Floats, boxes: Floats, leaves: Floats, numbers: Longs, heaps: Longs,
) -> None:  # fmt: skip
    waiting, gaps, found = (
        longs(stack_buffer(_STACK_BYTES)),
        floats(stack_buffer(_STACK_BYTES)),
        floats(stack_buffer(_VECTOR_BYTES)),
    )
    for n in range(queries * task // tasks, queries * (task + 1) // tasks):
        query, worst, depth = offset(x, n * features), np.float32(np.inf), 1
        q, waiting[0], gaps[0] = some(query, 0, features), 1, 0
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
                node, gap, depth = 2 * node + nearer, found[nearer], depth + 1
            for first in range(0, _LEAF if gap < worst else 0, LANES):
                leaf, squares = node - first_leaf, splat(0)
                for i in range(features):
                    d = load(leaves, (leaf * features + i) * _LEAF + first) - query[i]
                    squares += d * d
                store(found, 0, squares)
                listed = nonzero_mask(if_less(squares, worst, 1, 0))
                while listed:
                    lane = trailing_zeros(listed)
                    listed &= listed - 1
                    if found[lane] < worst:
                        worst = offer(offset(heaps, n * k), k, found[lane], numbers[leaf * size + first + lane])
