"""Writes a learning rule out with its numbers, from one weight's gradient to its change.

Every value is read from the optimiser as it steps. Only the wording is written here, after `optim/rules.py`.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.outer import OuterSum
from reverie.engine.models.rehearsal import wrapped
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.pictures.scales import number
from reverie.engine.views import Formula, Walk

_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def unit_name(letter: str, unit: int) -> str:
    return letter + str(unit + 1).translate(_SUBSCRIPTS)


def formula(name: str, symbols: str, template: str, *numbers: float, value: float, digits: int = 3) -> Formula:
    """The `template` has a {} for each of the `numbers`. A negative one gets brackets after an operator."""
    pieces = template.split("{}")
    text = pieces[0]
    for each, piece in zip(numbers, pieces[1:], strict=True):
        needs_brackets = each < 0 and (text.rstrip()[-1:] not in ("", "(") or piece.startswith("²"))
        text += f"({number(each, digits)}){piece}" if needs_brackets else number(each, digits) + piece
    return Formula(name, symbols, text.replace("-", "−").replace("e−", "e-"), value)


def after(walk: Walk, phase: str, *lines: Formula) -> list[Formula]:
    """The lines, which have no numbers until this phase is done."""
    return list(lines) if walk.has_done(phase) else [replace(line, numbers="", value=None) for line in lines]


def mean_over(rows: int, one: str) -> str:
    return f"mean of {rows:,} cases" if rows > 1 else one


@dataclass(frozen=True)
class Change:
    """What a step did to a matrix of weights, in the first replica."""

    before: Tensor
    after: Tensor
    grad: Tensor
    rule: str

    @property
    def moves(self) -> Tensor:
        return self.after - self.before

    def lines(self, place: tuple[int, int]) -> list[Formula]:
        """From the gradient g of the weight at this place to the weight's new value."""
        w, new = float(self.before[place]), float(self.after[place])
        return [Formula("Δw", f"the step of {self.rule}", "", new - w), new_weight(w, new - w, new)]


@dataclass(frozen=True)
class Descent(Change):
    """A change by an `Optimizer`."""

    optimizer: Optimizer
    rates: list[float]
    """The learning rate, momentum, weight decay and L1 decay."""
    t: float
    clipped: Tensor
    memories: list[tuple[Tensor, Tensor]]
    """Each of the rule's memories, before and after."""

    def lines(self, place: tuple[int, int]) -> list[Formula]:
        train, update = self.optimizer.train, self.optimizer.update
        rate, momentum, decay, l1_decay = self.rates
        w = float(self.before[place])
        g = float(self.grad[place])
        lines = []
        if (clipped := float(self.clipped[place])) != g:
            lines.append(formula("g", "g × clipping", "{} × {}", g, clipped / g, value=clipped))
            g = clipped
        if decay:
            lines.append(formula("g", "g + λ w", "{} + {} × {}", g, decay, w, value=g + decay * w))
            g += decay * w
        if l1_decay:
            sign = float(self.before[place].sign())
            lines.append(formula("g", "g + λ₁ sign w", "{} + {} × {}", g, l1_decay, sign, value=g + l1_decay * sign))
            g += l1_decay * sign
        # The difference of two weights has lost digits to rounding, so the rule is asked again.
        remembered = [(float(old[place]), float(new[place])) for old, new in self.memories]
        (first, _), (second, _), *_ = *remembered, (0.0, 0.0), (0.0, 0.0)
        t = self.t
        arguments = torch.tensor([g, first, second, rate, momentum, t], dtype=torch.float64, device="cpu")
        change = float(update.rule(*arguments)[0])
        lines += _rule_lines(self.rule, g, remembered, rate, momentum, t, change)
        new = float(self.after[place])
        if train.max_norm and abs(w + change - new) > 1e-6 * abs(new):
            scale = new / (w + change)
            return [*lines, formula("w", "(w + Δw) × max-norm", "({} + {}) × {}", w, change, scale, value=new)]
        return [*lines, new_weight(w, change, new)]


def contrast(
    names: tuple[str, str], data: float, model: float, change: Descent, place: tuple[int, int]
) -> list[Formula]:
    """From a pair's statistics at the data and in the model to the weight's new value, as in a Boltzmann machine."""
    plain, g = model - data, float(change.grad[place])
    lines = change.lines(place)
    gradient = [formula("g", f"{names[1]} − {names[0]}", "{} − {}", model, data, value=plain)]
    if not math.isclose(g, plain, rel_tol=1e-4, abs_tol=1e-6):
        gradient.append(formula("g", "g + centring", "{} + {}", plain, g - plain, value=g))
    elif change.rule == "sgd" and len(lines) == 2:  # This is the rule as the lectures state it.
        rate = change.rates[0]
        stated = formula("Δw", f"ε ({names[0]} − {names[1]})", "{} × ({} − {})", rate, data, model, value=0.0)
        return [replace(stated, value=lines[0].value), lines[1]]
    return gradient + lines


def new_weight(w: float, change: float, new: float) -> Formula:
    return formula("w", "w + Δw", "{} + {}", w, float(f"{change:.3g}"), value=new, digits=4)


@contextmanager
def changes(optimizer: Optimizer) -> Iterator[dict[str, Descent]]:
    """What the optimiser's step does within, to each of its matrices by name."""
    params = optimizer.parameters
    found: dict[str, Descent] = {}

    def copies(flat: Tensor) -> dict[str, Tensor]:
        return {key: tensor[0] for key, tensor in params.split(flat.clone()).items()}

    def step(original: Callable[..., Any], grad: Mapping[str, Tensor | OuterSum] | None = None) -> None:
        optimizer.write(grad or {})
        before, given = copies(params.flat), copies(params.flat_grad)
        old = [copies(memory) for memory in optimizer.update.memories]
        original(grad)
        now, clipped = copies(params.flat), copies(params.flat_grad)
        new = [copies(memory) for memory in optimizer.update.memories]
        rates, t = optimizer.update.rates[0].tolist(), float(optimizer.update.steps[0])
        for key in params.values:
            memories = [(a[key], b[key]) for a, b in zip(old, new, strict=True)]
            found[key] = Descent(
                before[key],
                now[key],
                given[key],
                optimizer.train.optimizer,
                optimizer,
                rates,
                t,
                clipped[key],
                memories,
            )

    with wrapped(optimizer, "step", step):
        yield found


def _rule_lines(
    rule: str, g: float, memories: list[tuple[float, float]], rate: float, momentum: float, t: float, change: float
) -> list[Formula]:
    match rule, memories:
        case "sgd", []:
            return [formula("Δw", "−ε g", "−{} × {}", rate, g, value=change)]
        case "momentum" | "nesterov", [(old, v)]:
            velocity = formula("v", "α v + g", "{} × {} + {}", momentum, old, g, value=v)
            if rule == "momentum":
                return [velocity, formula("Δw", "−ε v", "−{} × {}", rate, v, value=change)]
            return [velocity, formula("Δw", "−ε (g + α v)", "−{} × ({} + {} × {})", rate, g, momentum, v, value=change)]
        case "adaptive-gains", [(old, extra), (last, _)]:
            gain = _by_agreement("gain", g * last, 1 + old, 1 + extra, "+ 0.05", "× 0.95")
            return [gain, formula("Δw", "−ε gain g", "−{} × {} × {}", rate, 1 + extra, g, value=change)]
        case "rprop", [(old, size), (last, kept)]:
            step = _by_agreement("size", g * last, old or rate, size, "× 1.2", "× 0.5")
            symbols = "0, as g flipped" if g * last < 0 else "−size sign g"
            sign = float(torch.tensor(kept).sign())
            return [step, formula("Δw", symbols, "−{} × {}", size, sign, value=change)]
        case "rmsprop", [(old, square)]:
            return [
                formula("s", "0.9 s + 0.1 g²", "0.9 × {} + 0.1 × {}²", old, g, value=square),
                formula("Δw", "−ε g / √s", "−{} × {} / √{}", rate, g, square, value=change),
            ]
        case "adam", [(old_mean, mean), (old_square, square)]:
            start = (1 - 0.999**t) ** 0.5 / (1 - momentum**t)  # It makes up for averages that start at zero.
            return [
                formula("m", "α m + (1 − α) g", "{} × {} + {} × {}", momentum, old_mean, 1 - momentum, g, value=mean),
                formula("s", "0.999 s + 0.001 g²", "0.999 × {} + 0.001 × {}²", old_square, g, value=square),
                formula("Δw", "−ε c(t) m / √s", "−{} × {} × {} / √{}", rate, start, mean, square, value=change),
            ]
    return [Formula("Δw", f"{rule}(g)", "", change)]


def _by_agreement(name: str, agreement: float, old: float, new: float, up: str, down: str) -> Formula:
    """A step size that grows while the gradient keeps its sign."""
    if agreement == 0:
        return Formula(name, "as it was", "", new)
    how, why = (up, "same sign") if agreement > 0 else (down, "g flipped")
    return formula(name, f"{name} {how} ({why})", f"{{}} {how}", old, value=new)
