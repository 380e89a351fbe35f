from reverie.engine.settings import resolve
from reverie.engine.training.request import RunRequest
from reverie.tui.panes.side import live_keys


def test_walking_a_large_net_turns_to_its_diagram_and_keys_choose_within_it(use, tiny):
    async def script(user):
        await user.until(lambda: user.snapshot.status == "paused" and "filters" in user.text)
        assert "network" not in user.snapshot.views
        await user.press("comma")
        await user.until("passes its activity on")
        await user.until("The weight from h₁ to y:0")
        await user.press("comma")
        await user.until("goes back through the same weights")
        await user.press("j", "j", "J", "F")
        await user.until("The weight from h₃ to y:1")
        await user.until("case 32 of 32")
        await user.press("L")
        await user.until("The weight from x₃ to h₂")

    use(script, tiny({"train.batch_size": 32}), paused=True)


def test_a_small_net_and_its_rule_are_in_sight_from_the_start(use):
    async def script(user):
        await user.until("The weight from h₁ to y")
        await user.until("forward ▸ backward ▸ update")

    use(script, RunRequest(resolve("mlp", {"data.source": "xor", "model.hidden": [4]})), paused=True)


def test_a_setting_that_a_schedule_replaces_is_not_offered():
    assert "model.cd_steps" in live_keys(resolve("rbm"))
    assert "model.cd_steps" not in live_keys(resolve("rbm", {"model.cd_schedule": [1, 10]}))
