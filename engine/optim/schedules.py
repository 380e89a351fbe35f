"""How the learning rate and the momentum change over a stage."""

import math

from reverie.engine.settings import GradientSettings

_FIRST_MOMENTUM = 0.5


def rate_at(train: GradientSettings, progress: float) -> float:
    if progress < train.warmup:
        return train.learning_rate * (0.1 + 0.9 * progress / train.warmup)
    done = (progress - train.warmup) / (1 - train.warmup)
    last = train.final_rate
    match train.schedule:
        case "constant":
            share = 1.0
        case "linear":
            share = 1 - (1 - last) * done
        case "cosine":
            share = last + (1 - last) * (1 + math.cos(math.pi * done)) / 2
        case "exponential":
            share = last**done
    return train.learning_rate * share


def momentum_at(train: GradientSettings, progress: float) -> float:
    """Small while the first, large gradients last. Adam's stays fixed, as its bias correction assumes."""
    if progress >= train.warmup or train.optimizer == "adam":
        return train.momentum
    first = min(_FIRST_MOMENTUM, train.momentum)
    return first + (train.momentum - first) * progress / train.warmup
