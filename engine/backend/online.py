"""Online learning in a layer of threshold units: cases come one at a time, and a unit that is wrong follows a rule.

Weights are [units, features + 1], with each unit's bias last.
"""

import torch
from torch import Tensor
from torch.nn.functional import linear

from reverie.engine.backend.cpu import online as cpu
from reverie.engine.backend.cpu.online import SEEN, STREAK, Rule, compilable
from reverie.engine.backend.dispatch import has_kernels

__all__ = ["SEEN", "STREAK", "compilable", "decide", "learn_from_mistakes"]


def decide(x: Tensor, w: Tensor) -> Tensor:
    """Each row's class: that of the most excited unit. A lone unit stands for class 1, and fires above 0."""
    z = linear(x, w[:, :-1], w[:, -1])
    return (z[:, 0] > 0).long() if len(w) == 1 else z.argmax(1)


def learn_from_mistakes(
    rule: Rule, x: Tensor, classes: Tensor, weight: Tensor | None, w: Tensor, lag: Tensor, counts: Tensor
) -> None:
    """For each row of x in turn, add `rule(x, t, y)` times the row's `weight` to the weights of each wrong unit.

    `lag` gains each change times its time. `counts` holds the rows seen, and the streak since the last mistake.
    """
    if not w.is_cpu:  # A GPU would wait for each row.
        state = [w.cpu(), lag.cpu(), counts.cpu()]
        learn_from_mistakes(rule, x.cpu(), classes.cpu(), None if weight is None else weight.cpu(), *state)
        for tensor, changed in zip((w, lag, counts), state, strict=True):
            tensor.copy_(changed)
    elif has_kernels(w.device) and rule in cpu.COMPILABLE and w.shape[1] == x.shape[1] + 1:
        weight = None if weight is None else weight.contiguous()
        cpu.compiled(rule)(1, w, lag, counts, x.contiguous(), classes.contiguous(), weight, *x.shape, len(w))
    else:
        labels = [1] if len(w) == 1 else range(len(w))
        for row, right in enumerate(classes.tolist()):
            answer = int(decide(x[row, None], w))
            for unit, label in enumerate(labels):
                t, y = float(label == right), float(label == answer)
                if t != y:
                    change = rule(torch.cat([x[row], x.new_ones(1)]), t, y) * (1 if weight is None else weight[row])
                    w[unit] += change
                    lag[unit] += change.double() * counts[SEEN]
            counts[STREAK] = counts[STREAK] + 1 if answer == right else 0
            counts[SEEN] += 1
