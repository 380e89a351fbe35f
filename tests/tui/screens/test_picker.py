from pathlib import Path

import pytest
from textual import events


def test_a_file_and_its_target_are_chosen_and_trained_on(use):
    rows = [f"{n % 7 + 0.5},{n * n % 11},{'[red]yes' if n % 7 > 3 else 'no'}" for n in range(60)]
    Path("mine.csv").write_text("\n".join(["[b]size\x1b[2J,weight,answer", *rows]))

    async def script(user):
        await user.press("m", "l", "p", "ctrl+f")
        await user.until("60 rows")
        assert "[b]size" in user.text and "[red]yes" in user.text and "\x1b" not in user.text
        await user.press("enter", "u")
        await user.until("needs a target")
        await user.press("end", "enter")
        await user.until("•answer")
        await user.press("u", "tab")
        await user.until("•target")
        form = user.app.screen.form
        form.fill(form.items, "train.epochs")
        await user.press("enter")
        await user.enter("two")
        await user.until("train.epochs must be")
        await user.enter("2")
        await user.press("ctrl+r")
        await user.until("✓ finished")
        assert user.snapshot.summary.epochs == 2
        assert user.snapshot.summary.data["columns"]["answer"] == "target"

    use(script)


def _write_houses():
    rows = [f"{100_000 + 1800 * (n * 7 % 60)},{'ABC'[n % 3]},{40.5 + n * 7 % 60}" for n in range(60)]
    Path("houses.csv").write_text("\n".join(["price,town,area", *rows]))


@pytest.mark.parametrize("search", ["", "family-trees", "zzz"])
def test_data_that_is_chosen_first_leads_to_a_preset_that_predicts(use, search, monkeypatch):
    _write_houses()

    async def script(user):
        started = []
        monkeypatch.setattr(user.app, "start", started.append)
        await user.press(*search, "ctrl+f")
        await user.until("press enter")
        await user.press("enter", "down", "enter")
        await user.until("•price")
        await user.press("enter")
        await user.until("learns to predict price")
        await user.press("enter")
        await user.until(lambda: started)
        assert (started[0].settings.preset.name, started[0].settings.data.target) == ("mlp", "price")

    use(script, size=(80, 24))


def test_a_preset_that_needs_a_target_asks_for_it_and_one_that_cannot_take_the_file_says_so(use):
    _write_houses()

    async def script(user):
        await user.press("ctrl+f")
        await user.until("60 rows")
        await user.press("enter", "enter")
        await user.until("Yours")
        await user.press(*"family-trees")
        await user.until("This model is for")
        await user.press("escape", *"csv", "enter")
        await user.until("mlp needs a target")
        assert "60 rows" in user.text and user.app.worker.current is None

    use(script)


def test_search_course_order_palette_and_looks(use):
    async def script(user):
        await user.press("ctrl+l")
        await user.until("Lecture 12")
        await user.press(*"zzq")
        await user.until("no preset matches")
        await user.press("enter", "escape", "question_mark")
        await user.until("Search the presets")
        ground = user.app.look.ground
        await user.press("escape", "ctrl+p")
        await user.enter("light dark")
        await user.until(lambda: user.app.look.ground != ground)
        assert user.app.worker.current is None

    use(script, size=(80, 24))


def test_keys_that_arrive_together_are_all_typed(use):
    """As they do over a slow link. Alone, q quits and / goes to the search."""

    async def script(user):
        for key, character in [*zip("seq", "seq", strict=True), ("slash", "/"), ("question_mark", "?")]:
            user.app.post_message(events.Key(key, character))
        await user.until("seq/?")
        await user.press("escape", *"xor", "tab")
        await user.until("▶ Train")
        await user.press("down")
        await user.until("It takes")
        await user.press("escape", "escape", "q")
        assert user.app.return_code == 0

    use(script, size=(80, 24))


def test_a_file_with_ambiguous_dates_can_be_settled(use):
    rows = [f"{n % 12 + 1:02}/{n % 11 + 1:02}/2024,{n * n % 17 + 0.5},{n % 2}" for n in range(60)]
    Path("mine.csv").write_text("\n".join(["when,size,label", *rows]))

    async def script(user):
        await user.press("m", "l", "p", "ctrl+f")
        await user.until("data.dates")
        await user.press("enter", "d", "down", "enter")
        await user.until(lambda: "60 rows" in user.text and "data.dates" not in user.text)
        await user.press("u")
        await user.until("Yours")
        assert "day-first" in user.text

    use(script, size=(120, 60))
