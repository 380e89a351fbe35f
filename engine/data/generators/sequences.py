"""The classic tasks for recurrent nets: many short sequences with a target, or one long series."""

import math

import numpy as np
from numpy.random import Generator

from reverie.engine.arrays import Array

DELAY = 17
_SUBSTEPS = 20


def binary_addition(rng: Generator) -> tuple[Array, Array]:
    """Two 15-bit numbers, lowest bit first, and each bit of their sum."""
    numbers = rng.integers(0, 2**15, (4000, 1, 2))
    places = np.arange(16)
    return numbers >> places[:, None] & 1, numbers.sum(2) >> places & 1


def adding(rng: Generator, spans: tuple[tuple[int, int], ...] = ((0, 50), (50, 100))) -> tuple[Array, Array]:
    """100 numbers in [0, 1], one marked in each span, and the sum of those two. Guessing scores 1/6."""
    cases, steps = 10_000, 100
    x = np.zeros((cases, steps, 2), np.float32)
    x[..., 0] = rng.random((cases, steps), np.float32)
    for start, stop in spans:
        x[np.arange(cases), rng.integers(start, stop, cases), 1] = 1
    return x, x.prod(2).sum(1)


def latch(rng: Generator) -> tuple[Array, Array]:
    """One pulse, up or down, then 29 steps of noise. The target is the pulse's direction."""
    up = rng.integers(0, 2, 2000)
    x = rng.normal(0, 0.1, (len(up), 30, 1))
    x[:, 0, 0] = 2 * up - 1
    return x, np.where(up, "up", "down")


def ring_on(rng: Generator) -> tuple[Array, Array]:
    """One pulse within the first 8 of 48 steps. From then on, the target is a sine wave with a period of 12 steps."""
    since = np.arange(48) - rng.integers(0, 8, (400, 1))
    x = (since == 0) + rng.normal(0, 0.01, since.shape)
    return x[..., None], np.sin(2 * np.pi * since.clip(min=0) / 12)


def store_recall(rng: Generator) -> tuple[Array, Array]:
    """20 numbers, a cue to store two of them, and a cue to recall each twice. Elsewhere the target is 0."""
    cases = np.arange(1000)[:, None]
    store = rng.integers(1, 3, (len(cases), 2)).repeat(2, 1) + np.array([0, 0, 10, 10])
    recall = store + rng.integers([3, 6, 3, 6], [5, 8, 5, 8], store.shape)
    x = np.zeros((len(cases), 20, 3))
    x[..., 0] = rng.uniform(-1, 1, x.shape[:2])
    x[cases, store, 1] = 1
    x[cases, recall, 2] = 1
    y = np.zeros(x.shape[:2])
    y[cases, recall] = x[cases, store, 0]
    return x, y


def sine(rng: Generator, periods: tuple[int, int] = (6, 16), held: int = 100) -> tuple[Array, Array]:
    """A frequency, in cycles a step, that changes every `held` steps, and a sine wave that follows it."""
    frequency = rng.uniform(1 / periods[1], 1 / periods[0], 100).repeat(held)
    return frequency, np.sin(2 * np.pi * frequency.cumsum()) / 2


def narma10(rng: Generator) -> tuple[Array, Array]:
    """y(t) = 0.3 y(t-1) + 0.05 y(t-1) Σ y(t-i) + 1.5 u(t-9) u(t) + 0.1, for i in 1..10 and u in [0, 0.5]."""
    while True:  # Some inputs make it run away, and are drawn again.
        u, y = rng.uniform(0, 0.5, 6200).tolist(), [0.0] * 10
        while len(y) < len(u) and y[-1] < 2:
            y.append(y[-1] * (0.3 + 0.05 * math.fsum(y[-10:])) + 1.5 * u[len(y) - 9] * u[len(y)] + 0.1)
        if y[-1] < 2:
            return np.array(u[200:]), np.array(y[200:])


def mackey_glass(rng: Generator, steps: int = 6000) -> Array:
    """dx/dt = 0.2 x(t-17) / (1 + x(t-17)¹⁰) - 0.1 x(t), at whole t, after 1,000 steps to reach the attractor.

    Over the next 17 steps the delayed term is already known, so the equation is linear and x is an integral.
    That is taken by the trapezium rule with its end correction, which is of fourth order.
    """
    h = 1 / _SUBSTEPS
    points = DELAY * _SUBSTEPS + 1
    # Chaos would magnify the last bits in which one machine's exp and pow differ from another's.
    growth = np.cumprod([1.0, *[round(math.exp(0.1 * h), 14)] * (points - 1)])
    x = np.full(points, rng.uniform(0.5, 1.3))
    dx = np.zeros(points)
    found = []
    for _ in range(math.ceil((steps + 1000) / DELAY)):
        tenth = np.prod([x] * 10, 0)
        force = 0.2 * x / (1 + tenth)
        dforce = 0.2 * (1 - 9 * tenth) / ((1 + tenth) * (1 + tenth)) * dx
        f, df = growth * force, growth * (dforce + 0.1 * force)
        x = (x[-1] + h * (f.cumsum() - (f + f[0]) / 2) - h * h / 12 * (df - df[0])) / growth
        dx = force - 0.1 * x
        found.append(x[_SUBSTEPS::_SUBSTEPS])
    return np.concatenate(found)[1000 : 1000 + steps]


SETS = {
    "binary-addition": binary_addition,
    "adding": adding,
    "adding-ends": lambda rng: adding(rng, ((0, 10), (99, 100))),
    "latch": latch,
    "ring-on": ring_on,
    "store-recall": store_recall,
    "sine": sine,
    "slow-sine": lambda rng: sine(rng, (10, 40), 50),
    "narma10": narma10,
    "mackey-glass": mackey_glass,
    "mackey-glass-long": lambda rng: mackey_glass(rng, 15_000),
}
