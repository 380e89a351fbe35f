"""Finds out what a recurrent net computes, by calling its own methods on symbols in place of tensors.

A kernel is built from what is recorded, so it runs the model's equations as they stand, overridden or not.
This is the form that kernels can run. For any other the tracer returns None, and the methods run on tensors.

    total = x @ U + h @ W + b       h is the state, or the first of its equal parts
    gates = up to four equal parts of the total, each through tanh, sigmoid or relu
    state = any mix of the gates, the state's parts and numbers, by + − × / and those three functions
    z     = h @ V + c               h may have the last few inputs joined to it
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from torch import Tensor

MOST_PARTS = 4
_ACTIVATIONS = ("tanh", "sigmoid", "relu")
_ARITHMETIC = ("add", "sub", "mul", "div")


def _recorder(op: str, *, reflected: bool = False) -> Callable[..., Symbol]:
    return lambda *args: Symbol(op, *(reversed(args) if reflected else args))


class Symbol:
    """Stands for a tensor, and records the operation that made it."""

    __match_args__ = ("op", "args")

    def __init__(self, op: str, *args: Any) -> None:
        self.op = op
        self.args = args

    __add__, __radd__ = _recorder("add"), _recorder("add", reflected=True)
    __sub__, __rsub__ = _recorder("sub"), _recorder("sub", reflected=True)
    __mul__, __rmul__ = _recorder("mul"), _recorder("mul", reflected=True)
    __truediv__, __rtruediv__ = _recorder("div"), _recorder("div", reflected=True)
    __matmul__ = _recorder("matmul")
    __getitem__ = _recorder("index")
    tanh, sigmoid, relu = map(_recorder, _ACTIVATIONS)

    def chunk(self, chunks: int, dim: int) -> list[Symbol]:
        return [Symbol("chunk", self, number, chunks, dim) for number in range(chunks)]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Symbol:
        _require(func.__name__ in (*_ACTIVATIONS, "cat"))
        return cls(func.__name__, *args, *(kwargs or {}).values())

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError("A symbol has no values.")

    __bool__ = __eq__ = __iter__ = _refuse  # Python's defaults would answer these without recording them.


class Cell(NamedTuple):
    """The arithmetic from a step's total input to its new state.

    The gates are named g[0], g[1]..., the old state's parts s[0]..., the numbers k[0]..., and line i's result vi.
    """

    activations: tuple[str, ...]
    """One for each gate."""
    lines: tuple[tuple[str, ...], ...]
    """Each is an operation and the names of its operands."""
    results: tuple[str, ...]
    """The names of the new state's parts."""


class TracedStep(NamedTuple):
    cell: Cell
    numbers: list[float]
    u: Tensor
    w: Any
    """A tensor or a `ShiftMatrix`."""
    b: Tensor


class TracedNet(NamedTuple):
    step: TracedStep
    v: Tensor
    c: Tensor


def trace_step(step: Callable[..., Any], x: Tensor, state: Tensor) -> TracedStep | None:
    """What `step` does, for inputs and a state of these shapes."""
    try:
        return _read_step(step(Symbol("x"), Symbol("state")), x, state)
    except Exception:  # Code that needs real tensors can fail in any way. A true fault recurs on tensors.
        return None


def trace_net(net: Any, x: Tensor, state: Tensor) -> TracedNet | None:
    """What `forward`, `features` and `output` do, if that is to unroll a step and read it out linearly."""
    try:
        inputs = Symbol("inputs")
        states = net.forward(inputs, Symbol("start"))
        match states, net.output(net.features(inputs, states)):
            case (
                Symbol("unroll", (new_state, Symbol("inputs"), Symbol("start"))),
                Symbol("add", (Symbol("matmul", (features, Tensor() as v)), Tensor() as c)),
            ):
                step = _read_step(new_state, x, state)
                h, joined = _without_inputs(features, x.shape[-1])
                whole, *place = _part(h)
                _require(whole is states and place == [0, len(step.cell.results)])
                _require(c.dim() == 1 and v.shape == (step.w.shape[0] + joined, len(c)))
                return TracedNet(step, v, c)
    except Exception:
        return None
    return None


def _read_step(new_state: Symbol, x: Tensor, state: Tensor) -> TracedStep:
    match new_state:
        case Symbol("cat", (parts, -1)):
            pass
        case _:
            parts = [new_state]
    reader = _CellReader(len(parts))
    results = tuple(map(reader.name, parts))
    match reader.total:
        case Symbol("add", (Symbol("add", (Symbol("matmul", (Symbol("x"), u)), Symbol("matmul", (h, w)))), b)):
            units = w.shape[0]
            width = units * len(reader.activations)
            _require(reader.name(h) == "s[0]" and state.shape == (x.shape[1], units * len(parts)))
            _require((u.shape, w.shape, b.shape) == ((x.shape[-1], width), (units, width), (width,)))
            _require(max(len(parts), len(reader.activations)) <= MOST_PARTS)
            activations = tuple(activation or "relu" for activation in reader.activations)  # Any suits an unused gate.
            return TracedStep(Cell(activations, tuple(reader.lines), results), reader.numbers, u, w, b)
    raise TypeError("The total input is not x @ U + h @ W + b.")


class _CellReader:
    """Walks back from the new state to the gates and the old state, and names each value on the way."""

    def __init__(self, state_parts: int) -> None:
        self.total: Symbol | None = None
        self.activations: list[str | None] = []
        self.lines: list[tuple[str, ...]] = []
        self.numbers: list[float] = []
        self._state_parts = state_parts
        self._names: dict[int, str] = {}

    def name(self, value: Any) -> str:
        if isinstance(value, int | float):
            self.numbers.append(value)
            return f"k[{len(self.numbers) - 1}]"
        if id(value) not in self._names:
            self._names[id(value)] = self._new_name(value)
        return self._names[id(value)]

    def _new_name(self, value: Symbol) -> str:
        whole, number, count = _part(value)
        if whole.op == "state":
            _require(count == self._state_parts)
            return f"s[{number}]"
        _require(len(value.args) == (1 if value.op in _ACTIVATIONS else 2) and value.op in _ACTIVATIONS + _ARITHMETIC)
        match _part(value.args[0]):
            case Symbol("add", (Symbol("add", (Symbol("matmul"), _)), _)) as total, number, count:
                if self.total is None:
                    self.total = total
                    self.activations = [None] * count
                _require(total is self.total and count == len(self.activations) and value.op in _ACTIVATIONS)
                _require(self.activations[number] in (None, value.op))
                self.activations[number] = value.op
                return f"g[{number}]"
        self.lines.append((value.op, *map(self.name, value.args)))
        return f"v{len(self.lines) - 1}"


def _part(value: Any) -> tuple[Any, int, int]:
    """What a value was chunked from, which part it is, and of how many."""
    match value:
        case Symbol("chunk", (whole, number, count, -1)):
            return whole, number, count
    return value, 0, 1


def _without_inputs(features: Symbol, inputs: int) -> tuple[Symbol, int]:
    """The features apart from any last few inputs that are joined to them, and how many those are."""
    match features:
        case Symbol("cat", ([h, Symbol("index", (Symbol("inputs"), (rest, columns)))], -1)):
            _require(rest is Ellipsis and columns == slice(columns.start, None))
            return h, len(range(inputs)[columns])
    return features, 0


def _require(condition: bool) -> None:
    if not condition:
        raise TypeError("No kernel runs this form.")
