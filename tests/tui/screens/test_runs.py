from pathlib import Path

from reverie.engine import load
from reverie.engine.training.request import RunRequest

SMALL = ["mlp", "--data", "digits8", "--epochs", 2, "--set", "model.hidden=[8]", "--threads", 1]


def test_two_runs_are_compared_and_one_is_opened(use, reverie):
    for name, rate in (("slow", 0.0001), ("fast", 0.1)):
        reverie("run", *SMALL, "--set", f"train.learning_rate={rate}", "--out", f"runs/{name}")

    async def script(user):
        await user.press("ctrl+o")
        await user.until("slow")
        await user.press("space", "down", "c")
        await user.until(lambda: "A: fast" in user.text and user.text.count(" filters ") == 2)
        first, second = (pane.view.images for pane in user.app.screen.sides)
        assert (first == load("runs/fast").view("filters").images).all() and (first != second).any()
        await user.press("right")
        await user.until(lambda: user.text.count(" confusion ") == 2)
        await user.until("unlikely to be")
        assert any(line.split()[-4:-1] == ["train.learning_rate", "0.1", "0.0001"] for line in user.text.splitlines())
        await user.press("escape", "enter")
        await user.until("✓ finished")
        assert user.snapshot.path.name == "slow"

    use(script)


def test_a_sweep_is_ranked_sorted_and_opened(use, reverie):
    grid = ["--grid", "train.learning_rate=0.0001,0.1", "--grid", "train.momentum=0.5,0.9"]
    best = reverie("sweep", *SMALL, *grid, "--out", "sweep", "--json").json["best"]

    async def script(user):
        await user.until("4 of 4 trials done")
        await user.until("learning_rate × momentum")
        assert " 0.1 " in user.text.splitlines()[2]
        await user.press("s")
        assert " 0.0001 " in user.text.splitlines()[2]
        await user.press("enter")
        await user.until("✓ finished")
        assert str(user.snapshot.path) == best
        await user.press("escape")
        await user.until("4 of 4 trials done")

    use(script, RunRequest(run=Path("sweep"), read_only=True))
