"""The commands that a deployment runs."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from lowtide.wording import counted

from ..options import AsOf, MetricsHost, MetricsPort, StudyFile, become_service, configure


def init(study_file: StudyFile = None) -> None:
    """Create the study's topics and register it in Redis. Safe to repeat."""
    from lowtide.kafka.admin import Cluster, listed

    connections, study = configure(study_file)
    with Cluster(connections) as cluster:
        for name in cluster.create_topics(study.topics):
            print(f"Created {name}")
        for name, configs in cluster.correct_configs().items():
            print(f"Set {listed(configs)} on {name}")
        partitions = cluster.input_partitions()
    connections.open_store().register(partitions)
    print(f"The study {connections.prefix!r} is ready, with {counted(partitions, 'partition')}.")


def worker(
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    study_file: StudyFile = None,
) -> None:
    """Run the agents. Start as many workers as you like, up to one per partition."""
    become_service()

    import asyncio

    from lowtide.agents.runtime.worker import Worker
    from lowtide.agents.topology import build_pipeline
    from lowtide.kafka.admin import Cluster
    from lowtide.local.quirks import group_tuning
    from lowtide.monitoring import metrics
    from lowtide.monitoring.health import answering

    connections, study = configure(study_file)
    with Cluster(connections) as cluster:
        tuning = group_tuning(cluster)
        cluster.create_new_alert_topics(study.topics)

    async def work() -> None:
        worker = Worker(connections, study, build_pipeline, tuning)
        with answering(metrics_host, metrics_port, worker.health, metrics.WORKER):
            await worker.run()

    asyncio.run(work())


def classify(
    once: Annotated[bool, typer.Option("--once", help="Run once, not on a schedule.")] = False,
    as_of: AsOf = None,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    study_file: StudyFile = None,
) -> None:
    """Run the behaviour classifier on a schedule, once the workers have caught up."""
    if not once:
        become_service()

    from prometheus_client import REGISTRY

    from lowtide.job.run import describe_run
    from lowtide.job.schedule import Schedule
    from lowtide.monitoring.health import answering
    from lowtide.status.progress import wait_until_published

    schedule = Schedule(*configure(study_file), as_of.date() if as_of else None)
    if not once:
        with answering(metrics_host, metrics_port, schedule.health, REGISTRY):
            schedule.run_forever()
    print(describe_run(schedule.run(lambda warning: print(warning, file=sys.stderr))))
    try:
        wait_until_published(schedule.store, patience_s=10)
    except TimeoutError:
        print("No worker is running. The results are stored, and the next one publishes them.")


def accept_loss() -> None:
    """Let the workers go on where they have stopped at lost records or at internal errors."""
    from lowtide.config import Connections
    from lowtide.kafka.admin import Cluster
    from lowtide.status.problems import accept_losses

    connections = Connections()
    with Cluster(connections) as cluster:
        accepted = accept_losses(cluster, connections.open_store())
    problems = [
        f"{topic}[{number}]: {problem.partition('. ')[0]}."
        for (topic, number), problem in accepted.items()
    ]
    print("\n".join(["Accepted:", *problems]) if problems else "Work has not stopped anywhere.")


COMMANDS = (init, worker, classify, accept_loss)
