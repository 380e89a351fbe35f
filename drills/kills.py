"""SIGKILL at random moments. However often a run is killed, it resumes to the result of an unbroken one."""

import json
import os
import shutil
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from drills.commands import Child, Ending, assert_same, reverie, run_command
from reverie.engine.runs import checkpoints
from reverie.engine.runs.folder import RunFolder
from reverie.engine.training import setup
from reverie.engine.training.recorder import Recorder
from reverie.engine.training.stages import TrainingPlan
from reverie.engine.training.trainer import Trainer

ANY_TIME = "any time"
_LANDMARKS: list[tuple[Any, str, Callable[..., str | None]]] = [
    (setup, "new_run", lambda *_: "start-up"),
    (setup, "continued_run", lambda *_: "start-up"),
    (Trainer, "advance", lambda trainer, *_: "finishing" if trainer.evaluating else "training"),
    (Recorder, "save", lambda *_: "saving"),
    (TrainingPlan, "begin_stage", lambda _, number: "stage change" if number else None),
]
"""Functions of the loop, and the moment that a call of each belongs to, by its arguments."""
MOMENTS = ("stage change", "saving", "start-up", "finishing", "training", ANY_TIME)


def watch(visit: Callable[[str, Callable[[], Any]], Any]) -> None:
    """Have `visit` make every call that belongs to a moment."""

    def watched(function: Callable[..., Any], moment_of: Callable[..., str | None]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            moment, original = moment_of(*arguments), partial(function, *arguments, **options)
            return visit(moment, original) if moment else original()

        return call

    for owner, name, moment_of in _LANDMARKS:
        setattr(owner, name, watched(getattr(owner, name), moment_of))


def _time_moments(out: Path, stack: ExitStack) -> None:
    """Write how long each moment took, each time that it came."""
    began, seconds = time.perf_counter(), dict[str, list[float]]()

    def visit(moment: str, call: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        try:
            return call()
        finally:
            seconds.setdefault(moment, []).append(time.perf_counter() - start)

    watch(visit)
    stack.callback(lambda: out.write_text(json.dumps(seconds | {ANY_TIME: [time.perf_counter() - began]})))


def ambush(moment: str, turn: int, delay: float, _: ExitStack) -> None:
    """Die `delay` seconds into the `turn`th coming of a moment, or at its end if that is sooner."""
    seen = Counter[str]()

    def die() -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    def visit(now: str, call: Callable[[], Any]) -> Any:
        seen[now] += 1
        if now != moment or seen[now] != turn + 1:
            return call()
        sys.setswitchinterval(1e-5)  # The timer must not wait for the interpreter's lock.
        threading.Timer(delay, die).start()
        call()
        return die()

    watch(visit)


def _attack(command: list[str], moment: str, seconds: list[float], random: Random) -> Ending:
    turn = random.randrange(len(seconds))
    delay = seconds[turn] * random.random() ** 2  # A moment's first instants hold most of its writes.
    if moment != ANY_TIME:
        return reverie(*command, prepare=partial(ambush, moment, turn, delay))
    child = Child(*command)
    time.sleep(seconds[turn] * random.random())
    child.kill()
    return child.wait()


def kill_and_resume(preset: str, changes: dict[str, Any], kills: int, random: Random, first: int) -> Counter[str]:
    """Kill runs of a preset this often, some of them again as they resume. The kills that hit, by moment.

    The moments take turns from the `first`, so that even a few kills reach them all.
    """
    start, timed = [*run_command(preset, changes), "--out"], Path("moments.json")
    reverie(*start, "unbroken", prepare=partial(_time_moments, timed)).expect(0)
    seconds, hits, folder = json.loads(timed.read_text()), Counter[str](), RunFolder("killed")
    moments = [moment for moment in MOMENTS[1:] if moment in seconds]
    if MOMENTS[0] in seconds:  # Few models have stages, so those that do take every other kill there.
        moments = [each for moment in moments for each in (MOMENTS[0], moment)]

    def go_on() -> list[str]:
        return ["resume", "killed"] if folder.config.exists() else [*start, "killed"]

    misses, story = 0, list[str]()
    while hits.total() < kills:
        moment = moments[(first + hits.total()) % len(moments)]
        # A run that has been killed has less left to do, and one that was missed went quicker than the first.
        lengths = seconds[moment][: max(1, len(seconds[moment]) >> (len(story) + misses))]
        ending = _attack(go_on(), moment, [length / 2**misses for length in lengths], random)
        if ending.status == -signal.SIGKILL:
            hits[moment], misses, story = hits[moment] + 1, 0, [*story, moment]
            assert folder.summary().status != "running", f"Killed at {story}, the run still seems to be live"
            assert not (checkpoints.steps(folder) and checkpoints.resumable(folder).warnings), f"{story} damaged it"
            if hits.total() < kills and random.random() < 0.3:
                continue
            ending = reverie(*go_on())
        else:
            misses += 1
            assert misses < 20, f"No kill could hit {moment}"
        try:
            ending.expect(0)
            assert_same("killed", _unbroken(folder))
        except AssertionError as error:
            raise AssertionError(f"After kills at {story}: {error}") from None
        shutil.rmtree("killed")
        story = []
    return hits


def _unbroken(killed: RunFolder) -> str:
    """The clock decides the length of a run on a budget, so that one is held to a replay of its own record."""
    if not killed.settings().train.max_seconds:
        return "unbroken"
    shutil.rmtree("replayed", ignore_errors=True)
    reverie("run", killed.config, "--out", "replayed").expect(0)
    return "replayed"
