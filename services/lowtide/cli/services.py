"""The commands that a deployment runs."""

from __future__ import annotations

import logging
import time
from typing import TYPE_CHECKING, Annotated

import typer

from .options import AsOf, StudyFile, configure
from .terminal import counted

if TYPE_CHECKING:
    from lowtide.job import Summary

logger = logging.getLogger("lowtide.job")

_BEAT_S = 5


def init(study_file: StudyFile = None) -> None:
    """Create the study's topics and register it in Redis. Safe to repeat."""
    from lowtide.client.admin import Cluster

    connections, study = configure(study_file)
    with Cluster(connections) as cluster:
        for name in cluster.create_topics(study.topics):
            print(f"Created {name}")
        partitions = cluster.input_partitions()
    connections.open_store().register(partitions)
    print(f"The study {connections.prefix!r} is ready, with {counted(partitions, 'partition')}.")


def worker(study_file: StudyFile = None) -> None:
    """Run the agents. Start as many workers as you like, up to one per partition."""
    import asyncio

    from lowtide.agents.worker import Worker
    from lowtide.client.admin import Cluster
    from lowtide.local.quirks import group_tuning

    connections, study = configure(study_file)
    log_to_stderr()
    with Cluster(connections) as cluster:
        tuning = group_tuning(cluster)

    async def work() -> None:
        await Worker(connections, study, tuning).run()

    asyncio.run(work())


def classify(
    once: Annotated[bool, typer.Option("--once", help="Run once, not on a schedule.")] = False,
    as_of: AsOf = None,
    study_file: StudyFile = None,
) -> None:
    """Run the behaviour classifier on a schedule. Its window ends yesterday."""
    from redis import RedisError

    from lowtide.agents.study_watch import StudyWatch
    from lowtide.client.progress import wait_until_published
    from lowtide.job import run_once, yesterday

    connections, study = configure(study_file)
    store = connections.open_store()

    watch = StudyWatch(connections.study, study)

    def run() -> str:
        nonlocal study
        study = watch.changed() or study
        last_day = as_of.date() if as_of else yesterday(study.timezone)
        return describe_run(run_once(store, study, last_day, connections.beat))

    if once:
        print(run())
        try:
            wait_until_published(store, patience_s=10)
        except TimeoutError:
            print("No worker is running. The results are stored, and the next one publishes them.")
        return
    log_to_stderr()
    due = time.monotonic()
    while True:
        try:
            if time.monotonic() >= due:
                logger.info(run())
                due = time.monotonic() + study.behavior.every_minutes * 60
            connections.beat()
        except (ValueError, OSError) as error:
            logger.warning("The run failed and will be tried again: %s", error)
        except RedisError as error:
            logger.warning("The run failed (%s) and will be tried again.", type(error).__name__)
        time.sleep(min(_BEAT_S, study.behavior.every_minutes * 60))


def accept_loss() -> None:
    """Let the workers go on where they have stopped because Kafka no longer has some records."""
    from lowtide.config import Connections

    problems = [
        f"{topic}[{partition.number}]: {problem.partition('. ')[0]}."
        for partition in Connections().open_store()
        for topic, problem in partition.accept_loss().items()
    ]
    print("\n".join(["Accepted:", *problems]) if problems else "Work has not stopped anywhere.")


def describe_run(summary: Summary) -> str:
    held = f", {summary.held_back:,} held back" if summary.held_back else ""
    lines = [
        f"Behaviour up to {summary.as_of}: {counted(summary.scored, 'score')}, "
        f"{summary.unscored:,} left with a reason, {counted(summary.alerts, 'new alert')}{held}."
    ]
    lines += [f"  {name}: {v.summary}" for name, v in summary.validations.items() if v.cohort_size]
    return "\n".join(lines)


def log_to_stderr() -> None:
    logging.basicConfig(
        level=logging.WARNING, format="%(asctime)s %(levelname)s %(name)s %(message)s"
    )
    logging.getLogger("lowtide").setLevel(logging.INFO)


COMMANDS = (init, worker, classify, accept_loss)
