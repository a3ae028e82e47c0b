"""`lowtide demo`, `replay` and `up`, which bring their own servers."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .options import (
    AsOf,
    Columns,
    Devices,
    Files,
    FirstCodes,
    Participant,
    StudyFile,
    Timezone,
    configure,
    with_names,
)
from .sending import fail_if_unread, open_files, show_sending


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("lowtide-demo"),
    send: Annotated[
        bool, typer.Option("--send", help="Use the running stack, not a throw-away one.")
    ] = False,
    study_file: StudyFile = None,
) -> None:
    """Simulate a study, stream it through the agents, print its alerts and write a report."""
    from lowtide.client import Subscriber
    from lowtide.events.alerts import ALERT_KINDS
    from lowtide.job import yesterday
    from lowtide.simulate import ZONE
    from lowtide.standalone.demo import fill, send_simulated
    from lowtide.standalone.replay import replay_into
    from lowtide.wording import NOTICE
    from lowtide.wording.alerts import describe_alert, in_local_time

    connections, study = configure(study_file, ZONE, local=not send)
    if send:
        fill(connections, study)
        with Subscriber(follow=False, kinds=ALERT_KINDS) as subscriber:
            alerts = list(subscriber)
    else:
        last_day = yesterday(ZONE)
        write = partial(send_simulated, last_day=last_day)
        alerts = replay_into(out, study, write, last_day, simulated=True)
    print()
    for alert in sorted(alerts, key=lambda alert: (alert.participant, alert.time)):
        print(describe_alert(in_local_time(alert, ((0, ZONE),))))
    print(f"The data is simulated, so these alerts say nothing of accuracy.\n{NOTICE}")
    if not send:
        print(f"The evidence is drawn in {out / 'report.html'}.")


def replay(
    files: Files,
    out: Annotated[Path, typer.Option(help="The folder for the results.")],
    timezone: Timezone = None,
    as_of: AsOf = None,
    participant: Participant = None,
    devices: Devices = None,
    columns: Columns = None,
    first_codes: FirstCodes = None,
    study_file: StudyFile = None,
) -> None:
    """Feed files to the real agents, with no server that has a port, and write the results."""
    _, study = configure(study_file, timezone, local=True)
    sources = open_files(files, with_names(study, columns, first_codes), participant, devices)

    from lowtide.admin.sending import send_sources
    from lowtide.standalone.replay import replay_into

    unread: list[str] = []
    replay_into(
        out,
        study,
        lambda log: unread.extend(
            show_sending(sources, study, partial(send_sources, log, sources, log.flush))
        ),
        as_of.date() if as_of else None,
        inputs=files,
    )
    fail_if_unread(unread)


def up(
    with_demo: Annotated[
        bool, typer.Option("--demo", help="Fill it with a simulated study that goes on posting.")
    ] = False,
    port: Annotated[
        int,
        typer.Option(
            min=0, max=65_535, help="The console's port. 0 keeps that of --data, or picks one."
        ),
    ] = 0,
    study_file: StudyFile = None,
    timezone: Timezone = None,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            help="Keep the study in this folder, on Apache Kafka, which needs Java.",
        ),
    ] = None,
    restore: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE|FOLDER",
            exists=True,
            help="First bring the study back from a backup, a folder of them, or an archive.",
        ),
    ] = None,
    rebuild: Annotated[
        bool,
        typer.Option("--rebuild", help="If Redis is lost with no backup, start again from Kafka."),
    ] = False,
) -> None:
    """Run a local stack and its console until Ctrl-C. Other commands in this folder find it."""
    from lowtide.standalone.up import up_in_memory, up_on_disk

    if (restore or rebuild) and not data:
        raise ValueError(f"{'--restore' if restore else '--rebuild'} needs --data.")
    if data is None:
        up_in_memory(with_demo, port, study_file, timezone)
    else:
        up_on_disk(data, with_demo, port, study_file, timezone, restore, rebuild=rebuild)
