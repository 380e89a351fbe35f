import subprocess
import sys

from reverie.engine import processes

CHILD = """
import signal, time
from reverie.engine import processes
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start with it ignored.
processes.heed_interrupts()
try:
    print("ready", flush=True)
    for _ in range(1200):
        time.sleep(0.05)
except KeyboardInterrupt:
    print("interrupted")
"""
PARENT = f"""
import subprocess, sys
from reverie.engine import processes
command = [sys.executable, "-c", {CHILD!r}]
child = subprocess.Popen(command, stdout=subprocess.PIPE, creationflags=processes.INTERRUPTIBLE, text=True)
child.stdout.readline()
processes.interrupt(child.pid)
print(child.stdout.read())
"""


def test_an_interrupt_reaches_the_child_alone_and_lets_it_clean_up():
    """The parent is started apart, so that on Windows it has a console."""
    parent = processes.start_apart([sys.executable, "-c", PARENT], stdout=subprocess.PIPE)
    assert parent.communicate()[0].split() == [b"interrupted"]
    assert parent.returncode == 0
