"""The commands that a deployment runs."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import Annotated

import typer

from lowtide.wording import counted, is_watched, printable
from lowtide.wording.progress import working

from ..options import AsOf, MetricsHost, MetricsPort, StudyFile, become_service, configure, warn

notify_app, connect_app = typer.Typer(), typer.Typer()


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
        connections.open_store().register(partitions, cluster.has_results)
    print(f"The study {connections.prefix!r} is ready, with {counted(partitions, 'partition')}.")


def worker(
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    study_file: StudyFile = None,
) -> None:
    """Run the agents. Start as many workers as you like, up to one per partition."""
    become_service()

    import asyncio

    from lowtide.agents.runtime.sample_process import SampleProcess
    from lowtide.agents.runtime.worker import Worker
    from lowtide.agents.topology import build_pipeline
    from lowtide.kafka.admin import Cluster
    from lowtide.local.quirks import group_tuning
    from lowtide.monitoring import metrics
    from lowtide.monitoring.health import answering

    connections, study = configure(study_file)

    async def work(samples: SampleProcess) -> None:
        with Cluster(connections) as cluster:
            tuning = group_tuning(cluster)
            cluster.create_new_alert_topics(study.topics)
        worker = Worker(connections, study, build_pipeline, tuning, samples)
        with answering(metrics_host, metrics_port, worker.health, metrics.WORKER):
            await worker.run()

    # The runner waits for its threads, so the process that one may be waiting for ends first.
    with asyncio.Runner() as runner, SampleProcess(connections, study, build_pipeline) as samples:
        runner.run(work(samples))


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

    from lowtide.job.run import Job, describe_run
    from lowtide.monitoring.health import answering
    from lowtide.status.progress import wait_until_published

    job = Job(*configure(study_file), as_of.date() if as_of else None)
    if not once:
        with answering(metrics_host, metrics_port, job.health, REGISTRY):
            return job.run()
    with working("Running the job"):
        summary = job.run_now(lambda warning: print(warning, file=sys.stderr))
    print(describe_run(summary))
    try:
        wait_until_published(job.store, patience_s=10)
    except TimeoutError:
        print("No worker is running. The results are stored, and the next one publishes them.")


def archive(
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
    study_file: StudyFile = None,
) -> None:
    """Each day, archive the input, take a backup, and purge what is due. Every study needs one."""
    become_service()

    from prometheus_client import REGISTRY

    from lowtide.admin.archiver import Archiver
    from lowtide.monitoring.health import answering

    archiver = Archiver(*configure(study_file))
    with answering(metrics_host, metrics_port, archiver.health, REGISTRY):
        archiver.run()


def purge(
    now: Annotated[
        bool, typer.Option("--now", help="Also what is not due yet. Kafka is emptied.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask about what is unread.")] = False,
    study_file: StudyFile = None,
) -> None:
    """Archive the study, and erase what is withdrawn, deleted or outside consent everywhere."""
    from lowtide.admin.accounts import COMMAND_LINE
    from lowtide.admin.archiver import DailyPass, losses_at_once
    from lowtide.status.backups import backup_problems
    from lowtide.store import Conflict

    connections, study = configure(study_file)
    store = connections.open_store()
    if now and not yes and (losses := losses_at_once(connections, store)):
        print("\n".join(["A purge now cannot be undone.", *map(printable, losses)]))
        if not is_watched():
            raise ValueError("Nothing was purged. To purge all the same, add --yes.")
        if not typer.confirm("Purge all the same?"):
            print("Nothing was purged.")
            raise typer.Exit(1)
    while True:
        with suppress(Conflict):  # The daily pass began meanwhile, and gives way to the next try.
            with working("Archiving and purging"):
                deleted = DailyPass(connections, store, study).run(COMMAND_LINE, at_once=now)
            for problem in backup_problems(store):
                warn(problem)
            return print(f"Archived the study, and purged {counted(deleted, 'record')} from Kafka.")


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


@notify_app.callback(invoke_without_command=True)
def notify(
    context: typer.Context,
    study_file: StudyFile = None,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
) -> None:
    """Tell the study file's recipients of alerts, by email, chat or webhook."""
    if context.invoked_subcommand:
        context.obj = study_file
        return
    become_service()

    from lowtide.monitoring.health import answering
    from lowtide.monitoring.metrics import NOTIFIER, NOTIFIER_HEALTHY
    from lowtide.notify.notifier import Notifier

    notifier = Notifier(*configure(study_file))
    NOTIFIER_HEALTHY.set_function(lambda: not notifier.health.healthy().problems)
    with answering(metrics_host, metrics_port, notifier.health, NOTIFIER):
        notifier.run()


@notify_app.command()
def test(context: typer.Context, study_file: StudyFile = None) -> None:
    """Send a marked test down the chain and to every other recipient. Exits 1 if one fails."""
    from lowtide.notify.recipients import send_tests

    connections, study = configure(study_file or context.obj)
    has_failed = False
    for recipient, duties, problem in send_tests(connections, study.notify):
        outcome = f"FAILED: {problem}" if problem else "sent"
        print(f"{recipient} ({duties}): {outcome}", flush=True)
        has_failed |= bool(problem)
    if has_failed:
        raise typer.Exit(1)
    print("Every server took the test. Ask each person whether it reached them.")


@connect_app.callback(invoke_without_command=True)
def connect(
    context: typer.Context,
    study_file: StudyFile = None,
    metrics_port: MetricsPort = None,
    metrics_host: MetricsHost = "127.0.0.1",
) -> None:
    """Fetch data from Google Health, Mastodon, Bluesky, REDCap and AWARE's database."""
    if context.invoked_subcommand:
        context.obj = study_file
        return
    become_service()

    from lowtide.connectors.poller import Poller
    from lowtide.monitoring.health import answering
    from lowtide.monitoring.metrics import POLLER

    poller = Poller(*configure(study_file))
    with answering(metrics_host, metrics_port, poller.health, POLLER):
        poller.run()


@connect_app.command()
def check(context: typer.Context, study_file: StudyFile = None) -> None:
    """Try each service's settings and the token key. Exits 1 if something is wrong."""
    import logging

    from lowtide.connectors.registry import check_settings, configured

    logging.disable()  # A library's warning may quote a request, with its secret.
    connections, study = configure(study_file or context.obj)
    if not configured(study):
        raise ValueError("The study file names no service to poll. See docs/connectors.md.")
    has_failed = False
    for subject, sentence, is_problem in check_settings(connections, study):
        print(printable(f"{subject}: {'FAILED: ' if is_problem else ''}{sentence}"), flush=True)
        has_failed |= is_problem
    if has_failed:
        raise typer.Exit(1)


COMMANDS = (init, worker, classify, archive, purge, accept_loss)
