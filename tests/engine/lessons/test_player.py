import numpy as np
import pytest

from reverie.engine import train
from reverie.engine.lessons.drivers import play_through, playing
from reverie.engine.runs.state import capture

STEPS = """
[[steps]]
text = "At {step}."
views = ["loss"]
wait = { steps = 7 }

[[steps]]
text = "In a phase."
wait = { phase = "backward" }
controls = ["run", "train.learning_rate", { key = "model.hidden", values = [[3], [5]] }]

[[steps]]
text = "The rate is {train.learning_rate}."
set = { train.learning_rate = 0.2 }
wait = { until = "train.loss < 0.4", steps = 100 }
pace = 30
claims."The rate" = "train.loss < before(train.loss)"
"""


def where(player):
    player.finish()
    curve = player.playback.viewer.view("loss")
    state = capture(player.model)
    return player.page().place, [line.y.tolist() for line in curve.lines], {k: v.tolist() for k, v in state.items()}


def test_back_restores_the_weights_the_curves_and_the_phase(written):
    with playing(written(STEPS)) as player:
        ends = [where(player)]
        for _ in range(2):
            player.next()
            ends.append(where(player))
        assert [place for place, *_ in ends[:2]] == ["7 updates", "backward · update 8"]
        for end in reversed(ends[:2]):
            player.back()
            assert where(player) == end


def test_neither_the_pace_nor_what_the_learner_tried_changes_the_next_step(written):
    with playing(written(STEPS)) as player:
        player.go(2)
        expected = where(player)
    with playing(written(STEPS), tick=0.1) as player:
        player.go(1)
        untouched = where(player)
        for key, value in (("model.hidden", [5]), ("train.learning_rate", 0.7)):
            player.edit(key, value)
        player.finish()
        player.take_step()
        assert player.model.sizes[1] == 5 and player.model.settings.train.learning_rate == 0.7
        player.next()
        assert where(player) == expected
        player.back()
        player.again()
        assert where(player) == untouched


def test_a_lesson_trains_exactly_as_a_run_does(written, tmp_path):
    script = written(STEPS + '[[steps]]\ntext = "{test.accuracy}"\nwait = "end"')
    *_, (page, _) = play_through(script)

    (tmp_path / "same.toml").write_text(page.settings.to_toml(), encoding="utf-8")
    run = train("same.toml")
    assert page.problems == ()
    assert float(page.text) == pytest.approx(run.summary.metrics["test"]["accuracy"], abs=1e-3)
    assert np.array_equal(page.rows[0][0].view.lines[1].y, run.view("loss").lines[1].y)


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ('claims.Low = "train.loss < 0.001"', "In this run, “Low” is not so."),
        ('claims.Low = "train.los < 1"', "Did you mean 'loss'?"),
        ('claims.Low = "regions < 1"', "choose one of its parts"),
        ('claims.Low = "train.__class__ == 1"', "Unknown name '__class__'"),
        ('then = "{loss.train[99]}"', "Cannot work out `loss.train[99]`"),
        ('[[steps]]\ntext = "a"\nviews = ["region"]', "Did you mean 'regions'?"),
        ('[[steps]]\ntext = "a"\nviews = ["region"]\nrestart = true', "Did you mean 'regions'?"),
        ('[[steps]]\ntext = "a"\nwait = { phase = "sleep" }', "These did: forward, backward, update"),
        ('[[steps]]\ntext = "a"\nwait = { until = "step < 0", steps = 3 }', "waited in vain"),
        ('[[steps]]\ntext = "a"\nwait = "end"\n[[steps]]\ntext = "b"\nwait = { steps = 1 }', "The run had ended"),
        ('task = { goal = "step > 1", solution = { train.momentum = 0 } }', "solved before anything is changed"),
        ('task = { goal = "step < 1", solution = { train.momentum = 0 } }', "The solution fails."),
    ],
)
def test_what_goes_wrong_in_a_lesson_is_named(written, lines, problem):
    first = '[[steps]]\ntext = "Low"\nviews = ["loss"]\nwait = { steps = 2 }\ncontrols = ["train.momentum"]\n'
    assert problem in " ".join(found for page, _ in play_through(written(first + lines)) for found in page.problems)


def test_a_curve_may_be_empty_until_a_later_step_trains(written):
    script = written('[[steps]]\ntext = "a"\nviews = ["loss"]\n[[steps]]\ntext = "b"\nwait = { steps = 1 }')
    assert [page.problems for page, _ in play_through(script)] == [(), ()]


def test_a_run_that_blows_up_can_be_read_and_left(written):
    script = written("""
[[steps]]
text = "It is {status}."
views = ["regions", "network", "loss"]
set = { train.learning_rate = 1e9 }
wait = { steps = 50 }
claims.It = "status == 'diverged'"
""")
    ((page, _),) = play_through(script)
    assert (page.text, page.problems) == ("It is diverged.", ())
    assert page.notice.startswith("Training diverged")


def test_a_change_that_the_model_refuses_is_undone(written):
    with playing(written(STEPS)) as player:
        player.go(1)
        expected = where(player)
        player.edit("model.hidden", [1_000_000] * 3)
        assert where(player) == expected
        assert player.page().problems[0].startswith("Your change was undone.")
