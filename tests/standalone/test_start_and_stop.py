"""The first and the last moments of a local stack."""

import subprocess
import sys

import pytest

from lowtide.admin.sending import FileSender
from lowtide.config import Study
from lowtide.importers import ImportOptions, open_sources
from lowtide.local.stack import LocalStack
from tests.studies import clean_environment
from tests.up import read_until

pytestmark = pytest.mark.slow

HURRIED_DEMO = """
import itertools
from lowtide.cli import main
from lowtide.standalone import demo, up

def posts():
    yield "sim-1", "Hello"
    print("Posting", flush=True)
    yield from itertools.repeat(("sim-1", "Hello"))

up.fill, demo._POST_EVERY_S, demo.later_posts = lambda *_: None, 0.01, posts
main()
"""


def test_send_waits_for_a_worker_that_is_starting(tmp_path):
    (tmp_path / "roster.csv").write_text("participant,start\np,2026-03-01\n")
    (tmp_path / "phq.csv").write_text("participant,date,phq9_total\np,2026-03-02,3\n")
    sources, warnings = open_sources([*tmp_path.glob("*.csv")], ImportOptions()), []
    with LocalStack(tmp_path, Study(), None) as stack:
        sender = FileSender(stack.connections, stack.cluster, warnings.append)
        assert len([*sender.send(sources, lambda source: source.read())]) == 2
    assert sender.is_checked and not warnings


def test_the_demo_says_nothing_when_it_is_ended(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", HURRIED_DEMO, "up", "--demo"],
        cwd=tmp_path,
        env=clean_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as up:
        try:
            read_until(up, "Posting")
        finally:
            up.terminate()
        assert up.stdout.read() == ""
