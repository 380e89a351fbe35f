"""The kernel of `clip_norm`, in backend/regularisers.py. A gradient within the limit costs no pass over it."""

from reverie.engine.backend.cpu.launch import Floats, kernel
from reverie.engine.backend.cpu.simd import offset


@kernel
def shorten(task: int, tasks: int, grad: Floats, norms: Floats, limit: Floats, replicas: int, count: int) -> None:
    for r in range(replicas):
        excess = norms[r] / limit[0]
        if excess <= 1:
            continue
        first = count * task // tasks
        share = offset(grad, r * count + first)
        for i in range(count * (task + 1) // tasks - first):
            share[i] /= excess
