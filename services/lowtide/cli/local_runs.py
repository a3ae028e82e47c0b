"""The commands that bring their own broker and Redis."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import AsOf, Devices, Files, Participant, StudyFile, Timezone, configure

if TYPE_CHECKING:
    from collections.abc import Callable
    from datetime import date

    from lowtide.config import Connections, Study
    from lowtide.events.outputs import Alert

    from .sending import Writer


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("lowtide-demo"),
    send: Annotated[
        bool, typer.Option("--send", help="Use the running stack, not a throw-away one.")
    ] = False,
    study_file: StudyFile = None,
) -> None:
    """Simulate a study, stream it through the agents and print its alerts."""
    from lowtide.job import yesterday
    from lowtide.simulate import ZONE, simulate_study

    from .alert_view import NOTICE, describe_alert
    from .replaying import replay_into
    from .sending import send_items

    connections, study = configure(study_file, ZONE, local=not send)
    last_day = yesterday(ZONE)

    def send_study(writer: Writer) -> None:
        name = "The simulated study"
        print(send_items(writer, name, simulate_study(last_day=last_day)).describe(name))

    print("Simulating four weeks of phones, Fitbits and posts. None of these people exist.")
    if send:
        alerts = _run_on_stack(connections, study, send_study, last_day)
    else:
        alerts = replay_into(out, study, connections.study, send_study, last_day)
    print()
    for alert in sorted(alerts, key=lambda alert: (alert.participant, alert.time)):
        print(describe_alert(alert))
    print(f"The data is simulated, so these alerts say nothing of accuracy.\n{NOTICE}")


def _run_on_stack(
    connections: Connections, study: Study, send: Callable[[Writer], None], last_day: date
) -> list[Alert]:
    from lowtide.client import Subscriber
    from lowtide.client.admin import Cluster
    from lowtide.client.progress import Tracker
    from lowtide.job import run_once
    from lowtide.simulate import is_simulated

    from .sending import open_writer
    from .services import describe_run

    store = connections.open_store()
    if not all(is_simulated(person) for partition in store for person in partition.roster()):
        raise ValueError(
            f"The study {connections.prefix!r} has participants of its own, and simulated labels "
            "would train its classifier. Run `lowtide demo` without --send."
        )
    with Cluster(connections) as cluster:
        tracker = Tracker(cluster, store)
        with open_writer(connections, cluster, tracker) as writer:
            send(writer)
        tracker.settle()
        print(describe_run(run_once(store, study, last_day)))
        tracker.settle()
    with Subscriber(follow=False) as alerts:
        return list(alerts)


def replay(
    files: Files,
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    timezone: Timezone = None,
    as_of: AsOf = None,
    participant: Participant = None,
    devices: Devices = None,
    study_file: StudyFile = None,
) -> None:
    """Stream files through the real agents on a throw-away stack, and write the results."""
    from .input_files import open_files

    connections, study = configure(study_file, timezone, local=True)
    sources = open_files(files, study.timezone, participant, devices)
    study.detectors()  # A bad model is better named now than in the worker's log.

    from .replaying import replay_into
    from .sending import send_sources

    replay_into(
        out,
        study,
        connections.study,
        lambda writer: send_sources(writer, sources),
        as_of.date() if as_of else None,
    )


def up(study_file: StudyFile = None, timezone: Timezone = None) -> None:
    """Run a local stack until Ctrl-C. Other commands in this folder find it."""
    from lowtide.config.connections import STACK_FILE
    from lowtide.local.folder import announcing, locked
    from lowtide.local.stack import LocalStack

    with locked(STACK_FILE):
        connections, study = configure(study_file, timezone, local=True)
        with LocalStack(STACK_FILE.parent, study, connections.study) as stack:
            gateway = stack.serve()
            stack.tracker.settle()
            stack.start("classify")
            with announcing(STACK_FILE, stack.environment):
                print("Lowtide is up. It keeps everything in memory, so export before you stop it.")
                print(f"  LOWTIDE_KAFKA={stack.environment['LOWTIDE_KAFKA']}")
                print(f"  LOWTIDE_REDIS={stack.environment['LOWTIDE_REDIS']}")
                print(f"  LOWTIDE_GATEWAY_TOKEN={stack.environment['LOWTIDE_GATEWAY_TOKEN']}")
                print(f"  LOWTIDE_AWARE_KEY={stack.environment['LOWTIDE_AWARE_KEY']}")
                print(f"The gateway is at {gateway}")
                print(
                    "In this folder, try `lowtide send FILE` and `lowtide alerts --follow`.",
                    flush=True,
                )
                while True:
                    stack.check()
                    time.sleep(0.5)
