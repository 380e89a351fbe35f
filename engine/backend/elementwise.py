"""Functions that work on tensors and, inside a kernel, on single numbers.

An equation that is written with these and plain arithmetic runs either way, so it is written once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba.extending import overload

Value = Any
"""A tensor or, in compiled code, one of its elements."""
Equation = Callable[..., Any]
"""A function of values that uses only arithmetic and the functions here."""


def like(value: Value, constant: float) -> Value:
    """A constant in the precision of `value`: in compiled code a bare one would widen it all to float64."""
    return constant


def where(condition: Value, yes: Value, no: Value) -> Value:
    return torch.where(condition, yes, no)


def sqrt(value: Value) -> Value:
    return torch.sqrt(value)


def clip(value: Value, low: float, high: float) -> Value:
    return torch.clamp(value, low, high)


def sign(value: Value) -> Value:
    return torch.sign(value)


# The compiled form of each: given the arguments' types, the outer lambda returns the implementation.
overload(like)(lambda value, constant: (lambda cast: lambda value, constant: cast(constant))(value))
overload(where)(lambda condition, yes, no: lambda condition, yes, no: yes if condition else no)
overload(sqrt)(lambda value: lambda value: np.sqrt(value))
overload(clip)(lambda value, low, high: lambda value, low, high: min(max(value, like(value, low)), like(value, high)))
overload(sign)(lambda value: lambda value: like(value, value > 0) - like(value, value < 0))
