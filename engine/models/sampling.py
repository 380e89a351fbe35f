"""The options that every Markov chain sampler takes."""

import math

from reverie.engine.errors import InputError


def check_sampling(steps: int, temperature: float, thin: int | None = None) -> float:
    """Refuse impossible options, and return a temperature that divides energies without overflow."""
    if not 0 < temperature < math.inf:
        raise InputError(f"The temperature must be above 0; got {temperature:g}.")
    if steps < 1:
        raise InputError(f"The Gibbs steps before a sample must be at least 1; got {steps}.")
    if thin is not None and thin < 1:
        raise InputError(f"The Gibbs steps between samples must be at least 1; got {thin}.")
    return min(max(temperature, 1e-12), 1e12)
