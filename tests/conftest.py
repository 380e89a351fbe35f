import json
import sys
from dataclasses import dataclass

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("posix") and sys.platform == "win32":
        pytest.skip("needs POSIX")
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """Each test has its own working directory, cache and record of trusted code, and finds no named data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path / ".state"))
    monkeypatch.delenv("REVERIE_DATA", raising=False)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture
def reverie(capsys, monkeypatch):
    """Runs the command in this process: reverie("run", "rbm", "--json").json"""
    from reverie.tui.commands import main

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["reverie", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return call
