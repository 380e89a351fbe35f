import numpy as np
import pytest

from reverie.engine.errors import InputError
from reverie.engine.lessons.formulas import Formula, Template
from reverie.engine.lessons.readings import Readings
from reverie.engine.lessons.script import Script
from reverie.engine.settings import resolve
from reverie.engine.views import Bars, Curve, Line, Table

FIRST = '[[steps]]\ntext = "One."\nviews = ["loss"]\n[[steps]]\n'


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("", "It has no text"),
        ("text = 3", "text must be text"),
        ('txet = "a"', "Did you mean 'text'?"),
        ('text = "a {"', "A brace has no partner"),
        ('text = "{step:zz}"', "not a format"),
        ('text = "{step:99999999999999}"', "not a format"),
        ('text = "a"\ncase = 0', "counted from 1"),
        ('text = "a"\nviews = ["a", ["b"]]', "a list of rows"),
        ('text = "a"\nwait = 3', "wait must be"),
        ('text = "a"\nwait = { steps = -1 }', "at least 0"),
        ('text = "a"\nwait = { steps = 1, phases = 1 }', "wait takes one of"),
        ('text = "a"\nwait = { until = "train.loss" }', "compares nothing"),
        ('text = "a"\nclaims.b = "step > 0"', "must quote the step's text"),
        ('text = "a"\nclaims.a = "step >"', "Cannot read the formula"),
        ('text = "a"\nclaims.a = "open(step) > 0"', "Unknown function 'open'"),
        ('text = "a"\nclaims.a = "[x for x in step] > 0"', "may hold only"),
        ('text = "a"\nset = { model.hidden = [2] }', "Add restart = true"),
        ('text = "a"\nset = { train.momentum = 2 }', "train.momentum must be"),
        ('text = "a"\nrestart = true\nset = { model.class = "x.py:X" }', "cannot change model.class"),
        ('text = "a"\npreset = "other.toml"', "Unknown preset"),
        ('text = "a"\nnets = ["a"]', "Unknown net 'a'"),
        ('text = "a"\nweight = [0, 1, 1]', "counted from 1"),
        ('text = "a"\ncontrols = ["momentum"]', "A control is"),
        ('text = "a"\ncontrols = [{ key = "model.neuron", values = ["soft"] }]', "model.neuron must be"),
        ('text = "a"\ntask = { goal = "step > 0" }', "needs a goal and a solution"),
        ('text = "a"\ntask = { goal = "step > 0", solution = { train.momentum = 0 } }', "not among the step's"),
    ],
)
def test_a_teachers_mistake_is_named_with_its_step(written, step, message):
    with pytest.raises(InputError, match="mine, step 2: ") as raised:
        written(FIRST + step)
    assert message in str(raised.value)


def test_single_brackets_are_explained(written):
    with pytest.raises(InputError, match="double brackets"):
        written('[steps]\ntext = "a"')


def test_a_setting_that_a_net_overrides_must_name_the_net():
    steps = [{"text": "a", "views": ["race"], "controls": ["train.learning_rate"]}]
    with pytest.raises(InputError, match=r"name the net: sgd\.train\.learning_rate"):
        Script.of(resolve("lesson/ravine", {"steps": steps}))


def test_a_printed_lesson_is_the_same_lesson(reverie, tmp_path):
    (tmp_path / "copy.toml").write_text(reverie("presets", "lesson/xor").out, encoding="utf-8")
    assert resolve("copy.toml").steps == resolve("lesson/xor").steps


def test_a_file_with_captions_and_no_steps_still_trains(reverie, tmp_path):
    text = '[preset]\ncaptions = ["One", "Two"]\n[model]\nkind = "kmeans"\n[data]\nsource = "blobs"'
    (tmp_path / "old.toml").write_text(text)
    assert reverie("run", "old.toml", "--epochs", 1).status == 0
    assert "it is not a lesson" in reverie("rehearse", "old.toml").err


def test_a_rehearsal_sends_no_escape_code_to_the_terminal(written, reverie):
    written('[[steps]]\ntext = "a\\u001b[2J"\nviews = ["regions"]')
    assert "a\\x1b[2J" in reverie("rehearse", "mine.toml", "--seeds", 1).out


SHOWN = {
    "held-out": lambda: Curve((Line("no-hidden", np.array([0, 10, 20]), np.array([4.0, 2.0, 1.0])),)),
    "sizes": lambda: Bars(("a b", "c"), np.array([0.25, 0.75])),
    "means": lambda: Table(("name", "share"), (("first", "20%"), ("second", "80%"))),
}


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("held_out.no_hidden", "1"),
        ("max(held_out.no_hidden) - held_out.no_hidden[1]", "2"),
        ("at(held_out['no-hidden'], 5)", "3"),
        ("diff(held_out)", "[−2,−1]"),
        ("sum(sizes > 0.3) + sizes.a_b:.2f", "1.25"),
        ("means.first.share + max(means.share):.0%", "100%"),
        ("min(sizes[0], 0.1) ** 2", "0.01"),
        ("means.second.name", "second"),
    ],
)
def test_a_live_number(formula, expected):
    problems = []
    assert Readings(SHOWN, {}).fill(Template.parse(f"{{{formula}}}"), problems) == expected
    assert problems == []


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("sizes > 0.2", True),
        ("sizes > 0.3", False),
        ("0 < sizes.c < 0.5", False),
        ("sizes.c < 0.5 or not sizes.c > 1", True),
        ("log(-1) < 1", False),
        ("sizes[5:] > 0", False),
        ("sizes[5:] > 9 and sizes > 0", False),
        ("sizes[5:] > 9 or sizes < 0", False),
    ],
)
def test_a_condition(condition, holds):
    assert Readings(SHOWN, {}).holds(Formula.condition(condition)) is holds
