"""Whatever the settings and the table, a run trains, is refused in plain words, or says that it diverged.

A case follows from one seed, so that a few examples spread over the whole space, not round its simplest point.
`EXAMPLES=200 pytest tests/test_properties.py` looks further than the suite does.
"""

import math
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Literal, get_args, get_origin

import numpy as np
import pytest

from drills import samples
from reverie.engine import InputError, Run
from reverie.engine.settings import catalogue, resolve
from reverie.engine.training import setup
from reverie.engine.training.request import RunRequest

NAMES = [info.name for info in catalogue()]
MODELS = [name for name in NAMES if "/" not in name]
OTHER_KINDS = {resolve(name).model.kind: name for name in NAMES if name.startswith("lesson/")}
LESSONS = [name for kind, name in OTHER_KINDS.items() if kind not in MODELS]
NOT_DRAWN = ("preset.", "model.class", "data.source", "data.test_source", "run.device", "run.threads", "train.max_s")
WORDS = ("y", "height", "oak", "v1", "v1-h1", "v-h", "", "nonsense")
STEPS = 3
EXAMPLES = int(os.environ.get("EXAMPLES", 2))
"""The cases of each preset that must train to their end. Refused ones are drawn besides, up to ten for each."""


def value_of(kind, bounds, random):
    """Both ends of a range where they are affordable, and odd values between them."""
    origin, inner = get_origin(kind), get_args(kind)
    if origin is tuple:
        return [value_of(inner[0], bounds, random) for _ in range(random.choice([0, 1, 1, 2, 3]))]
    if origin is Mapping:
        return {random.choice(WORDS): value_of(inner[1], bounds, random) for _ in range(random.randrange(3))}
    if origin is Literal or kind in (str, bool):
        return random.choice(inner or (WORDS if kind is str else (False, True)))
    low = bounds.get("at least", np.nextafter(bounds["above"], math.inf) if "above" in bounds else -1e300)
    high = bounds.get("at most", np.nextafter(bounds["below"], 0) if "below" in bounds else 1e300)
    wide = (low, high, -1, 1e-12, 0.01, 0.1, 0.3, 0.9, 1, 7, 1e6) if kind is float else (0, 1, 2, 3, 8, 33, 101, 2**62)
    return kind(random.choice([value for value in wide if low <= value <= high]))


def any_settings(preset, random):
    """A few settings of the model, and a few of the rest."""
    fields = {key: field for key, field in resolve(preset).fields().items() if not key.startswith(NOT_DRAWN)}
    chosen = {}
    for section, most in (("model", 4), ("train", 3), ("data", 1)):
        keys = [key for key in fields if key.startswith(section)]
        for key in random.sample(keys, min(len(keys), random.randint(0, most))):
            field = fields[key]
            chosen[key] = "auto" if field.auto and random.random() < 0.1 else value_of(field.type, field.bounds, random)
    return chosen


COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "classes": lambda rng, n: rng.choice(["oak", "elm", "ash"], n),
    "bits": lambda rng, n: rng.integers(0, 2, n),
    "stars": lambda rng, n: rng.integers(1, 6, n),
    "counts": lambda rng, n: rng.poisson(0.7, n) * rng.integers(1, 500, n),
    "constant": lambda rng, n: np.full(n, 7.5),
    "zeros": lambda rng, n: np.zeros(n, int),
    "one word": lambda rng, n: np.full(n, "oak"),
    "one odd": lambda rng, n: np.arange(n) == n // 2,
    "rising": lambda rng, n: np.arange(n) * 0.5,
    "doubling": lambda rng, n: 2.0 ** np.arange(n),
    "outlier": lambda rng, n: rng.normal(size=n) + 1e12 * (np.arange(n) == rng.integers(n)),
    "offset": lambda rng, n: 1.7e9 + rng.normal(size=n),
    "huge": lambda rng, n: rng.normal(size=n) * rng.choice([1e20, 1e38, 1e150, 1e300]),
    "tiny": lambda rng, n: rng.normal(size=n) * rng.choice([1e-20, 1e-42, 1e-300]),
    "infinite": lambda rng, n: np.where(rng.random(n) < 0.1, np.inf, rng.normal(size=n)),
    "empty": lambda rng, n: np.full(n, ""),
    "names": lambda rng, n: np.array([f"case-{i}" for i in range(n)]),
    "dates": lambda rng, n: np.datetime64("2020-02-27") + np.arange(n),
    "sentences": lambda rng, n: np.array([" ".join(rng.choice(["red", "ray", "of", "é"], 9)) for _ in range(n)]),
}


def any_table(preset, random):
    """Each column is a kind of values and the share of them that is missing. Some suit the model, so that it trains."""
    needs = resolve(preset).model.needs()

    def column(*usual):
        return random.choice(usual if random.random() < 0.5 else list(COLUMNS)), random.choice([0, 0, 0, 0, 0.1, 0.9])

    inputs = [column("bits" if needs.inputs == ("bits",) else "normal") for _ in range(random.randint(1, 4))]
    return {
        "rows": random.choice([1, 2, 3, 5, 12, 12, 40, 40, 150, 150]),
        "inputs": inputs[:1] * 16 if preset in ("cnn", "dcgan") else inputs,
        "target": column("classes", "bits") if needs.layout == "rows" and preset != "linear" else column("stars"),
        "twice": random.random() < 0.2,
        "seed": random.randrange(100),
    }


def write_table(table, preset, folder):
    """A CSV file, and the settings that read it. With `twice`, every row and the first column come twice."""
    rng, rows, layout = np.random.default_rng(table["seed"]), table["rows"], resolve(preset).model.needs().layout
    named = {f"c{place}": column for place, column in enumerate(table["inputs"])} | {"y": table["target"]}
    cells = {
        name: np.where(rng.random(rows) < gaps, "", COLUMNS[kind](rng, rows).astype(str))
        for name, (kind, gaps) in named.items()
    }
    if layout == "ratings":
        cells = {"user": rng.integers(0, 9, rows), "item": rng.integers(0, 1 + table["seed"], rows), "y": cells["y"]}
    elif table["twice"]:
        cells = {name: np.tile(column, 2) for name, column in ({"copy": next(iter(cells.values()))} | cells).items()}
    is_prose = layout in ("text", "sentences")
    path = folder / ("table.txt" if is_prose else "table.csv")
    path.write_text("\n".join(",".join(map(str, row)) for row in [cells, *zip(*cells.values(), strict=True)]) + "\n")
    shape = {"data.picture": [4, 4]} if len(table["inputs"]) == 16 else {}
    return {"data.source": str(path)} | shape | ({} if is_prose else {"data.target": "y"})


def assert_no_nan(values, what):
    assert values.dtype.kind != "f" or not np.isnan(values).any(), f"NaN in {what}"


def trains_or_says_why(preset, changes, folder):
    """A few steps of each stage, the final evaluation, and then every view and answer that the model gives."""
    try:
        trainer = setup.new_run(RunRequest(resolve(preset, changes), folder / "run"))
    except InputError:
        return "refused"
    try:
        while not trainer.ended:
            if trainer.position.stage_step >= STEPS and not trainer.position.at_end:
                trainer.end_stage()
            trainer.advance(math.inf, 1)
    except InputError:
        return "refused"
    finally:
        trainer.recorders[0].folder.unlock()
    run = Run(folder / "run")
    if run.summary.status == "diverged":
        return "diverged"
    assert run.summary.status == "finished"
    for part, figures in trainer.recorders[0].summary.metrics.items():
        for name, value in figures.items():
            assert not math.isnan(value), f"NaN in the {part} {name}"
    for name, weights in run.export().items():
        assert_no_nan(weights, name)
    for view in run.catalogue:
        run.view(view.name)
    source = run.settings.data.source
    questions = {"predict": source, "encode": source, "score": source, "recall": source, "sample": 2, "forecast": 3}
    for name, argument in questions.items():
        with suppress(InputError):
            answer = getattr(run, name)(argument)
            if name == "predict" and run.settings.model.needs().layout == "series":
                answer = answer[run.outcome(source).measurable]  # A row with no past or no date has no prediction.
            assert_no_nan(answer, name)
    return "finished"


def on_settings(preset, changes):
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = Path(scratch).resolve()
        samples.write(folder)
        base = samples.small(preset, folder) if preset in MODELS else samples.narrow(preset)
        return trains_or_says_why(preset, base | changes, folder)


def on_table(preset, table):
    with tempfile.TemporaryDirectory(dir=".") as scratch:
        folder = Path(scratch).resolve()
        return trains_or_says_why(preset, samples.narrow(preset) | write_table(table, preset, folder), folder)


def outcomes_of(preset, draw, try_case):
    outcomes = []
    for seed in range(10 * EXAMPLES):
        case = draw(preset, Random(f"{preset} {seed}"))
        print(case)  # Shown if it fails.
        outcomes.append(try_case(preset, case))
        if outcomes.count("finished") >= EXAMPLES and len(outcomes) >= 2 * EXAMPLES:
            break
    return outcomes


@pytest.mark.parametrize("preset", MODELS + LESSONS)
def test_any_settings(preset):
    assert outcomes_of(preset, any_settings, on_settings).count("finished") >= EXAMPLES


@pytest.mark.parametrize("preset", MODELS)
def test_any_table(preset):
    """A preset's own settings must not diverge, whatever the table."""
    outcomes = outcomes_of(preset, any_table, on_table)
    assert outcomes.count("finished") >= EXAMPLES
    assert "diverged" not in outcomes
