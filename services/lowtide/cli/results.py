"""The commands that show what a study holds: `alerts`, `export`, `report`, `audit`, `features`."""

from __future__ import annotations

from contextlib import nullcontext
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from lowtide.wording import NOTICE, printable
from lowtide.wording.progress import working

from .options import (
    Json,
    StudyFile,
    configure,
    day_option,
    open_store,
    print_json,
    warn,
)

_FIELDS = ("name", "unit", "definition", "rapids")


def alerts(
    follow: Annotated[bool, typer.Option("--follow", help="Wait for more.")] = False,
    as_json: Json = False,
    group: Annotated[
        str | None, typer.Option(help="Go on where this consumer group left off.")
    ] = None,
    study_file: StudyFile = None,
) -> None:
    """Print the alerts with their evidence."""
    from lowtide.admin.accounts import COMMAND_LINE
    from lowtide.client import Subscriber
    from lowtide.events.alerts import decode_alert
    from lowtide.results.reader import ResultReader, current_versions, zones_of
    from lowtide.store.study.audit import AuditLog
    from lowtide.wording.alerts import describe_alert, in_local_time

    store, timezone = open_store(), "UTC" if as_json else configure(study_file)[1].timezone
    # Kafka holds an alert only until the purge, and Redis holds them all.
    source = Subscriber(follow=follow, group=group) if follow or group else nullcontext()
    with source as subscriber:
        if not as_json:
            print(f"{NOTICE}\n", flush=True)
        shown = 0
        # Sorting would tell a group that alerts are handled before they are printed.
        batches = (
            ([sent] for sent in subscriber)
            if subscriber
            else [sorted(map(decode_alert, ResultReader(store).alerts()), key=lambda a: a.time)]
        )
        for batch in batches:
            current = current_versions(store, batch)
            if people := {alert.participant for alert in current}:
                AuditLog(store).record(COMMAND_LINE, "printed the alerts", people=people)
            for alert in current:
                if as_json:
                    print_json(alert)
                else:
                    zones = zones_of(store, timezone, alert.participant)
                    print(describe_alert(in_local_time(alert, zones)), flush=True)
                shown += 1
    if not shown and not as_json:
        print("There are no alerts.")


def export(
    out: Annotated[Path, typer.Option(help="The folder for the files.")] = Path("lowtide-export"),
    file_format: Annotated[
        Literal["csv", "parquet"], typer.Option("--format", help="The features' file type.")
    ] = "csv",
    layout: Annotated[
        Literal["long", "rapids"], typer.Option(help="Lowtide's columns and names, or RAPIDS'.")
    ] = "long",
    participant: Annotated[
        str | None, typer.Option(help="Write all that is held on this one person.")
    ] = None,
    start: Annotated[datetime | None, day_option("--from", "The first local date.")] = None,
    end: Annotated[datetime | None, day_option("--until", "The last local date, included.")] = None,
    people: Annotated[
        list[str] | None, typer.Option("--person", help="Only this person. Repeat it for more.")
    ] = None,
    groups: Annotated[
        list[str] | None, typer.Option("--group", help="Only this group. Repeat it for more.")
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Also the consented samples, as Parquet by sensor.")
    ] = False,
    study_file: StudyFile = None,
) -> None:
    """Write the study's features, labels, scores and alerts, and say if they are behind."""
    from lowtide.export.files import export_study
    from lowtide.export.selection import Selection

    selection = Selection(
        start.date() if start else None,
        end.date() if end else None,
        tuple(people or ()),
        tuple(groups or ()),
    )
    connections, study = configure(study_file)
    store = connections.open_store()
    with working("Writing the export"):
        done = export_study(
            connections, store, study, out, participant, file_format, layout, selection, raw=raw
        )
    for warning in done.warnings:
        warn(f"Warning: {warning}")
    print(f"Wrote {', '.join(done.names.values())} to {out}.")


def report(
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("report.html"),
    study_file: StudyFile = None,
) -> None:
    """Write one page on the study: enrolment, completeness, alerts and what came of them."""
    from lowtide.admin.accounts import COMMAND_LINE
    from lowtide.admin.audit import everyone
    from lowtide.admin.lag import read_lag, wait_for_job
    from lowtide.status.completeness import has_finished
    from lowtide.store.study.audit import AuditLog
    from lowtide.web.report import write_report

    connections, study = configure(study_file)
    store = connections.open_store()
    if read_lag(connections, store, study).warnings:
        warn("Warning: the report may be out of date. See `lowtide status`.")
    if has_finished(store, study):
        with working("Waiting for the job to run on the latest input"):
            wait_for_job(store)
    with (
        working("Drawing the report"),
        AuditLog(store).attempt(COMMAND_LINE, "wrote the report", people=everyone(store)),
    ):
        problems = write_report(store, study, out)
    for problem in problems:
        warn(f"Warning: {problem}")
    print(f"Wrote {out}. It holds participants' data, with any posts that alerts quote.")


def audit(
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    participant: Annotated[
        str | None, typer.Option(help="Only what held this person's data or was done to it.")
    ] = None,
    user: Annotated[str | None, typer.Option(help="Only what this account did.")] = None,
    start: Annotated[
        datetime | None, day_option("--from", "The first date, in the study's zone.")
    ] = None,
    end: Annotated[datetime | None, day_option("--until", "The last date, included.")] = None,
    study_file: StudyFile = None,
) -> None:
    """Write the audit log: who saw or changed what, and what came of it."""
    from lowtide.admin.accounts import COMMAND_LINE
    from lowtide.admin.audit import AuditFilter, AuditReader, NoSuchParticipant
    from lowtide.export.audit import write_audit

    if participant == "":  # A script's unset variable must not hand over everyone's entries.
        raise NoSuchParticipant
    if user == "":
        raise ValueError("--user is empty. Give it an account's name, or leave it out.")
    if out.exists() and not out.is_file():
        raise ValueError(f"{out} is not a file. Give --out the name of one.")
    days = (day.date() if day else None for day in (start, end))
    connections, study = configure(study_file)
    reader = AuditReader(
        connections.open_store(), study, AuditFilter(user or "", participant or "", *days)
    )
    with working("Writing the audit log"):
        write_audit(reader, COMMAND_LINE, out)
    print(f"Wrote {out}.")


def features(
    as_json: Json = False,
    study_file: StudyFile = None,
) -> None:
    """List every feature with its plain label, unit, definition and RAPIDS name."""
    from lowtide.change.glossary import label, meaning
    from lowtide.features.catalog import Catalog

    _, study = configure(study_file)
    declared = Catalog(study.features).features
    if as_json:
        listed = [
            {field: getattr(f, field) for field in _FIELDS}
            | {"label": label(f.name), "meaning": meaning(f.name)}
            for f in declared
        ]
        print_json(listed)
    else:
        for feature in declared:
            print(printable(f"{feature.name} ({feature.unit})"))
            print(printable(f"    {feature.definition}"))
            print(printable(f"    In alerts: {label(feature.name)}. {meaning(feature.name)}"))
            if feature.rapids:
                print(f"    In RAPIDS: {feature.rapids}")
