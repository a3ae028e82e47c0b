"""What the commands and the gateway cost, and `replay` and `export` beside the last release."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import psutil

from benchmarks import files
from benchmarks.rig import Rig, cpu_of, message
from benchmarks.rows import Row
from lowtide.config.sources import without_deployment
from lowtide.simulate import ZONE, simulate_study

RELEASE = "3b75fbb"
_ROOT = Path(__file__).parent.parent
_LOWTIDE = sys.executable, "-m", "lowtide.cli"
# A child's peak memory starts from its parent's, so a small program stands between.
_METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024)
"""


class Cost(NamedTuple):
    cpu_s: float
    peak_mb: float


def run(folder, environment, *arguments):
    """Return the cost of a command with the processes that it starts. It must succeed."""
    command = [sys.executable, "-c", _METER, *_LOWTIDE, *map(str, arguments)]
    environment = without_deployment(os.environ) | environment
    printed = subprocess.check_output(command, cwd=folder, env=environment)
    return Cost(*map(float, printed.split()))


def measure(repeats):
    """Every row is of one run, since each takes seconds."""
    with TemporaryDirectory() as name:
        return [*beside_release(Path(name)), *simulated(Path(name))]


def beside_release(folder):
    if not (data := os.environ.get("LOWTIDE_REFERENCE_DATA")):
        print(f"Left out the rows beside {RELEASE}: set LOWTIDE_REFERENCE_DATA.", file=sys.stderr)
        return []
    tree = subprocess.check_output(["git", "archive", RELEASE], cwd=_ROOT)
    subprocess.run(["tar", "-x"], input=tree, cwd=folder, check=True)
    layers = (str(folder / each) for each in ("services", "streaming", "state", "methods"))
    students = sorted(Path(data, "studentlife").absolute().glob("*.csv*"))
    wearers = Path(data, "fitabase").absolute()

    def cpu_seconds(name, environment):
        (here := folder / name).mkdir()
        replay = "replay", "--timezone", ZONE, "--out", "results"
        # It compiles Python's bytecode and Numba's functions, which later runs find on disk.
        run(here, environment, "demo")
        spent = [run(here, environment, *replay, *paths).cpu_s for paths in (students, [wearers])]
        with _up(here, environment) as servers_cpu:
            run(here, environment, "send", *students)
            _wait_until_idle(servers_cpu)
            before = servers_cpu()
            return [*spent, run(here, environment, "export").cpu_s + servers_cpu() - before]

    works = "`replay` of StudentLife", "`replay` of Fitabase", "`export` of StudentLife"
    old, new = cpu_seconds("old", {"PYTHONPATH": os.pathsep.join(layers)}), cpu_seconds("new", {})
    return [
        Row(f"{work}, beside {RELEASE}", "x", [then / now], 2, 5, details={"cpu_s": [then, now]})
        for work, then, now in zip(works, old, new, strict=True)
    ]


@contextmanager
def _up(folder, environment):
    """Run `lowtide up`. The value gives the CPU seconds of all its processes so far."""
    command = [*_LOWTIDE, "up", "--timezone", ZONE]
    environment = without_deployment(os.environ) | environment
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as up:
        try:
            if not any(b"Sign in" in line for line in up.stdout):
                raise OSError("`lowtide up` did not start.")
            parent = psutil.Process(up.pid)
            yield lambda: sum(map(cpu_of, [parent, *parent.children(recursive=True)]))
        finally:
            up.terminate()


def _wait_until_idle(cpu_seconds):
    """Wait for the days that the worker has put off, and for the job."""
    before = 0
    while (now := cpu_seconds()) - before > 0.5:
        before = now
        time.sleep(3)


def simulated(folder):
    """Each work runs at a tenth of its size and then at all of it."""
    costs = {}

    def note(work, size, unit, cost):
        costs.setdefault((work, unit), []).append((size, cost))

    with Rig() as rig:
        stack = rig.stack

        def lowtide(*arguments):
            return run(folder, stack.environment | {"LOWTIDE_BACKUP_KEY": "0" * 32}, *arguments)

        for people in (10, 100):
            # The larger study begins with the smaller one's people, and repeats are harmless.
            rig.drain(map(message, simulate_study(people, last_day=date(2025, 1, 28))))
            for command in (["status"], ["export"], ["report"], ["backup", f"{people}.backup"]):
                note(f"`{command[0]}`", people, "people", lowtide(*command))
            tables = "lowtide-export/features.csv", "lowtide-export/labels.csv"
            cost = lowtide("behavior", "evaluate", *tables, "--permutations", 0)
            note("`behavior evaluate` with no shuffles", people, "people", cost)
        for count in (1000, 10_000):
            files.documents(path := folder / "documents.csv", count)
            note("`text train`", count, "posts", lowtide("text", "train", path, "--out", "m.ss3"))
        for kind, (write, name, most) in files.KINDS.items():
            for count in (most // 10, most):
                write(path := folder / name, count)
                cost = lowtide("send", path, "--participant", f"{write.__name__}-{count}")
                note(f"`send` of {kind}", count, "rows", cost)
        for work, size, cost in _gateway(stack, folder):
            note(work, size, "rows", cost)
        for service in stack.services.values():
            service.process.stop()
        for people in (10, 100):
            note("`restore`", people, "people", lowtide("restore", f"{people}.backup", "--replace"))
    return [
        Row(
            f"{work}, {size:,} {unit}",
            "CPU s",
            [large.cpu_s],
            higher_is_better=False,
            details={"peak_mb": large.peak_mb, "a_tenth": small._asdict()},
        )
        for (work, unit), ((_, small), (size, large)) in costs.items()
    ]


def _gateway(stack, folder):
    """Yield the cost to `lowtide serve` of one request on each route that takes data."""
    address, keys = stack.serve(), stack.environment
    server = psutil.Process(stack.services["`lowtide serve`"].process.pid)

    def post(path, body):
        token = {"Authorization": f"Bearer {keys['LOWTIDE_GATEWAY_TOKEN']}"}
        before = cpu_of(server)
        with urlopen(Request(address + path, body, token)) as response:
            assert json.load(response)["refused"] == 0
        return Cost(cpu_of(server) - before, server.memory_info().rss / 2**20)

    def events(count):
        files.events(path := folder / "request.jsonl", count)
        return post("/v1/events", path.read_bytes())

    def upload(count):
        rows = [dict(zip(files.FIX_COLUMNS.split(), f, strict=True)) for f in files.fixes(count)]
        form = urlencode({"device_id": f"phone-{count}", "data": json.dumps(rows)})
        return post(f"/index.php/1/{keys['LOWTIDE_AWARE_KEY']}/locations/insert", form.encode())

    for work, request in {"`POST /v1/events`": events, "A phone's upload": upload}.items():
        request(10)  # The first connects to Kafka.
        yield from ((work, count, request(count)) for count in (2000, 20_000))
