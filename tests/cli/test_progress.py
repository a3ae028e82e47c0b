import os
import pty
import subprocess
import sys
from contextlib import suppress

PROGRAM = """
from lowtide.wording.progress import working
with working("Counting"):
    print("a result")
"""
COMMAND = [sys.executable, "-c", PROGRAM]


def test_progress_goes_to_the_terminal_and_results_stay_in_their_pipe():
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(COMMAND, env=environment, stdout=subprocess.PIPE, stderr=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # Linux's way of ending a terminal's output.
        while more := os.read(ours, 4096):
            shown += more
    os.close(ours)
    assert b"Counting" in shown and done.stdout == b"a result\n"


def test_no_progress_goes_to_a_pipe_even_if_colour_is_forced():
    environment = os.environ | {"TERM": "xterm", "FORCE_COLOR": "1"}
    done = subprocess.run(COMMAND, env=environment, capture_output=True)
    assert (done.stdout, done.stderr) == (b"a result\n", b"")
