"""The behaviour rows: nested evaluation, and one run of the periodic job. All data is simulated."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from datetime import date
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.rows import Row
from lowtide.config import Study
from lowtide.features.catalog import SENSORS, Catalog
from lowtide.features.participants import SensorState
from lowtide.features.timeline import DAY, EPOCHS, WHOLE_DAY, day_of
from lowtide.job import run, run_once
from lowtide.job.context import MEASURED, Window
from lowtide.job.predictions import Explainer
from lowtide.local.redis_server import LocalRedis
from lowtide.relevance import evaluation
from lowtide.relevance.base import MOST_LEFT_OUT_SINGLY, Classifier
from lowtide.store import Store
from lowtide.store.connection import RedisServer
from lowtide.store.features import FeatureStore
from lowtide.store.participants import LABELS, Labels, StoredLabel
from lowtide.store.sensors import SENSOR_STATE
from tests.relevance.cohorts import labels_of, noise

EVALUATED, FEATURES, DAYS = 97, 2000, 106
PEOPLE, LABELLED = 10_000, 300
_AS_OF = date(2026, 3, 29)
_MISSING = 0.1
_USUAL = 600  # Lifts the measures of change alerts above what an idle device reports.


def measure(repeats: int = 3) -> list[Row]:
    """Measure the evaluation `repeats` times, and the job once."""
    return [*evaluation_rows(repeats), *job_rows()]


def evaluation_rows(repeats: int) -> list[Row]:
    cohort = noise(0, EVALUATED, DAYS, FEATURES, _MISSING)
    seconds = []
    with _warm_on_one_thread():
        for _ in range(repeats):
            start = time.process_time()
            evaluation.evaluate("relevance", cohort, labels_of(cohort), permutations=0)
            seconds.append(time.process_time() - start)
    work = f"Nested evaluation, {EVALUATED} people, {FEATURES:,} features, {DAYS} days"
    return [Row(work, "CPU s", seconds, must=60, aim=10, higher_is_better=False)]


def job_rows(people: int = PEOPLE, labelled: int = LABELLED) -> list[Row]:
    seconds, peak, details = _first_run(people, labelled)
    few = labelled // 10
    training = {few: _first_run(few, few)[0]["training"], labelled: seconds["training"]}
    growth = (training[labelled] / labelled) / (training[few] / few)
    work = f"One run of the job, {people:,} people, {labelled} labelled"
    details |= {
        "repeats": "one",
        "includes": "Redis, held-out folds, permutation test, evidence and change alerts",
        "days_a_person": Study().behavior.window_days,
        "training_cpu_seconds_by_labelled": training,
        "most_left_out_singly": MOST_LEFT_OUT_SINGLY,
    }
    tenfold = f"Ten times the labelled people ({few} to {labelled}): training and test, per person"
    rows: list[tuple[str, str, float, float | None, float | None]] = [
        (work, "CPU s", seconds["run"], 30, 10),
        (f"{work}: its share in held-out folds", "CPU s", seconds["held_out"], None, None),
        (f"{work}: its share in the permutation test", "CPU s", seconds["test"], None, None),
        (f"{work}: its share in alerts' evidence", "CPU s", seconds["evidence"], None, None),
        (f"{work}: peak memory", "GB", peak, 2, None),
        (tenfold, "x", growth, 1.5, 1),
    ]
    return [
        Row(name, unit, [value], must, aim, higher_is_better=False, details=details)
        for name, unit, value, must, aim in rows
    ]


def _first_run(people: int, labelled: int) -> tuple[dict[str, float], float, dict[str, object]]:
    with TemporaryDirectory() as folder, LocalRedis(Path(folder)) as redis:
        _fill(_open(redis.url), people, labelled)
        # A new process, so that the peak of memory is the job's own.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            return pool.submit(_timed_run, redis.url).result()


def _open(url: str) -> Store:
    store = Store(RedisServer(url), "bench")
    store.register(Study().topics.partitions)
    return store


def _fill(store: Store, people: int, labelled: int) -> None:
    """Store noise, in which one feature in ten also follows the course of the person's class.

    A third of the labelled people are positive, and one in a hundred of the others.
    """
    study, rng = Study(), np.random.default_rng(0)
    names, window = Catalog(study.features).names, study.behavior.window_days
    days = day_of(_AS_OF) - np.arange(window)[::-1]
    shape = (window, len(EPOCHS), len(names))
    histories = rng.normal(size=(2, *shape)) * (np.arange(len(names)) % 10 == 0)
    partitions, watched = list(store), [names.index(name) for name in MEASURED]
    synced = SensorState(latest=dict.fromkeys(SENSORS, (day_of(_AS_OF) + 1) * DAY))
    for number in range(people):
        partition, person = partitions[number % len(partitions)], f"p{number:05}"
        positive = number % (3 if number < labelled else 100) == 0
        table = (100 * (rng.normal(size=shape) + histories[int(positive)])).round()
        table[:, WHOLE_DAY, watched] += _USUAL
        table[rng.random(shape) < _MISSING] = np.nan
        archive, commit = FeatureStore(partition, names), partition.begin()
        archive.declare(commit)
        archive.write([(commit, person)], days, table.astype(np.float32), [1] * window)
        commit.add_to_roster([person])
        SENSOR_STATE.save(commit, {person: synced})
        if number < labelled:
            answers = {"depression": [StoredLabel(0, positive, None, None)]}
            LABELS.save(commit, {person: Labels(answers)})
        commit.run()


def _timed_run(url: str) -> tuple[dict[str, float], float, dict[str, object]]:
    """Return the CPU seconds of each part, the peak of resident memory in GB, and the details."""
    store, seconds = _open(url), dict[str, float]()
    with (
        _warm_on_one_thread(),
        _timing(evaluation, "_permutation_test", seconds, "test"),
        _timing(run, "validate", seconds, "training"),
        _timing(run, "run_change_alerts", seconds, "changes"),
        _timing(Explainer, "evidence", seconds, "evidence"),
        _timing(Classifier, "_leave_out", seconds, "held_out"),
        _timing(Window, "read", seconds, "reading"),
    ):
        redis_start, start = _redis_seconds(store), time.process_time()
        summary = run_once(store, Study(), _AS_OF)
        own, redis = time.process_time() - start, _redis_seconds(store) - redis_start
    seconds["run"] = own + redis
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text("utf-8"))
    details: dict[str, object] = {
        "scored": summary.scored,
        "alerts": summary.alerts,
        "reading_cpu_seconds": seconds["reading"],
        "change_alerts": summary.changes,
        "change_cpu_seconds": seconds["changes"],
        "redis_cpu_seconds": redis,
        "redis_gb_not_in_peak": store.redis.info("memory")["used_memory"] / 1e9,
    }
    return seconds, int(kibibytes) * 1024 / 1e9, details


@contextmanager
def _timing(owner: object, name: str, seconds: dict[str, float], part: str) -> Iterator[None]:
    """Add the CPU time of each call of a function to `seconds[part]`."""
    function, seconds[part] = getattr(owner, name), 0.0

    def timed(*arguments: object) -> object:
        start = time.process_time()
        result = function(*arguments)
        seconds[part] += time.process_time() - start
        return result

    with patch.object(owner, name, timed):
        yield


@contextmanager
def _warm_on_one_thread() -> Iterator[None]:
    # This compiles the kernels and loads their BLAS, which must be there to be limited.
    small = noise(0, 12, 28, 4)
    evaluation.evaluate("relevance", small, labels_of(small), permutations=9)
    with threadpool_limits(1):
        yield


def _redis_seconds(store: Store) -> float:
    used = store.redis.info("cpu")
    return float(used["used_cpu_user"] + used["used_cpu_sys"])
