import pytest

from reverie.engine.lessons.script import Script
from reverie.engine.settings import resolve

PRESET = """
[model]
kind = "mlp"
hidden = [3]
dropout = 0.2

[train]
epochs = 20
batch_size = 50

[data]
source = "moons"

[run]
threads = 1
"""


@pytest.fixture
def written(tmp_path):
    """The script of a teacher's file that has these steps."""

    def write(steps):
        path = tmp_path / "mine.toml"
        path.write_text(PRESET + steps, encoding="utf-8")
        return Script.of(resolve(path))

    return write
