"""The kernel of backend/symmetric.py."""

import numpy as np

from reverie.engine.backend.cpu.launch import Floats, kernel

_TILE = 64


@kernel
def symmetrise(task: int, tasks: int, matrix: Floats, mask: Floats, size: int) -> None:
    for top in range(task * _TILE, size, tasks * _TILE):
        for left in range(top, size, _TILE):
            for i in range(top, min(top + _TILE, size)):
                for j in range(max(left, i), min(left + _TILE, size)):
                    mean = (matrix[i * size + j] + matrix[j * size + i]) * np.float32(0.5) * mask[i * size + j]
                    matrix[i * size + j] = matrix[j * size + i] = mean
