"""The small language of a lesson's conditions and live numbers, such as `race.hidden < 0.1 * race.no_hidden`.

It borrows Python's grammar, and is never run as Python: `readings.py` works out each kind of node listed here.
"""

import ast
import re
from dataclasses import dataclass
from string import Formatter

from reverie.engine.errors import InputError, unknown

FUNCTIONS = ("abs", "at", "before", "count", "diff", "exp", "log", "max", "mean", "min", "sqrt", "std", "sum")
_NODES = (
    *(ast.Constant, ast.Name, ast.Load, ast.Attribute, ast.Subscript, ast.Slice, ast.Call),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.UnaryOp, ast.USub),
    *(ast.Compare, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.Eq, ast.NotEq, ast.BoolOp, ast.And, ast.Or, ast.Not),
)
_LONGEST = 400
_FORMAT = re.compile(r"[<>^]?[-+ ]?z?\d{0,2}[,_]?(\.\d{1,2})?[eEfFgG%]?")
"""Python's formats for a float, less those so wide that they would fill the memory."""


@dataclass(frozen=True)
class Formula:
    source: str
    tree: ast.expr

    @classmethod
    def parse(cls, source: str) -> "Formula":
        source = " ".join(source.split())
        if len(source) > _LONGEST:
            raise InputError(f"A formula may have {_LONGEST} characters, and `{source[:30]}...` has more.")
        try:
            tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError):
            raise InputError(f"Cannot read the formula `{source}`. One looks like `train.loss < 0.1`.") from None
        for node in ast.walk(tree):
            if not isinstance(node, _NODES):
                raise InputError(f"`{source}` may hold only names, numbers, + - * / **, comparisons, and, or and not.")
            if isinstance(node, ast.Call) and ast.unparse(node.func) not in FUNCTIONS:
                raise unknown("function", ast.unparse(node.func), FUNCTIONS)
        return cls(source, tree)

    @classmethod
    def condition(cls, source: str) -> "Formula":
        """A bare number would nearly always count as true, so a condition must compare."""
        formula = cls.parse(source)
        if not any(isinstance(node, ast.Compare) for node in ast.walk(formula.tree)):
            raise InputError(f"The condition `{source}` compares nothing. One looks like `train.loss < 0.1`.")
        return formula

    def recollections(self) -> list[ast.Call]:
        """Its uses of `before`, which are worked out as a step begins."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return [call for call in calls if ast.unparse(call.func) == "before"]


@dataclass(frozen=True)
class Number:
    """A live number in a text: `{formula}` or `{formula:format}`."""

    formula: Formula
    format: str


@dataclass(frozen=True)
class Template:
    source: str = ""
    pieces: tuple[str | Number, ...] = ()

    @classmethod
    def parse(cls, source: str) -> "Template":
        """Lines are joined, so that a long text can be wrapped in its file. An empty line starts a new line."""
        source = "\n".join(" ".join(paragraph.split()) for paragraph in source.strip().split("\n\n"))
        try:
            parsed = list(Formatter().parse(source))
        except ValueError:
            raise InputError(f"A brace has no partner in {source!r}. Write {{{{ or }}}} for a plain one.") from None
        pieces: list[str | Number] = []
        for words, field, spec, _ in parsed:
            pieces.append(words)
            if field is not None:
                pieces.append(Number(Formula.parse(field), _checked_format(spec or "")))
        return cls(source, tuple(pieces))

    def sketch(self) -> str:
        """About as long as it will be with its numbers in."""
        return "".join("0.000" if isinstance(piece, Number) else piece for piece in self.pieces)

    def formulas(self) -> list[Formula]:
        return [piece.formula for piece in self.pieces if isinstance(piece, Number)]


def _checked_format(spec: str) -> str:
    if not _FORMAT.fullmatch(spec):
        raise InputError(f"{spec!r} is not a format for a number. Try .2f, +.3f or .0%.")
    return spec
