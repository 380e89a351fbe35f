"""The app in a real pseudo-terminal, which stalls, vanishes and lacks colours as real ones do."""

import getpass
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.log import MetricLog

termios = pytest.importorskip("termios")
from benchmarks.terminal import REVERIE, Terminal  # noqa: E402

LONG = "open mlp --data digits8 --epochs 100000 --set train.patience=0 --set model.hidden=[8] --threads 1 --out run"
SSHD = shutil.which("sshd", path=f"{os.defpath}:/usr/sbin")


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def logged_step(folder):
    log = MetricLog(folder.log)
    log.read()
    return log.step


def assert_restored(terminal):
    output = bytes(terminal.output)
    for mode in (b"1049", b"1000", b"1003", b"1006", b"2004"):
        assert output.rindex(b"\x1b[?%bl" % mode) > output.rindex(b"\x1b[?%bh" % mode)
    assert output.rindex(b"\x1b[?25h") > output.rindex(b"\x1b[?25l")
    assert termios.tcgetattr(terminal.master) == terminal.modes


def assert_carried_on(folder):
    wait_until(lambda: (folder.path / "background.log").exists() and folder.is_live())
    step = folder.summary().steps
    wait_until(lambda: logged_step(folder) > step * 1.05)


@pytest.fixture
def folder(own_folders):
    folder = RunFolder("run")
    yield folder
    if folder.path.exists():
        folder.stop()


def test_a_hang_up_even_while_loading_hands_the_run_to_the_background(folder):
    with Terminal(REVERIE, *LONG.split()) as terminal:
        terminal.expect("loading")
        terminal.hang_up()
        assert terminal.finish() == 128 + signal.SIGHUP
    assert_carried_on(folder)


def test_a_paused_run_is_silent_and_ends_with_a_terminal_that_sends_no_signal(folder):
    with Terminal(REVERIE, *LONG.split(), "--paused", controlling=False) as terminal:
        terminal.expect("epoch ")
        terminal.ask(".", "step 1")
        wait_until(lambda: not terminal.listen(1))
        terminal.hang_up()
        terminal.finish()
    assert (folder.summary().status, folder.summary().steps) == ("stopped", 1)
    assert not (folder.path / "background.log").exists()


def test_training_goes_on_behind_a_stalled_terminal_and_sigterm_saves_it(folder):
    with Terminal(REVERIE, *LONG.split()) as terminal:
        terminal.expect("epoch ")
        terminal.stall(True)
        terminal.type("z" * 12)  # Each redraws the window: together, more writes than Textual's own queue holds.
        step = logged_step(folder)
        wait_until(lambda: logged_step(folder) > step + 2000)
        terminal.process.terminate()
        wait_until(lambda: not folder.is_live())
        terminal.stall(False)
        assert terminal.finish() == 143
        assert_restored(terminal)
    assert folder.summary().status == "stopped" and folder.summary().steps > step + 2000


@pytest.mark.parametrize(
    ("environment", "forbidden"),
    [
        ({"NO_COLOR": "1"}, rb"\x1b\[(\d+;)*([34][0-8]|9[0-7])[;m]"),
        ({"TERM": "xterm", "LANG": "C"}, rb"[34]8;[25];|[\x80-\xff]"),
    ],
)
def test_a_plainer_terminal_gets_only_what_it_can_show(environment, forbidden):
    with Terminal(REVERIE, size=(80, 24), **environment) as terminal:
        terminal.expect("a few words")
        terminal.expect("Presets")
        terminal.type("\x03")
        assert terminal.finish() == 0
        assert not re.search(forbidden, terminal.output)
        assert_restored(terminal)


def test_the_picker_loads_no_torch_and_its_first_frame_needs_no_numpy():
    code = (
        "import sys; from reverie.tui.app import launch; import reverie.tui.screens.picker;"
        "import reverie.tui.screens.training; early = [name for name in ('numpy', 'plotext') if name in sys.modules];"
        "launch(None); print('loaded:', early, 'torch' in sys.modules)"
    )
    with Terminal(sys.executable, "-c", code) as terminal:
        terminal.expect("Presets")
        terminal.type("q")
        terminal.finish()
        assert b"loaded: [] False" in terminal.output


@pytest.mark.skipif(not (SSHD and os.environ.get("REVERIE_TEST_SSH")), reason="set REVERIE_TEST_SSH=1, with sshd")
def test_a_killed_ssh_client_costs_no_run(folder):
    """Run as root, sshd needs its folder /run/sshd to exist."""
    here = Path.cwd()
    for name in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", name], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    Path("known").write_text(f"[127.0.0.1]:{port} {Path('host.pub').read_text()}")
    Path("config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {here}/host\nAuthorizedKeysFile {here}/user.pub\nPidFile none\n"
        "StrictModes no\nAuthenticationMethods publickey\nDisableForwarding yes\n"
    )
    remote = f"cd {shlex.quote(str(here))} && {shlex.join([REVERIE, *LONG.split()])}"
    client = (
        f"ssh -tt -F none -i user -o IdentitiesOnly=yes -o IdentityAgent=none -o UserKnownHostsFile=known -p {port}"
    )
    with subprocess.Popen([SSHD, "-D", "-e", "-f", here / "config"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert "listening" in (said := server.stderr.readline()), said
            with Terminal(*client.split(), f"{getpass.getuser()}@127.0.0.1", remote) as terminal:
                terminal.expect("epoch ")
                terminal.process.kill()
            assert_carried_on(folder)
        finally:
            server.terminate()
