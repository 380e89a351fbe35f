"""The Kalman filter, for many linear dynamical systems at once. Each observes one number a step.

    y(t) = c(t)·x(t) + noise        x(t+1) = A x(t) + noise

A moves the first few entries of the state. The others, such as the weights of a regression, only drift.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from reverie.engine.backend.cpu import kalman as cpu
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.dispatch import suits_kernel


class Systems(NamedTuple):
    """All in float64. The first state has a mean of 0, and every covariance is diagonal."""

    transition: Tensor  # [systems, moved, moved]
    first_variance: Tensor  # [systems, size]
    state_variance: Tensor  # [systems, size]
    observation_variance: Tensor  # [systems]


class Innovations(NamedTuple):
    """Sums [systems] over the errors e of one step ahead, whose variances are s. They give the likelihood.

    A system's first observation is left out, since it may only tell where the state is.
    """

    squares: Tensor  # Σ e² / s
    log_variances: Tensor  # Σ log s
    observations: Tensor


def kalman_filter(
    systems: Systems, y: Tensor, c: Tensor, start: Tensor, stop: Tensor, states: Tensor | None = None
) -> Innovations:
    """System i observes y[start[i]:stop[i]] through those rows of c [steps, size]. NaN is a missing value.

    If the spans do not overlap, `states` [steps, size] may be given to receive each step's mean before it is observed.
    """
    if not y.is_cpu:  # A GPU would wait for each step.
        on_host = None if states is None else states.cpu()
        found = kalman_filter(
            Systems(*(part.cpu() for part in systems)), y.cpu(), c.cpu(), start.cpu(), stop.cpu(), on_host
        )
        if states is not None and on_host is not None:
            states.copy_(on_host)
        return Innovations(*(part.to(y.device) for part in found))
    count, size = systems.first_variance.shape
    moved = systems.transition.shape[1]
    assert c.shape == (len(y), size) and systems.state_variance.shape == (count, size) and moved <= size
    assert len(start) == len(stop) == len(systems.transition) == len(systems.observation_variance) == count
    assert start.min() >= 0 and stop.max() <= len(y) and (states is None or states.shape == c.shape)
    if not suits_kernel(y, c, states, *systems, dtype=torch.float64):
        return _step_by_step(systems, y, c, start, stop, states)
    tasks = min(count, tasks_for(int((stop - start).sum()) * size**2))
    sums = y.new_zeros(3, count)
    arguments = [part.contiguous() for part in (*systems, y, c, start, stop)]
    cpu.kalman_filter(tasks, sums, states, y.new_empty(tasks, size + 3, size), *arguments, count, size, moved)
    return Innovations(*sums)


def _step_by_step(
    systems: Systems, y: Tensor, c: Tensor, start: Tensor, stop: Tensor, states: Tensor | None
) -> Innovations:
    count, size = systems.first_variance.shape
    moved = systems.transition.shape[1]
    a = torch.eye(size, dtype=y.dtype).repeat(count, 1, 1)
    a[:, :moved, :moved] = systems.transition
    q = systems.state_variance.diag_embed()
    x = y.new_zeros(count, size)
    p = systems.first_variance.diag_embed()
    squares, log_variances, observed = y.new_zeros(3, count)
    for step in range(int((stop - start).max())):
        is_inside = start + step < stop
        t = (start + step).clamp(max=len(y) - 1)
        if states is not None:
            states[t[is_inside]] = x[is_inside]
        is_known = is_inside & ~y[t].isnan()

        # Observe: the error moves the mean by the Kalman gain, and the covariance shrinks.
        error = (y[t] - (c[t] * x).sum(1)).where(is_known, 0)
        pc = (p @ c[t, :, None])[..., 0]
        s = (c[t] * pc).sum(1) + systems.observation_variance
        gain = (pc / s[:, None]).where(is_known[:, None], 0)
        x = x + gain * error[:, None]
        p = p - gain[:, :, None] * pc[:, None]
        is_counted = is_known & (observed > 0)
        squares += (error**2 / s).where(is_counted, 0)
        log_variances += s.log().where(is_counted, 0)
        observed += is_known

        # Predict: the dynamics move both, and the covariance grows.
        x = (a @ x[..., None])[..., 0]
        p = a @ p @ a.mT + q
    return Innovations(squares, log_variances, (observed - 1).clamp(min=0))
