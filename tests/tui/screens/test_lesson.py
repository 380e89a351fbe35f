import pytest
from PIL import Image, ImageSequence

from reverie.engine.lessons.course import is_done
from reverie.engine.settings import resolve
from reverie.engine.training.request import RunRequest


def lesson(name, changes=None, out=None):
    return RunRequest(resolve(name, {"run.threads": 1} | (changes or {})), out)


def test_a_learner_solves_a_task_and_finishes(use, tmp_path):
    async def script(user):
        await user.until("0 updates")
        assert "╭─ No hidden units" in user.text.splitlines()[1] and "Four linear" in user.text.splitlines()[1]
        await user.press("n", "n")
        await user.until("Both losses stick")
        await user.press("n", "n")
        await user.until("Not yet.")

        await user.press("right")  # The learning rate, which is no help.
        await user.until(lambda: "◀ 0.2 ▶" in user.text and "skip ahead" in user.text)
        await user.press("up", "right", "n")
        await user.until("Solved.")
        assert "◀ tanh ▶" in user.text and " 0.05 " in user.text, "Only one setting may differ"

        await user.press("N")
        await user.until("Both losses stick")
        assert not is_done("lesson/xor")
        while "n finish" not in user.text:
            await user.press("n")
            await user.until(lambda: "winding" not in user.text)
        await user.press("n")
        await user.until("Lessons: 1 of")
        assert "Lecture 2 · The perceptron" in user.text and "✓ xor" in user.text

    use(script, lesson("lesson/xor", {"preset.pace": 1}), size=(80, 24))
    assert not (tmp_path / "runs").exists()


def test_the_header_names_the_phase_that_the_text_explains(use):
    async def script(user):
        await user.until("0 updates")
        for phase in ("E step", "M step"):
            await user.press("n")
            await user.until(lambda phase=phase: f"{phase} · update 1" in user.text.splitlines()[0])
            assert f"{phase}: " in user.text
        await user.press("T")
        await user.until("paused")
        assert user.snapshot.path

    use(script, lesson("lesson/em"))


@pytest.mark.parametrize("way", ["out", "data", "unfit"])
def test_a_lesson_is_a_plain_run_where_its_steps_do_not_apply(use, tmp_path, way):
    requests = {
        "out": lesson("lesson/xor", {"train.epochs": 1}, tmp_path / "kept"),
        "data": lesson("lesson/xor", {"train.epochs": 1, "data.source": "moons"}),
        "unfit": lesson("lesson/xor", {"train.epochs": 1, "model.entrants": {"other": "model.hidden=[]"}}),
    }

    async def script(user):
        await user.until(lambda: user.snapshot.status == "finished")
        assert "[[steps]]" not in (user.snapshot.path / "config.toml").read_text()

    use(script, requests[way])


def test_the_screen_is_saved_as_the_recording_shows_it(use, reverie):
    async def script(user):
        await user.until("0 updates")
        await user.press("ctrl+s", "enter")
        await user.until("screen-1.png")
        await user.until("Saved")

    use(script, lesson("lesson/em"), size=(80, 24))
    assert reverie("record", "lesson/em", "--out", "steps", "--size", "80x24").status == 0
    saved, recorded = (Image.open(path).convert("RGB") for path in ("screen-1.png", "steps/01.png"))
    assert saved.size == (720, 432) and len(saved.getcolors()) > 20
    assert saved.tobytes() == recorded.tobytes()


def test_a_run_of_several_nets_lists_their_own_settings_and_stays_a_run(use, tmp_path):
    async def script(user):
        await user.until("paused")
        rows = {key.partition(".")[2]: value for key, value, _ in user.app.screen.side.rows}
        assert (rows["no-hidden hidden"], rows["hidden hidden"]) == ("[]", "[4]") and "hidden" not in rows
        first = user.app.worker.current
        await user.press("r")
        assert user.app.worker.current is not first and not user.app.worker.current.script, "It restarts as a run"

    use(script, lesson("lesson/xor", out=tmp_path / "kept"), paused=True)


def test_a_lesson_is_filmed_with_time_to_read(reverie):
    assert "--out must end in .gif" in reverie("record", "lesson/em", "--out", "em.mp4").err
    assert "--size must be" in reverie("record", "lesson/em", "--out", "em.gif", "--size", "3x3").err
    assert reverie("record", "lesson/em", "--out", "em.gif", "--size", "60x18", "--set", "train.epochs=4").status == 0
    with Image.open("em.gif") as film:
        durations = [frame.info["duration"] for frame in ImageSequence.Iterator(film)]
    assert film.size == (540, 324)
    assert len(durations) > 10 and durations[0] > 3000 and min(durations) <= 500
