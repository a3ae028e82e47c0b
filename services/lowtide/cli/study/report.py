"""`lowtide report`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from ..options import StudyFile, configure


def report(
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("report.html"),
    study_file: StudyFile = None,
) -> None:
    """Write one page on the study: enrolment, completeness, alerts and what came of them."""
    from lowtide.admin.accounts import COMMAND_LINE
    from lowtide.admin.audit import everyone
    from lowtide.kafka.admin import Cluster
    from lowtide.status.summary import read_status
    from lowtide.store.study.audit import AuditLog
    from lowtide.web.report import write_report

    connections, study = configure(study_file)
    store = connections.open_store()
    with Cluster(connections) as cluster:
        status = read_status(cluster, store)
    if status.problems or any(topic.waiting for topic in status.topics.values()):
        print("Warning: the report may be out of date. See `lowtide status`.", file=sys.stderr)
    with AuditLog(store).attempt(COMMAND_LINE, "wrote the report", people=everyone(store)):
        write_report(store, study, out)
    print(f"Wrote {out}. It holds participants' posts.")
