"""Turns a traced cell into functions that a kernel can call, and derives its backward pass by the chain rule."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import Any

from numba.extending import register_jitable

from reverie.engine.backend.tracing import Cell

_RULES = {
    "add": ("{0} + {1}", "{dy}", "{dy}"),
    "sub": ("{0} - {1}", "{dy}", "(0 - {dy})"),
    "mul": ("{0} * {1}", "{dy} * {1}", "{dy} * {0}"),
    "div": ("{0} / {1}", "{dy} / {1}", "(0 - {dy} * {y} / {1})"),
    "tanh": ("tanh({0})", "{dy} * (1 - {y} * {y})"),
    "sigmoid": ("sigmoid({0})", "{dy} * {y} * (1 - {y})"),
    "relu": ("relu({0})", "if_less(0, {y}, {dy}, 0)"),
}
"""An operation's result y, and then the gradient that it sends to each operand, given dy = ∂E/∂y."""

inlined: Any = register_jitable(error_model="numpy", fastmath={"contract"}, no_cfunc_wrapper=True, forceinline=True)


def source_of(cell: Cell) -> str:
    """Python for three functions:

    activate(gate, total) is that gate's value.
    update(g, s, k) is the new state's parts.
    backward(g, s, k, grad) turns the gradients of those parts into the gradients of the totals and of the old parts.
    """
    activate = [f"if gate == {i}: return {name}(total)" for i, name in enumerate(cell.activations[:-1])]
    activate.append(f"return {cell.activations[-1]}(total)")
    forward = [f"v{i} = {_RULES[op][0].format(*operands)}" for i, (op, *operands) in enumerate(cell.lines)]

    terms = defaultdict(list)  # A value's gradient is the sum of what comes back from each of its uses.
    for part, name in enumerate(cell.results):
        terms[name].append(f"flushed(grad[{part}])")

    def grad_of(name: str) -> str:
        return f"({' + '.join(terms[name]) or 'splat(0)'})"

    backward = []
    for i, (op, *operands) in reversed(list(enumerate(cell.lines))):
        backward.append(f"dv{i} = {grad_of(f'v{i}')}")
        for operand, rule in zip(operands, _RULES[op][1:], strict=True):
            terms[operand].append(rule.format(*operands, y=f"v{i}", dy=f"dv{i}"))
    totals = [_RULES[name][1].format(y=f"g[{i}]", dy=grad_of(f"g[{i}]")) for i, name in enumerate(cell.activations)]
    parts = [grad_of(f"s[{part}]") for part in range(len(cell.results))]

    bodies = {
        "activate(gate, total)": activate,
        "update(g, s, k)": [*forward, f"return {', '.join(cell.results)},"],
        "backward(g, s, k, grad)": [*forward, *backward, f"return ({', '.join(totals)},), ({', '.join(parts)},)"],
    }
    return "\n".join("\n    ".join([f"def {head}:", *body]) for head, body in bodies.items())


def functions_of(cell: Cell, operations: Mapping[str, Any]) -> list[Any]:
    """`activate`, `update` and `backward`, built on these `operations`."""
    scope = {"__name__": __name__, **operations}
    exec(source_of(cell), scope)  # The source holds only this file's templates and the tracer's own names.
    return [inlined(named_for(cell, scope[name])) for name in ("activate", "update", "backward")]


def named_for(cell: Cell, function: Callable[..., Any]) -> Callable[..., Any]:
    """Machine code is cached and linked by name, so the name must change with the equations."""
    function.__qualname__ += f"_{sha256(repr(cell).encode()).hexdigest()[:16]}"
    return function
