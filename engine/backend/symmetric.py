"""The symmetric part of a matrix. A large one is slow to read in its transposed order, so the kernel goes by tiles."""

from torch import Tensor

from reverie.engine.backend.cpu import symmetric as kernels
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.dispatch import suits_kernel

_WORK_PER_ENTRY = 16


def symmetrise(matrix: Tensor, mask: Tensor) -> Tensor:
    """In place, matrix = (matrix + matrixᵀ) / 2 × mask, for a symmetric mask."""
    size = len(matrix)
    is_dense = matrix.is_contiguous() and mask.is_contiguous()
    if suits_kernel(matrix, mask) and is_dense and matrix.shape == mask.shape == (size, size):
        kernels.symmetrise(tasks_for(matrix.numel() * _WORK_PER_ENTRY), matrix, mask, size)
        return matrix
    return matrix.copy_((matrix + matrix.T) / 2 * mask)
