"""A whole job, by keys alone."""

from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pytest

from reverie.engine import load, train
from reverie.engine.data.write import pictures_in, write
from reverie.engine.interactive.offers import offer_of
from reverie.engine.runs.folder import RunFolder
from reverie.engine.settings import resolve
from reverie.engine.training.request import RunRequest
from reverie.tui import jobs
from reverie.tui.screens.job import Job

ROWS = [f"{n % 7 + 0.5},{n * n % 11}" for n in range(60)]


@pytest.fixture
def in_this_process(reverie, monkeypatch):
    """Saves each job the seconds that it takes to load torch."""

    async def perform(words):
        with redirect_stdout(StringIO()) as output, redirect_stderr(StringIO()) as remarks:
            status = reverie(*words).status
        return jobs.Result(status, output.getvalue(), remarks.getvalue().splitlines())

    monkeypatch.setattr(jobs, "perform", perform)


@pytest.fixture
def table():
    labelled = (f"{row},{'yes' if n % 7 > 3 else 'no'}" for n, row in enumerate(ROWS))
    Path("mine.csv").write_text("\n".join(["size,weight,answer", *labelled]))
    Path("new rows.csv").write_text("\n".join(["size,weight", *ROWS[:9]]))
    values = {"data.source": "mine.csv", "data.target": "answer", "train.epochs": 2, "run.threads": 1}
    return RunRequest(resolve("softmax", values), Path("run"))


def test_a_csv_is_predicted_as_the_command_does_it_and_nothing_is_overwritten(use, table, reverie):
    Path("new rows-predictions.csv").write_text("precious")

    async def script(user):
        await user.until("u predict")
        await user.until("saved in ./run")
        await user.press("u", "enter", *"new", "enter", "down", "down", "enter")
        await user.enter("mine.csv")
        await user.until("never overwritten")
        await user.press("escape", "ctrl+r")
        await user.until("Wrote 9 rows to")
        await user.until("p_yes")

    use(script, table, size=(80, 24))
    assert Path("new rows-predictions.csv").read_text() == "precious"
    assert Path("new rows-predictions-2.csv").read_text() == reverie("predict", "run", "--data", "new rows.csv").out


def test_jobs_are_found_by_name_from_the_picker_and_say_what_went_wrong(use, table, in_this_process):
    Path("wrong.csv").write_text("colour\nred\n")

    async def job(user, name):
        await user.press("ctrl+p")
        await user.enter(name)

    async def script(user):
        await job(user, "predict")
        await user.until("there is none yet")
        train("softmax", "mine.csv", target="answer", epochs=2, out="far/away")
        await user.press("escape")
        await job(user, "eval")
        await user.until("with which run?")
        await user.press("enter")
        await user.until("Baseline, always")
        await job(user, "predict")
        await user.enter("wrong")
        await user.press("enter")
        await user.until(lambda: "As a command" in user.text and "'size'" in user.text)
        assert not list(Path().glob("*predictions*"))
        await job(user, "export")
        Path("away-weights.npz").write_text("made meanwhile")
        await user.press("enter")
        await user.until("already exists")
        await user.press("down", "delete", "enter")
        await user.until("Wrote ")

    use(script)
    assert np.load("away-weights-2.npz").keys() == load("far/away").export().keys()


def test_an_onnx_export_spares_the_file_that_goes_beside_it(use, table):
    Path("net.encoding.json").write_text("precious")

    async def script(user):
        await user.until("✓ finished")
        await user.press("ctrl+p")
        await user.enter("export")
        await user.press("down", "enter")
        await user.enter("net.onnx")
        await user.press("ctrl+r")
        await user.until("net.encoding.json already")

    use(script, table, size=(200, 24))
    assert Path("net.encoding.json").read_text() == "precious"


def test_a_word_can_be_typed_in_place_of_a_file_and_choices_are_listed(use, in_this_process):
    Path("text.txt").write_text("".join(f"the cat sat on {a} {b}\n" for a in "abcdef" for b in "uvwxyz"))

    async def script(user):
        await user.until("✓ finished")
        await user.press("ctrl+p")
        await user.enter("similar")
        await user.enter("cat")
        await user.until("auto, hamming, cosine")
        await user.press("enter")
        await user.until("Wrote 1 row")

    values = {"data.source": "text.txt", "train.epochs": 1, "run.threads": 1}
    use(script, RunRequest(resolve("word-embeddings", values), Path("run")))
    assert Path("cat-neighbours.csv").read_text().splitlines()[1].startswith("cat,")


def test_an_answer_that_cannot_be_shown_does_not_end_the_app(use, monkeypatch):
    async def perform(words):
        return jobs.Result(0, "", ["Wrote a file, which has since been moved."])

    async def script(user):
        user.app.push_screen(Job("sample", jobs.InHand(Path("run"))))
        await user.until("Press enter")
        await user.press("enter")
        await user.until("cannot be shown here")

    monkeypatch.setattr(jobs, "perform", perform)
    use(script)


def test_a_series_is_forecast_and_offers_nothing_to_touch(use, in_this_process):
    async def script(user):
        await user.until(lambda: "u forecast" in user.text and "✓ finished" in user.text)
        assert "t touch" not in user.text
        await user.press("t")
        await user.until("nothing to touch")
        await user.press("ctrl+p")
        await user.enter("sample")
        await user.until("cannot sample")
        await user.press("escape", "ctrl+p")
        await user.enter("forecast")
        await user.press("enter")
        await user.until("Wrote 12 rows")

    use(script, RunRequest(resolve("autoregressive", {"preset.pace": 0}), Path("run")))
    written = np.genfromtxt("run-forecast.csv", delimiter=",", names=True)["prediction"]
    np.testing.assert_allclose(written, load("run").forecast(12), rtol=1e-5)


def test_a_sweep_begins_from_a_run_and_opens_its_leaderboard(use, table):
    async def script(user):
        await user.until("✓ finished")
        await user.press("ctrl+p")
        await user.enter("sweep")
        await user.press("enter")
        await user.enter("0.1,fast")
        await user.until("must be a number")
        await user.enter("0.1,0.001")
        await user.press("enter")
        await user.until("2 of 2 trials done")
        await user.until(lambda: not RunFolder(user.app.screen.path).is_live())
        await user.press("enter")
        await user.until("a extend  esc back")
        await user.press("escape", "escape", "escape")  # Back to the run, which the trial had displaced.
        await user.until(lambda: user.app.worker.current and user.snapshot.path == Path("run").resolve())

    use(script, table)
    trials = [load(path) for path in sorted(Path("runs").glob("sweep-*/trial-*"))]
    assert [run.settings.train.learning_rate for run in trials] == [0.1, 0.001]
    assert all(run.settings.data.target == "answer" and run.summary.epochs == 2 for run in trials)


def test_every_job_takes_its_options_from_its_command():
    flags = {job: jobs.options_of(job) for job in jobs.JOBS}
    assert all("--out" in flags[job] for job, word in jobs.JOBS.items() if word)
    assert flags["predict"]["--data"].required and flags["recall"]["--clean"].is_switch
    assert jobs.arguments(flags["sample"], {"--prompt": ["-a b"], "--count": []}) == ["--prompt=-a b"]


def test_samples_of_pictures_are_offered_as_a_sheet_that_can_be_cut_up_again():
    offer = offer_of(train("boltzmann", epochs=1).model)
    assert "sample" in offer.commands and "predict" not in offer.commands and offer.rows_suffix == ".png"
    for shape in [(7, 5, 3), (1, 600, 2, 3)]:
        pictures = np.random.default_rng(0).integers(0, 256, shape) / 255
        write(Path("sheet.png"), pictures, pictures=pictures)
        np.testing.assert_allclose(pictures_in(Path("sheet.png")), pictures)
