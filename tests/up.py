"""Runs `lowtide up --data` as its user would, and kills it as a crash would."""

import re
import shlex
import subprocess
import time
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from lowtide.client import Producer, Subscriber
from lowtide.config.sources import STACK_FILE
from tests.backups import KEY
from tests.samples import LOW_POST, posts
from tests.studies import LOWTIDE, clean_environment


@dataclass
class Up:
    process: subprocess.Popen
    printed: str
    folder: Path

    def __getitem__(self, name):
        return self.variables[f"LOWTIDE_{name}"]

    @property
    def variables(self):
        words = shlex.split((self.folder / STACK_FILE).read_text())
        return dict(word.split("=", 1) for word in words if word != "export")

    @property
    def console(self):
        return re.search(r"are at (\S+)", self.printed)[1]

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in [psutil.Process(self.process.pid), *self.children()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def send(self, participant):
        with Producer(self["KAFKA"]) as producer:
            for post in posts(participant, [LOW_POST] * 5):
                producer.send(post)

    def alerts(self, group=None):
        with Subscriber(self["KAFKA"], group=group, follow=False) as subscriber:
            return list(subscriber)


def read_until(process, words):
    printed = ""
    while words not in printed:
        line = process.stdout.readline()
        assert line, printed
        printed += line
    return printed


@contextmanager
def running_up(folder, *options, variables=None):
    """Yield the running study. Meanwhile this process is in `folder`, where clients find it."""
    with (
        chdir(folder),
        subprocess.Popen(
            [*LOWTIDE, "up", "--data", "my study", *options],
            cwd=folder,
            env=clean_environment() | {"LOWTIDE_BACKUP_KEY": KEY} | (variables or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process,
    ):
        up = Up(process, "", folder)
        try:
            up.printed = read_until(process, "Sign in")
            yield up
        finally:
            if process.poll() is None:
                up.kill()


def eventually(read, patience_s=180):
    deadline = time.monotonic() + patience_s
    while not (found := read()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return found
