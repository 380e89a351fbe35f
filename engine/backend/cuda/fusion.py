"""Runs an elementwise equation as one CUDA kernel, in place of one for each of its operations.

The equation is called once on symbols, which write each operation down as a line of C. torch's jiterator compiles the
lines with NVRTC. That comes with torch, and builds some of torch's own operations, so no compiler need be installed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, partialmethod, wraps
from hashlib import sha256
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.cuda import jiterator

from reverie.engine.backend import dispatch

F = TypeVar("F", bound=Callable[..., Any])

failed_on: set[torch.device] = set()
"""Devices whose trial passed only without fusion."""
_MOST_TENSORS = 8
"""That the jiterator takes, and that it gives."""
_OPERATORS = {
    "add": "+", "sub": "-", "mul": "*", "truediv": "/", "and": "&", "or": "|", "xor": "^", "lshift": "<<",
    "rshift": ">>", "lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!=",
}  # fmt: skip
_FORMS = {name: f"{{0}} {operator} {{1}}" for name, operator in _OPERATORS.items()} | {
    "div": "{0} / {1}",
    "neg": "-{0}",
    "pow": "::pow({0}, {1})",
    "sqrt": "::sqrt({0})",
    "exp": "::exp({0})",
    "tanh": "::tanh({0})",
    "sigmoid": "T(1) / (T(1) + ::exp(-{0}))",
    "sign": "T({0} > T(0)) - T({0} < T(0))",
    "where": "{0} != T(0) ? {1} : {2}",
    # These keep a NaN, as torch does, so that a run that diverges is seen to.
    "relu": "{0} < T(0) ? T(0) : {0}",
    "clamp_min": "{0} < {1} ? {1} : {0}",
    "clamp_max": "{0} > {1} ? {1} : {0}",
}
"""torch's operations in C, where T is the type of the numbers."""
_ON_BITS = {"and", "or", "xor", "lshift", "rshift"}
"""C has these only for integers. In a kernel of real numbers, the result of a comparison is real too."""


def fused(equation: F) -> F:
    """The same function, but one launch on a GPU. If it does anything that has no form in C, it runs as written.

    Its tensors broadcast together and share a dtype, and it returns one or a tuple of them. It may use them as scratch
    space, but that is not done on a GPU. Any other argument is a constant, which is compiled in.
    """

    @wraps(equation)
    def call(*arguments: Any) -> Any:
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        if not (tensors and tensors[0].is_cuda and _suits(tensors)):
            return equation(*arguments)
        signature = (Tensor if isinstance(argument, Tensor) else argument for argument in arguments)
        kernel = _kernel(equation, tensors[0].is_floating_point(), *signature)
        return kernel(tensors) if kernel else equation(*arguments)

    return cast(F, call)


def _suits(tensors: Sequence[Tensor]) -> bool:
    dtype = tensors[0].dtype
    alike = all(each.is_cuda and each.dtype is dtype and each.numel() and not each.requires_grad for each in tensors)
    return alike and dispatch.kernels_allowed() and tensors[0].device not in failed_on


@dataclass(frozen=True)
class _Kernel:
    launch: Callable[..., Any]
    inputs: Sequence[int]
    """Which of the equation's tensors it reads."""
    is_tuple: bool

    def __call__(self, tensors: Sequence[Tensor]) -> Any:
        results = self.launch(*(tensors[index] for index in self.inputs))
        return (results,) if self.is_tuple and isinstance(results, Tensor) else results


@cache
def _kernel(equation: Callable[..., Any], is_real: bool, *arguments: Any) -> _Kernel | None:
    """`arguments` has the class `Tensor` in place of each tensor."""
    program = _Program(is_real)
    names = [f"x{index}" for index in range(sum(argument is Tensor for argument in arguments))]
    symbols = (_Symbol(program, name) for name in names)
    try:
        result = equation(*(next(symbols) if argument is Tensor else argument for argument in arguments))
        outputs = [program.read(value) for value in (result if isinstance(result, tuple) else [result])]
    except (AttributeError, TypeError):  # It asked for more than a symbol can do, such as a sum or a shape.
        return None
    inputs = [index for index, name in enumerate(names) if name in program.used]
    if len(program.lines) < 2 or max(len(inputs), len(outputs)) > _MOST_TENSORS:
        return None
    parameters = [f"T {names[index]}" for index in inputs] + [f"T& y{index}" for index in range(len(outputs))]
    body = "\n".join([*program.lines, *(f"y{index} = {value};" for index, value in enumerate(outputs))])
    name = f"reverie_{sha256(body.encode()).hexdigest()[:16]}"
    code = f"template <typename T> void {name}({', '.join(parameters)}) {{\n{body}\n}}"
    return _Kernel(jiterator._create_multi_output_jit_fn(code, len(outputs)), inputs, isinstance(result, tuple))


class _Program:
    def __init__(self, is_real: bool) -> None:
        self._operations = _FORMS.keys() - _ON_BITS if is_real else _FORMS.keys()
        self.lines: list[str] = []
        self.used: set[str] = set()

    def read(self, value: Any) -> str:
        if isinstance(value, _Symbol):
            self.used.add(value.variable)
            return value.variable
        if type(value) in (int, float) and math.isfinite(value):
            return f"T({value!r})"
        raise TypeError(f"{value!r} has no form in C")

    def apply(self, operation: str, *values: Any, **options: Any) -> _Symbol:
        if operation == "clamp":
            return self._clamp(*values, **options)
        if operation == "leaky_relu":
            return self._leaky_relu(*values, **options)
        if operation not in self._operations or options or f"{{{len(values) - 1}}}" not in _FORMS[operation]:
            raise TypeError(f"{operation} has no form in C")
        variable = f"v{len(self.lines)}"
        self.lines.append(f"T {variable} = {_FORMS[operation].format(*map(self.read, values))};")
        return _Symbol(self, variable)

    def _clamp(self, x: _Symbol, min: Any = None, max: Any = None) -> _Symbol:
        x = x if min is None else self.apply("clamp_min", x, min)
        return x if max is None else self.apply("clamp_max", x, max)

    def _leaky_relu(self, x: _Symbol, negative_slope: float, inplace: bool) -> _Symbol:
        return self.apply("where", self.apply("gt", x, 0), x, self.apply("mul", x, negative_slope))


class _Symbol:
    """Stands for one element of a tensor."""

    def __init__(self, program: _Program, variable: str) -> None:
        self.program = program
        self.variable = variable

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> _Symbol:
        programs = [value.program for value in args if isinstance(value, _Symbol)]
        if not programs:
            raise TypeError(f"{func.__name__} has no form in C")
        return programs[0].apply(func.__name__, *args, **(kwargs or {}))

    def __getattr__(self, method: str) -> Callable[..., _Symbol]:
        operation = method.removesuffix("_")
        if operation == "where" or operation not in (*_FORMS, "clamp"):  # As a method, `where` has another order.
            raise AttributeError(method)
        return partial(self._in_place if method.endswith("_") else self._apply, operation)

    def __bool__(self) -> bool:
        raise TypeError("A branch on a tensor has no form in C")

    def _apply(self, operation: str, *values: Any, **options: Any) -> _Symbol:
        return self.program.apply(operation, self, *values, **options)

    def _reflected(self, operation: str, other: Any) -> _Symbol:
        return self.program.apply(operation, other, self)

    def _in_place(self, operation: str, *values: Any, **options: Any) -> _Symbol:
        self.variable = self._apply(operation, *values, **options).variable
        return self


for _operation in (*_OPERATORS, "pow", "neg"):
    setattr(_Symbol, f"__{_operation}__", partialmethod(_Symbol._apply, _operation))
    setattr(_Symbol, f"__r{_operation}__", partialmethod(_Symbol._reflected, _operation))
    setattr(_Symbol, f"__i{_operation}__", partialmethod(_Symbol._in_place, _operation))
