"""Turns names such as v1-h2, v-h and h1 into the weights and biases of a Boltzmann machine."""

from collections.abc import Mapping

from torch import Tensor

from reverie.engine.errors import InputError


def wire(weights: Tensor, bias: Tensor, values: Mapping[str, float], visible: int) -> None:
    """A pair of names sets weights, and a name alone sets biases."""
    for name, value in values.items():
        first, _, second = name.partition("-")
        if first == second and first[1:]:
            raise InputError(f"{name} joins a unit to itself. For a bias, write {first} alone in model.weights.")
        i = _units(first, visible, len(bias))
        if second:
            j = _units(second, visible, len(bias))
            weights[i, j] = weights[j, i] = value
        else:
            bias[i] = value
    weights.fill_diagonal_(0)


def _units(name: str, visible: int, units: int) -> slice:
    start, stop = (0, visible) if name[0] == "v" else (visible, units)
    if not name[1:]:
        return slice(start, stop)
    number = int(name[1:])
    if number > stop - start:
        cause = "one for each column of the data" if name[0] == "v" else "set by model.hidden"
        raise InputError(f"There is no unit {name}: that layer has {stop - start}, {cause}.")
    return slice(start + number - 1, start + number)
