"""The update rules. Each turns a weight's gradient g and its two memories into a change in the weight.

They are plain arithmetic, so the same lines run on tensors and, compiled, on single numbers. t counts the steps,
and `like(g, 0.9)` is 0.9 in the precision of g. Lecture 6 has all but Adam.
"""

from reverie.engine.backend.elementwise import Equation, Value, clip, like, sign, sqrt, where

Step = tuple[Value, Value, Value]
"""The change in the weight, and its two memories as they now are. A rule hands back any that it does not use."""


def penalised(g: Value, w: Value, decay: Value, l1_decay: Value) -> Value:
    """The gradient of E + ½ decay w² + l1_decay |w|. This is the g that a rule is given."""
    return g + decay * w + l1_decay * sign(w)


def sgd(g: Value, a: Value, b: Value, rate: Value, momentum: Value, t: Value) -> Step:
    return -rate * g, a, b


def heavy_ball(g: Value, velocity: Value, b: Value, rate: Value, momentum: Value, t: Value) -> Step:
    velocity = momentum * velocity + g
    return -rate * velocity, velocity, b


def nesterov(g: Value, velocity: Value, b: Value, rate: Value, momentum: Value, t: Value) -> Step:
    """Jump, then correct: the weights kept are those after the jump, where the gradient is measured."""
    velocity = momentum * velocity + g
    return -rate * (g + momentum * velocity), velocity, b


def adaptive_gains(g: Value, extra: Value, last: Value, rate: Value, momentum: Value, t: Value) -> Step:
    """Each weight's gain rises by 0.05 while its gradient keeps its sign, and shrinks by 5% when it flips."""
    gain = like(g, 1) + extra
    gain = where(g * last > 0, gain + like(g, 0.05), where(g * last < 0, gain * like(g, 0.95), gain))
    gain = clip(gain, 0.1, 10.0)
    return -rate * gain * g, gain - like(g, 1), g


def rprop(g: Value, size: Value, last: Value, rate: Value, momentum: Value, t: Value) -> Step:
    """Only the gradient's sign counts. Each weight's step starts at the rate, and rests once after a flip."""
    size = where(size == 0, rate, size)
    size = where(g * last > 0, size * like(g, 1.2), where(g * last < 0, size * like(g, 0.5), size))
    size = clip(size, 1e-6, 50.0)
    g = where(g * last < 0, like(g, 0), g)
    return -size * sign(g), size, g


def rmsprop(g: Value, square: Value, b: Value, rate: Value, momentum: Value, t: Value) -> Step:
    square = like(g, 0.9) * square + like(g, 0.1) * g * g
    return -rate * g / (sqrt(square) + like(g, 1e-8)), square, b


def adam(g: Value, mean: Value, square: Value, rate: Value, momentum: Value, t: Value) -> Step:
    """Kingma and Ba (2015), with β₁ as the momentum."""
    one, beta2 = like(g, 1), like(g, 0.999)
    mean = momentum * mean + (one - momentum) * g
    square = beta2 * square + like(g, 0.001) * g * g
    # Both averages start at zero, so each is scaled up by the share of its window seen so far.
    step = rate / (one - momentum**t)
    correction = one / sqrt(one - beta2**t)
    return -step * mean / (sqrt(square) * correction + like(g, 1e-8)), mean, square


RULES: dict[str, tuple[Equation, int]] = {
    "sgd": (sgd, 0),
    "momentum": (heavy_ball, 1),
    "nesterov": (nesterov, 1),
    "adaptive-gains": (adaptive_gains, 2),
    "rprop": (rprop, 2),
    "rmsprop": (rmsprop, 1),
    "adam": (adam, 2),
}
"""Each rule, and how many memories it keeps for a weight."""
