"""Works out a lesson's formulas from what a run shows: its views, its metrics and its settings."""

import ast
import dataclasses
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from reverie.engine import views
from reverie.engine.arrays import Array
from reverie.engine.errors import InputError, unknown
from reverie.engine.interactive.reproduce import format_value
from reverie.engine.lessons.formulas import Formula, Number, Template
from reverie.engine.pictures.scales import number

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_OF_ALL: dict[str, Callable[[Array], Any]] = {
    "count": np.size,
    "diff": np.diff,
    "max": np.max,
    "mean": np.mean,
    "min": np.min,
    "std": np.std,
    "sum": np.sum,
}
_OF_EACH: dict[str, Callable[[Array], Any]] = {"abs": np.abs, "exp": np.exp, "log": np.log, "sqrt": np.sqrt}
UNKNOWN = "…"
"""Stands for a live number that has no value yet."""


class Readings:
    """`sources` gives the value of each name that a formula may begin with. It is asked only when one is needed."""

    def __init__(self, sources: Mapping[str, Callable[[], Any]], remembered: Mapping[ast.Call, Any]) -> None:
        self._sources = sources
        self._remembered = remembered

    def holds(self, condition: Formula) -> bool:
        return _is_true(np.asarray(self._answer(condition)))

    def remember(self, formulas: Iterable[Formula]) -> dict[ast.Call, Any]:
        """The present value of all that these formulas ask for by `before`."""
        remembered = {}
        for formula in formulas:
            for call in formula.recollections():
                with suppress(InputError, IndexError):  # Whatever uses it will say that it had no value.
                    remembered[call] = self._answer(Formula(formula.source, call.args[0]))
        return remembered

    def fill(self, template: Template, problems: list[str]) -> str:
        """The text with its live numbers. Why one has no value is added to `problems`."""
        words = []
        for piece in template.pieces:
            try:
                words.append(self._spell(piece) if isinstance(piece, Number) else piece)
            except InputError as error:
                words.append(UNKNOWN)
                problems.append(str(error))
        return "".join(words)

    def evidence(self, condition: Formula) -> str:
        """The condition, with the value of each side of each comparison in its place."""
        comparisons = [node for node in ast.walk(condition.tree) if isinstance(node, ast.Compare)]
        sides = [side for comparison in comparisons for side in (comparison.left, *comparison.comparators)]
        names = {ast.unparse(side): side for side in sides if not isinstance(side, ast.Constant | ast.UnaryOp)}
        values = (f"{name} = {_brief(self._answer(Formula(name, side)))}" for name, side in names.items())
        return f"{condition.source}, with {', '.join(values)}"

    def _spell(self, live: Number) -> str:
        value = self._answer(live.formula)
        if isinstance(value, str):
            return value
        spelt = format(value.item(), live.format) if live.format and value.size == 1 else _brief(value)
        return re.sub(r"(?<!e)-", "−", spelt).replace("inf", "∞")

    def _answer(self, formula: Formula) -> Array | str:
        try:
            with np.errstate(all="ignore"):
                return _now(self._value(formula.tree))
        except (InputError, ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"Cannot work out `{formula.source}`: {str(error).removesuffix('.')}.") from None

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return _named(self._sources, name)()
            case ast.Attribute(whole, name):
                return _named(_parts(self._value(whole)), name)
            case ast.Subscript(whole, ast.Constant(str(name))):
                return _named(_parts(self._value(whole)), name)
            case ast.Subscript(whole, place):
                value = self._value(whole)
                return (value if isinstance(value, tuple) else _numbers(value))[self._index(place)]
            case ast.Call():
                return self._call(node)
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](self._number(left), self._number(right))
            case ast.UnaryOp(ast.USub(), operand):
                return -self._number(operand)
            case ast.UnaryOp(_, operand):
                return not _is_true(self._number(operand))
            case ast.BoolOp(word, parts):
                truths = (_is_true(self._number(part)) for part in parts)
                return all(truths) if isinstance(word, ast.And) else any(truths)
            case ast.Compare(first, signs, others):
                sides = [_now(self._value(side)) for side in (first, *others)]
                pairs = zip(signs, sides, sides[1:], strict=False)
                return np.all(np.broadcast_arrays(*(_OPERATORS[type(sign)](a, b) for sign, a, b in pairs)), axis=0)
        raise InputError(f"`{ast.unparse(node)}` has no value")

    def _number(self, node: ast.expr) -> Array:
        return _numbers(_now(self._value(node)))

    def _index(self, node: ast.expr) -> int | slice:
        if isinstance(node, ast.Slice):
            return slice(*(end and int(self._number(end)) for end in (node.lower, node.upper, node.step)))
        return int(self._number(node))

    def _call(self, call: ast.Call) -> Any:
        match ast.unparse(call.func), call.args:
            case "before", [_]:
                if call not in self._remembered:
                    raise InputError("it had no value as the step began")
                return self._remembered[call]
            case "at", [line, x]:
                parts = _parts(self._value(line))
                return np.interp(self._number(x), _named(parts, "x"), _named(parts, "y"))
            case name, [argument] if name in _OF_ALL:
                return _OF_ALL[name](_numbers(self._value(argument)))
            case name, [argument] if name in _OF_EACH:
                return _OF_EACH[name](self._number(argument))
            case "min" | "max" as name, [_, _, *_]:
                return _OF_ALL[name](np.stack([self._number(argument) for argument in call.args]))
        raise InputError(f"{ast.unparse(call.func)} does not take {len(call.args)} arguments")


def _is_true(truths: Array) -> bool:
    """For each of its values, of which there must be some."""
    return bool(truths.size and truths.all())


def _named(parts: Mapping[str, Any], name: str) -> Any:
    """A name with spaces or hyphens in it may be written with underscores."""
    spellings = {re.sub(r"\W+", "_", label): label for label in parts}
    if name not in parts and name not in spellings:
        raise unknown("name", name, spellings)
    return parts[name if name in parts else spellings[name]]


def _parts(value: Any) -> Mapping[str, Any]:
    """All that can be asked of a value by name: its fields, and whatever is labelled in it."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple):
        return {item.name: item for item in value if hasattr(item, "name")}
    if not dataclasses.is_dataclass(value):
        return {}
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    match value:
        case views.Curve():
            return fields | {line.name: line for line in value.lines}
        case views.Diagram():
            return fields | {layer.name: layer for layer in value.layers}
        case views.Derivation():
            return fields | {line.name: line.value for line in value.lines}
        case views.Bars():
            return fields | dict(zip(value.labels, value.values, strict=True))
        case views.Matrix() if value.columns:
            rows = (dict(zip(value.columns, row, strict=False)) for row in value.values)
            return fields | dict(zip(value.rows, rows, strict=False))
        case views.Matrix():
            return fields | dict(zip(value.rows, value.values, strict=False))
        case views.Table():
            columns = dict(zip(value.header, zip(*value.rows, strict=False), strict=False))
            return fields | columns | {row[0]: dict(zip(value.header, row, strict=False)) for row in value.rows}
    return fields


def _numbers(value: Any) -> Array:
    """All the numbers in a value. Those of a line are its heights."""
    match value:
        case views.Line():
            return _numbers(value.y)
        case views.Curve(lines=[line]):
            return _numbers(line)
        case None:
            raise InputError("it has no value yet")
        case views.Bars() | views.Matrix() | views.Layer() | views.Edges():
            return _numbers(value.values)
        case views.Tiles():
            return _numbers(value.images)
        case str():
            figure = value.replace("−", "-").replace(",", "")
            return np.asarray(float(figure[:-1]) / 100 if figure.endswith("%") else float(figure))
        case tuple():
            return np.array([_numbers(item) for item in value])
    if parts := _parts(value):
        raise InputError(f"choose one of its parts: {', '.join(parts)}")
    return np.asarray(value, float)


def _now(value: Any) -> Array | str:
    """A line stands for its last height, and a table's cell for the number in it, if it holds one."""
    if isinstance(value, views.Line | views.Curve):
        return np.asarray(_numbers(value)[-1])
    if isinstance(value, str):
        with suppress(ValueError):
            return _numbers(value)
        return value
    return _numbers(value)


def _brief(value: Array | str) -> str:
    if isinstance(value, str):
        return value
    if value.ndim:
        return format_value([_plain(each) for each in value.ravel()[:8]]).replace('"', "")
    return _plain(value.item())


def _plain(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() and abs(value) < 1e9 else number(value)
