import asyncio
import time

import pytest

from reverie.engine.settings import resolve
from reverie.engine.training.request import RunRequest
from reverie.tui.app import Reverie

TINY = {"data.source": "digits8", "model.hidden": [12], "train.epochs": 3, "train.patience": 0, "run.threads": 1}


class User:
    """Presses keys in the app, and reads its screen."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def text(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def snapshot(self):
        return self.app.worker.current.control.snapshot

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def enter(self, text):
        """Replace what is in the focused box, and accept it."""
        self.app.focused.value = text
        await self.pilot.pause(0)
        await self.press("enter")

    async def until(self, condition):
        deadline = time.monotonic() + 60
        while not (condition in self.text if isinstance(condition, str) else condition()):
            assert time.monotonic() < deadline and self.app.is_running, f"Waited for {condition}:\n{self.text}"
            await asyncio.sleep(0.05)


@pytest.fixture
def tiny():
    return lambda changes=None, out=None: RunRequest(resolve("mlp", TINY | (changes or {})), out)


@pytest.fixture
def use(monkeypatch):
    """Runs `script(user)` in the app, and returns once its run has been saved."""
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)

    def run(script, request=None, *, size=(120, 40), paused=False):
        async def drive():
            async with app.run_test(size=size) as pilot:
                await script(User(pilot))

        app = Reverie(request, paused=paused)
        asyncio.run(drive())  # It waits for the worker's thread.

    return run
