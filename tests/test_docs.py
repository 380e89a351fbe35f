"""The manual, followed as a reader would: each page's commands and Python run in order, in an empty folder."""

import math
import re
import runpy
import shlex
import socket
import tomllib
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import typer
from PIL import Image

from reverie.engine.data.read import named
from reverie.engine.settings import DataSettings, catalogue
from reverie.engine.settings.kinds import schemas
from reverie.engine.settings.schema import fields_of
from reverie.engine.training.control import Control
from reverie.engine.training.session import run_session
from reverie.engine.training.trainer import Trainer
from reverie.tui.commands import cli, options

ROOT = Path(__file__).parents[1]
GENERATED = runpy.run_path(str(ROOT / "docs" / "reference.py"))["PAGES"]
PAGES = [page.relative_to(ROOT).as_posix() for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
COMMANDS = typer.main.get_command(cli).commands
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
STEPS = 3
"""Of each stage."""
ADVANCE = Trainer.advance


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def spans_of(page):
    """What stands between backticks, outside the blocks."""
    return re.findall(r"`([^`]+)`", FENCE.sub("", text_of(page)))


# What the pages suppose that the reader has. Any other .csv file is a table of mixed columns.


def table(rng):
    cells = (f"p{n},{f'{rng.normal(30, 9):.1f}' * (n != 5)},{'CQS'[n % 3]},{n % 2}" for n in range(90))
    return list(map("{},{}".format, ["id,age,port,Survived", *cells], bits(rng)))


def bits(rng):
    return [",".join(f"b{n}" for n in range(8)), *(",".join(map(str, row)) for row in rng.integers(0, 2, (90, 8)))]


def ratings(rng, users=range(30, 60)):
    return ["user,item,rating", *(f"{u},{i},{rng.integers(1, 6)}" for u in users for i in rng.permutation(20)[:12])]


def posts(rng):
    words = text_of("presets/data/opticks.txt").split()[:300]
    return ["text", *(" ".join(filter(str.isalpha, rng.choice(words, 30))) for _ in range(80))]


def family(rng):
    return [f">s{n}\n{''.join(rng.choice(list('-ACGU'), 6))}" for n in range(60)]


def sales(rng):
    return [
        "month,revenue",
        *(f"{2010 + n // 12}-{n % 12 + 1:02}-01,{n % 12 + rng.normal(50):.2f}" for n in range(144)),
    ]


FILES = {
    "patterns.csv": lambda rng: bits(rng)[:3],
    "noisy.csv": bits,
    "readings.csv": bits,
    "ratings.csv": ratings,
    "pairs.csv": ratings,
    "my-ratings.csv": lambda rng: ratings(rng, [7]),
    "posts.csv": posts,
    "queries.csv": posts,
    "sales.csv": sales,
    "family.fasta": family,
    "book.txt": lambda rng: text_of("presets/data/opticks.txt")[:8000].splitlines(),
}
RUNS = {
    "RUN": "rbm --data readings.csv --set data.picture=[2,4]",
    "runs/normal": "boltzmann --data readings.csv",
    "runs/faulty": "boltzmann --data readings.csv --seed 1",
}


def bring(source):
    path, rng = Path(source), np.random.default_rng(0)
    if path.exists():
        return
    if source.endswith("/"):
        path.mkdir()
        for n in range(40):
            Image.fromarray(rng.integers(0, 256, (8, 8), np.uint8)).save(path / f"{n}.png")
    elif source in FILES or path.suffix == ".csv":
        path.write_text("\n".join(FILES.get(source, table)(rng)), encoding="utf-8")


# Following a page.


def parse(words):
    """Check a command as far as can be done without running it. Returns its options, and its settings if it has any."""
    given = COMMANDS[words[0]].make_context(words[0], list(words[1:])).params
    preset = given.get("preset", "")
    is_preset = words[0] in ("run", "sweep") or preset in {info.name for info in catalogue()}
    return given, options.settings_from(**given) if is_preset else None


def check_other(words):
    """A command of another program: what it names of this project must exist."""
    match words:
        case ["make", target, *_]:
            assert f"\n{target}:" in text_of("Makefile")
        case ["python", "-m", module, *_]:
            assert find_spec(module), f"There is no module {module}"
        case ["python" | "pytest", path, *_] if path.endswith(".py"):
            assert (ROOT / path).exists()


class Reader:
    def __init__(self, reverie):
        self.reverie, self.names, self.unmade = reverie, {}, set()

    def follow(self, language, code):
        if name := re.match(r"# (\w+\.(py|toml))\n", code):
            Path(name[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, self.names)
        elif language == "toml":
            tomllib.loads(code)
        else:
            for line in code.replace("\\\n", " ").splitlines():
                if language == "sh" or "reverie " in line:
                    self.type(shlex.split(line, comments=True))

    def type(self, words):
        if "reverie" not in words[:-1]:
            check_other(words)
            return
        elsewhere, words = words[0] != "reverie", words[words.index("reverie") + 1 :]
        given, settings = parse(words)
        if elsewhere or self.unmade & set(words) or self.is_out_of_reach(given, settings):
            self.unmade.add(str(given.get("out")))
            return
        for run in set(RUNS) & set(words):
            if not Path(run).exists() and str(given.get("out")) != run:
                self.type(["reverie", "run", *RUNS[run].split(), "--out", run])
        for key in ("data", "test_data", "source", "start", "clamp"):
            bring(given.get(key) or "")
        # A lesson's claims and a machine's checks hold only if they are not cut short.
        with patch.object(Trainer, "advance", ADVANCE) if words[0] in ("rehearse", "check") else nullcontext():
            outcome = self.reverie(*(word for word in words if word != "--detach"))
        assert outcome.status == 0, f"reverie {shlex.join(words)}\n{outcome.err}"
        assert not given.get("out") or Path(given["out"]).exists()

    @staticmethod
    def is_out_of_reach(given, settings):
        """It needs a download, a GPU or a cluster, or it is a whole published experiment."""
        if given.get("gpus") or given.get("cluster") or "cuda" in (given.get("device") or ""):
            return True
        source = settings.data.source if settings else given.get("data")
        return source in named.DOWNLOADS or bool(settings and settings.preset.name.startswith("paper/"))


@pytest.fixture
def reader(reverie, monkeypatch):
    def advance_briefly(trainer, seconds=math.inf, steps=math.inf):
        if trainer.position.stage_step >= STEPS and not (trainer.position.at_end or trainer.evaluating):
            trainer.end_stage()
        ADVANCE(trainer, seconds, min(steps, STEPS))

    def open_unseen(job, *_):
        """In place of the app, which has its own tests."""
        assert not job.settings or run_session(job, Control()).status == "finished"

    def refuse(*address, **_):
        pytest.fail(f"The manual reached for the network: {address}")

    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # A sweep then stays in this process.
    monkeypatch.setattr(Trainer, "advance", advance_briefly)
    monkeypatch.setattr("reverie.tui.commands.app._launch", open_unseen)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    return Reader(reverie)


@pytest.mark.parametrize("page", [page for page in PAGES if FENCE.search(text_of(page))])
def test_a_pages_commands_run(reader, page):
    for language, code in FENCE.findall(text_of(page)):
        reader.follow(language, code)


def test_the_course_map_has_every_preset_and_its_variations_train(reader):
    spans = [span.split() for span in spans_of("docs/course.md")]
    names = {info.name for info in catalogue()}
    assert {name for name in names if not name.startswith("paper/")} <= {words[0] for words in spans}
    for words in spans:
        if words[0] in names and words[1:]:
            reader.type(["reverie", "open", *words])


# Checking the prose.


@pytest.mark.parametrize("page", PAGES)
def test_what_the_prose_names_exists(page):
    keys = {*fields_of(DataSettings, "data"), "train.loss"}
    for schema in schemas():
        keys |= {*fields_of(schema, "model"), *fields_of(schema.train_schema, "train"), "model.kind"}
    for span in spans_of(page):
        words = span.split()
        if key := re.match(r"(?:--set )?((?:model|train|data)\.[a-z_0-9]+)", span):
            assert key[1] in keys
        elif re.fullmatch(r"(lesson|paper)/\w[\w-]*", span):
            assert span in {info.name for info in catalogue()}
        elif words[0] != "reverie":
            check_other(words)
        elif words[1:] and words[1].isalpha() and words[1].islower():
            known = {option for parameter in COMMANDS[words[1]].params for option in parameter.opts}
            assert set(re.findall(r"(?<= )--[\w-]+", span)) <= known, span
            if words[1] in ("run", "sweep") and words[2:] and not re.search(r"[A-Z]{3}|\.toml|\.\.\.| -\S+$", span):
                parse(shlex.split(span)[1:])


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", FENCE.sub("", text_of(page))):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", text_of(target), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in text_of("README.md")] == []


@pytest.mark.parametrize("name", GENERATED)
def test_a_generated_page_is_current(name):
    assert text_of(f"docs/{name}") == GENERATED[name](), "Run: python docs/reference.py"
