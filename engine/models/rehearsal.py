"""Takes a step of training on a twin of the model, so that views can show the numbers inside it.

The twin has the same state, batch and random stream, and runs the same code, so its numbers are those of the real
step. The model itself is never touched, and its step holds nothing for the sake of views.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from reverie.engine.models.base import Model, Setup, Showing
from reverie.engine.models.batch import Batch
from reverie.engine.views import Derivation, Diagram, Focus, Pick, Walk

M = TypeVar("M", bound=Model[Any])
_CAPTIONS = (
    "The net, with one case of the batch on it. The weight that the rule follows is marked.",
    "ε rate, α momentum, λ weight decay. These are the numbers that training uses.",
)


@dataclass(frozen=True)
class Step:
    """The step that is being walked by phase, or else the next one."""

    state: Mapping[str, Tensor]
    """The model's kept tensors as the step begins."""
    batch: Batch
    progress: float
    """Of the stage, as its schedules are told."""
    number: int = 0
    phase: str = ""
    """The phase just done. It is empty if the step has not begun."""


class Call(NamedTuple):
    args: tuple[Any, ...]
    result: Any


class Rehearsal:
    def __init__(self, twin: Model[Any], step: Step, focus: Focus) -> None:
        self.twin = twin
        self.step = step
        self.batch = step.batch
        self.focus = focus

    def rewind(self, model: M) -> M:
        """The twin of `model`, as the step begins."""
        twin = self.twin
        assert isinstance(twin, type(model))
        twin.configure(model.all_settings)
        twin.data = model.data
        twin.stage = model.stage
        for name, tensor in twin.state.items():
            if name in twin.growing:
                tensor.resize_(self.step.state[name].shape)
            tensor.copy_(self.step.state[name])
        for scheduler in twin.schedulers:
            scheduler(self.step.progress)
        return twin

    def run(self, prefix: str = "") -> Walk:
        """Have the twin take the step. Only phases whose names start with `prefix` are reported, and without it."""
        names = list(dict.fromkeys(self.twin.stages()[self.twin.stage].phases(self.batch)))
        own = tuple(name.removeprefix(prefix) for name in names if name.startswith(prefix))
        if self.step.phase not in names:
            return Walk(own)
        so_far = names[: names.index(self.step.phase) + 1]
        return Walk(own, sum(name.startswith(prefix) for name in so_far))

    def pick(
        self, shapes: Sequence[Sequence[int]], cases: int | None = None, source: int = 0, target: int = 0, case: int = 0
    ) -> Pick:
        """The user's choice among layers of weights with these shapes. The rest stand until the user has chosen."""
        focus = self.focus
        if focus.source is None:
            focus = replace(focus, source=source, target=focus.target + target)
        if focus.case is None:
            focus = replace(focus, case=case)
        return Pick.of(focus, tuple((shape[-2], shape[-1]) for shape in shapes), cases or self.batch.x.shape[1])


def twin_of(model: M) -> M:
    return type(model)(Setup(model.all_settings, model.coding, model.rows, model.device))


def saved_state(model: Model[Any]) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state.items()}


def imagined_step(model: Model[Any]) -> Step:
    """For a model that is not training: a further step, on evenly spaced rows, at the schedule's last rate."""
    stage = model.stages()[model.stage]
    with model.random.aside():
        rows = stage.rows() if stage.rows else model.data["train"]
    return Step(model.state, rows.spread(stage.batch_size or len(rows)).map(model.replicate), progress=1.0)


@contextmanager
def wrapped(owner: object, method: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Within, a call of the method goes to `wrapper(method, *args)`."""
    original = getattr(owner, method)
    vars(owner)[method] = lambda *args, **options: wrapper(original, *args, **options)
    try:
        yield
    finally:
        del vars(owner)[method]


@contextmanager
def recorded(owner: object, method: str) -> Iterator[list[Call]]:
    """The calls of a method that are made within."""
    calls: list[Call] = []

    def record(original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        calls.append(Call(args, original(*args, **options)))
        return calls[-1].result

    with wrapped(owner, method, record):
        yield calls


def step_views(
    follow: Callable[[Rehearsal], tuple[Diagram, Derivation]], name: str = "", captions: tuple[str, str] = _CAPTIONS
) -> tuple[Showing, Showing]:
    """The views `network` and `rule`, which share one rehearsal."""
    once = lru_cache(maxsize=1)(follow)
    network, rule = captions
    return (
        Showing(f"{name} network".strip(), lambda rehearsal: once(rehearsal)[0], "states", network, follows=True),
        Showing(f"{name} rule".strip(), lambda rehearsal: once(rehearsal)[1], "weights", rule, follows=True),
    )
