"""`lowtide send` and `export`."""

from __future__ import annotations

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..options import Devices, Files, Participant, StudyFile, configure


def send(
    files: Files,
    timezone: Annotated[
        str | None, typer.Option(help="The zone of times with no offset, if not the study's.")
    ] = None,
    participant: Participant = None,
    devices: Devices = None,
    study_file: StudyFile = None,
) -> None:
    """Send files to the running study. Sending one twice is harmless."""
    from .input_files import open_files

    connections, study = configure(study_file, timezone)
    sources = open_files(files, study.timezone, participant, devices, study)

    from lowtide.kafka.admin import Cluster
    from lowtide.status.progress import ProgressTracker

    from .sending import open_writer, send_sources

    with (
        Cluster(connections) as cluster,
        open_writer(
            connections, cluster, ProgressTracker(cluster, connections.open_store())
        ) as writer,
    ):
        send_sources(writer, sources)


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
    start: Annotated[
        datetime | None, typer.Option("--from", formats=["%Y-%m-%d"], help="The first local date.")
    ] = None,
    end: Annotated[
        datetime | None,
        typer.Option("--until", formats=["%Y-%m-%d"], help="The last local date, included."),
    ] = None,
    people: Annotated[
        list[str] | None, typer.Option("--person", help="Only this person. Repeat it for more.")
    ] = None,
    groups: Annotated[
        list[str] | None, typer.Option("--group", help="Only this group. Repeat it for more.")
    ] = None,
    study_file: StudyFile = None,
) -> None:
    """Write the study's features, labels, scores and alerts, and say if they are behind."""
    from lowtide.export.files import export_study
    from lowtide.export.selection import Selection
    from lowtide.wording import printable

    selection = Selection(
        start.date() if start else None,
        end.date() if end else None,
        tuple(people or ()),
        tuple(groups or ()),
    )
    connections, study = configure(study_file)
    store = connections.open_store()
    done = export_study(connections, store, study, out, participant, file_format, layout, selection)
    for warning in done.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    print(f"Wrote {', '.join(done.names.values())} to {out}.")
