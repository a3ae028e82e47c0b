"""Streams input through a throw-away local stack, and writes what comes out."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import date
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.alerts import Alert, decode_alert
from lowtide.events.decoding import encode
from lowtide.events.outputs import decode_dead_letter
from lowtide.export.files import write_results
from lowtide.export.folder import new_export
from lowtide.export.manifest import read_lag
from lowtide.export.writing import write_lines
from lowtide.job import last_busy_day, run_once, yesterday
from lowtide.job.run import describe_run
from lowtide.kafka.writer import RecordWriter
from lowtide.local.quirks import Collector, open_writer
from lowtide.local.stack import LocalStack
from lowtide.results.reader import current_versions, has_withdrawn
from lowtide.web.report import write_report
from lowtide.wording import counted, printable


def replay_into(
    folder: Path,
    study: Study,
    study_file: Path | None,
    send: Callable[[RecordWriter, Callable[[], None]], None],
    as_of: date | None,
    *,
    simulated: bool = False,
    inputs: Iterable[Path] = (),
) -> list[Alert]:
    """Write the results of what `send` writes to `folder`, and return the alerts, oldest first.

    `send` is given a writer, and a function that waits until the rosters sent so far are applied.
    """
    alerts: list[bytes] = []
    with (
        new_export(folder, inputs) as draft,
        TemporaryDirectory(prefix="lowtide-") as scratch,
        (Path(scratch) / "dead_letters").open("w+b") as letters,
        LocalStack(Path(scratch), study, study_file) as stack,
    ):

        def receive(topic: str, value: bytes) -> None:
            if topic == topics.DEAD_LETTERS:
                letters.write(value + b"\n")
            else:
                alerts.append(value)

        with Collector(stack.connections, stack.cluster, receive) as collector:
            tracker = stack.tracker
            writer = open_writer(stack.connections, stack.cluster, tracker, collector.catch_up)
            with closing(writer):
                send(writer, lambda: tracker.wait_for(tracker.ends([topics.PARTICIPANTS])))
            tracker.settle()
            until = as_of or date.max  # Some people's days go on after the last busy one.
            as_of = as_of or last_busy_day(stack.store) or yesterday(study.timezone)
            print(describe_run(run_once(stack.store, study, as_of, complete_until=until)))
            tracker.settle()
            collector.catch_up()

        if simulated:
            stack.store.mark_simulated()
        withdrawn = cache(partial(has_withdrawn, stack.store))
        write_results(draft, stack.store, study, read_lag(stack.connections, stack.store))
        current = current_versions(stack.store, map(decode_alert, alerts))
        ordered = sorted(current, key=lambda alert: (alert.time, alert.id))
        write_lines(draft.path / "alerts.jsonl", map(encode, ordered))
        letters.seek(0)
        refused = write_lines(
            draft.path / "dead_letters.jsonl",
            (
                line.rstrip()
                for line in letters
                if not withdrawn(decode_dead_letter(line).participant)
            ),
        )
        write_report(stack.store, study, draft.path / "report.html")
    for warning in draft.warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)
    report = folder / draft.names["report.html"]
    print(
        f"Wrote features, scores, {counted(len(ordered), 'alert')} and "
        f"{counted(refused, 'dead letter')} to {folder}. Open {report}."
    )
    return ordered
