"""What a small command leaves undone, so that it takes little longer than importing torch."""

import json
import subprocess
import sys

import pytest

UNNEEDED = {"sklearn", "matplotlib", "pandas", "PIL", "Bio", "textual", "plotext", "sympy", "torch._dynamo"}
ONLY_TO_COMPILE = {"scipy.linalg", "numba.np.arraymath"}
WATCHED = """
import atexit, json, sys
from reverie.tui.commands import main
atexit.register(lambda: print(json.dumps(list(sys.modules))))
main()
"""
LITTERING = """
import gc, sys
from reverie.tui import overheads
overheads.avoid()

class Cycle:
    def __del__(self):
        print("collected", end="")

getattr(overheads, sys.argv[1], gc.collect)()
cycle = Cycle()
cycle.itself = cycle
del cycle
others = [[] for _ in range(100_000)]
print(" in time", end="")
sys.exit(3)
"""


def python(folder, program, *arguments):
    return subprocess.run([sys.executable, "-c", program, *arguments], cwd=folder, capture_output=True, text=True)


def imported_by(folder, *arguments):
    done = python(folder, WATCHED, *arguments)
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout.splitlines()[-1]))


def test_a_command_imports_only_what_it_uses(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b,kind\n" + "".join(f"{i % 7}.5,{i % 11},{'xy'[i % 2]}\n" for i in range(60)))
    training = ["--data", "rows.csv", "--target", "kind", "--set", "train.epochs=2", "--set", "preset.pace=0"]
    running = imported_by(tmp_path, "run", "mlp", *training, "--out", "run")
    answering = imported_by(tmp_path, "predict", "run", "--data", "rows.csv", "--out", "answers.csv")
    for modules in running, answering:
        assert not modules & UNNEEDED
        schemas = {name for name in modules if name.startswith("reverie.engine.models.") and name.endswith(".settings")}
        assert schemas == {"reverie.engine.models.supervised.settings"}
    assert not answering & ONLY_TO_COMPILE


@pytest.mark.parametrize("after_imports", ["settle", "collect"])
def test_garbage_is_collected_after_the_imports_and_a_quick_exit_keeps_the_status(tmp_path, after_imports):
    done = python(tmp_path, LITTERING, after_imports)
    assert (done.returncode, done.stdout, done.stderr) == (3, "collected in time", "")


def test_a_file_that_the_users_code_left_open_is_written_at_exit(tmp_path):
    (tmp_path / "own.py").write_text("log = open('log.txt', 'w')\nlog.write('kept')\ndef note(): pass\n")
    done = python(tmp_path, WATCHED, "run", "mlp", "--set", "model.class=own.py:Absent")
    assert "Absent" in done.stderr
    assert (tmp_path / "log.txt").read_text() == "kept"
