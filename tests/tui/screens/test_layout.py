"""The picture has the room, and what stands around it is true."""

import re

from reverie.engine.pictures import previews
from reverie.engine.settings import catalogue, resolve
from reverie.engine.training.request import RunRequest
from reverie.tui.drawing.look import DARK, look_for
from reverie.tui.drawing.views import draw
from reverie.tui.panes.lines import spelt


def test_fixed_settings_fold_away_and_a_dialog_leaves_the_picture_in_sight(use, tiny):
    async def script(user):
        await user.until(lambda: "learning rate" in user.text and "↓ truth" in user.text)
        assert user.app.screen.states.size.width == 120 and "batch size" not in user.text
        assert {"phase", "about"} <= set(user.text.splitlines()[-1].split())
        await user.press("tab")
        await user.until(lambda: re.search("batch size +all", user.text))
        await user.press("escape")
        await user.until(lambda: user.app.screen.states.size.width == 120 and "↓ truth" in user.text)
        await user.pilot.pause()
        picture = user.text.splitlines()[22:35]
        await user.press("i")
        await user.until("In sight")
        assert user.text.splitlines()[22:35] == picture and "q quit" not in user.text
        await user.press("escape", "question_mark")
        await user.until(lambda: all(group in user.text for group in ("Training", "Looking", "Keeping", "Anywhere")))

    use(script, tiny({"train.batch_size": 0}), paused=True)


def test_the_header_counts_epochs_as_the_curves_do(use):
    async def script(user):
        await user.until("✓ finished")
        assert user.snapshot.epoch < user.snapshot.summary.epochs
        await user.until(f"finished  epoch {user.snapshot.summary.epochs} ")

    values = {"data.source": "digits8", "model.hidden": [8, 8], "train.epochs": 1, "run.threads": 1}
    use(script, RunRequest(resolve("deep-autoencoder", values | {"train.pretrain_epochs": 1})))


def test_the_picker_shows_whole_summaries_a_preview_and_what_enter_does(use):
    async def script(user):
        await user.until(lambda: user.app.screen.preview.view is not None)
        await user.press(*"collaborative")
        summary = resolve("matrix-factorization").preset.summary
        await user.until(lambda: summary in " ".join(re.sub("[│┃]", "", user.text).split()))
        await user.press("tab", "down")
        await user.until("enter edit")

    use(script, size=(80, 24))


def test_every_stored_preview_is_of_a_preset_and_can_be_drawn():
    stored = set(previews.path_of("rbm").parent.iterdir())
    assert stored <= {previews.path_of(info.name) for info in catalogue()} and len(stored) > 30
    assert all(draw(previews.read(path)[1], 50, 16, DARK).rows != draw(None, 50, 16, DARK).rows for path in stored)


def test_in_ascii_arrows_are_not_shown_as_other_keys():
    assert spelt("←→", look_for("256", ascii=True)) == "left/right" and spelt("←→", DARK) == "←→"
