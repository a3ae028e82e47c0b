"""`lowtide send` and `withdraw`, which write to the input topics."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lowtide.wording import counted, is_watched, printable
from lowtide.wording.progress import progress_bar, working

from .options import (
    Columns,
    Devices,
    Files,
    FirstCodes,
    Participant,
    StudyFile,
    configure,
    open_store,
    warn,
    with_names,
)

if TYPE_CHECKING:
    from lowtide.admin.sending import Reader, Tally
    from lowtide.config import Study
    from lowtide.events.inputs import Event
    from lowtide.importers import RefusedRow, Source
    from lowtide.store import Store

_FILES_LISTED = 12
_NOT_CHECKED = (
    "The agents have not checked this yet, or their refusals cannot be read from here. "
    "Once a worker has applied it, `lowtide dead-letters list` shows what they refused."
)


def send(
    files: Files,
    timezone: Annotated[
        str | None, typer.Option(help="The zone of times with no offset, if not the study's.")
    ] = None,
    participant: Participant = None,
    devices: Devices = None,
    columns: Columns = None,
    first_codes: FirstCodes = None,
    check: Annotated[
        bool, typer.Option("--check", help="Send nothing, and show how the files are understood.")
    ] = False,
    similar_ids: Annotated[
        bool,
        typer.Option("--similar-ids", help="Let a roster enrol ids such as ANA beside ana."),
    ] = False,
    study_file: StudyFile = None,
) -> None:
    """Send files to the running study. Sending one twice is harmless."""
    connections, study = configure(study_file, timezone)
    sources = open_files(files, with_names(study, columns, first_codes), participant, devices)

    from lowtide.admin.sending import FileSender, check_sources, refuse_lookalikes
    from lowtide.kafka.admin import Cluster

    if not similar_ids:
        refuse_lookalikes(connections, sources)
    if check:
        pretend = partial(check_sources, connections, study, sources)
        faults = show_sending(sources, study, pretend, is_check=True)
        print("Nothing was sent.")
    else:
        with Cluster(connections) as cluster:
            sender = FileSender(connections, cluster, warn)
            faults = show_sending(sources, study, partial(sender.send, sources))
        if not sender.is_checked:
            print(_NOT_CHECKED)
    fail_if_unread(faults)


def open_files(
    paths: Sequence[Path], study: Study, participant: str | None, devices: Path | None
) -> list[Source]:
    """Recognise what the user named, and say what was passed over: files and columns."""
    from lowtide.importers import ImportOptions, open_sources
    from lowtide.importers.devices import load_devices
    from lowtide.importers.folders import describe_skipped

    owners = load_devices(devices) if devices else None
    options = ImportOptions(study.timezone, participant, devices=owners, study=study)
    skipped: list[str] = []
    with working("Checking the files"):
        sources = open_sources(paths, options, skipped.append)
    if skipped:
        print(printable(describe_skipped(skipped)))
    _describe_unread(sources)
    return sources


def _describe_unread(sources: Sequence[Source]) -> None:
    """Print one line for all the files that have the same unread columns."""
    files: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for source in sources:
        if source.unread:
            files[source.unread].append(source.name)
    for titles, names in files.items():
        shown = ", ".join(f"`{title}`" for title in titles)
        print(printable(f"Columns of {_some(names)} that were not read: {shown}."))
    if files:
        print("To have one read, give --column TITLE=NAME with a name that Lowtide knows.")


def show_sending(
    sources: Sequence[Source],
    study: Study,
    send: Callable[[Reader], Iterable[tuple[Source, Tally]]],
    is_check: bool = False,
) -> list[str]:
    """Have `send` read the sources under a progress bar, and print a summary.

    Returns the faults that must fail the command.
    """
    from lowtide.admin.checking import Inspection
    from lowtide.importers import RefusedRow

    bar = progress_bar()
    task = bar.add_task("", total=sum(source.file.size for source in sources))

    def read(source: Source) -> Iterator[Event | RefusedRow]:
        bar.update(task, description=printable(Path(source.name).name))
        shown = 0
        for item in source.read():
            yield item
            if not isinstance(item, RefusedRow):
                inspection.see(item)
            if source.file.position != shown:
                bar.advance(task, source.file.position - shown)
                shown = source.file.position
        bar.update(task, description="Waiting for the study")

    sent: list[tuple[Source, Tally]] = []
    with Inspection(sources, study, in_full=is_check) as inspection:
        try:
            with bar:
                sent.extend(send(read))
        finally:  # Whatever stops the command, say what has gone.
            _describe(sent, is_check)
        for line in chain(inspection.preview() if is_check else (), inspection.comparison()):
            print(printable(line))
    if not is_check and (refused := sum(tally.refused for _, tally in sent)):
        noun = "refusal" if any(tally.by_agents for _, tally in sent) else "refused row"
        print(f"{counted(refused, noun)} went to the dead letters.")
    return [*_faults(sent)]


def _faults(sent: Sequence[tuple[Source, Tally]]) -> Iterator[str]:
    from lowtide.status.problems import UNKNOWN_ANSWERS

    barren = [(source, t) for source, t in sent if not (t.accepted or t.left_out)]
    if names := [source.name for source, tally in barren if tally.refused]:
        yield f"Every row of {_some(names)} was refused."
    if names := [source.name for source, t in barren if not t.refused and source.holds_records()]:
        yield f"Nothing came of the records in {_some(names)}: Lowtide reads none of that kind."
    if any(tally.has_unknown_answers for _, tally in sent):
        yield UNKNOWN_ANSWERS


def _some(names: Sequence[str]) -> str:
    return f"{names[0]} and {counted(len(names) - 1, 'other file')}" if names[1:] else names[0]


def fail_if_unread(faults: Sequence[str]) -> None:
    """Raise ValueError if there are any. Call it last, since refused rows can raise alerts."""
    if faults:
        raise ValueError(" ".join(faults))


def _describe(sent: Sequence[tuple[Source, Tally]], is_check: bool) -> None:
    """Print a line for each file if they are few, and else for each kind of file."""
    from lowtide.admin.sending import Tally

    if len(sent) <= _FILES_LISTED:
        for source, tally in sent:
            print(tally.describe(f"{source.name} ({source.kind})", is_check))
        return
    totals: defaultdict[str, Tally] = defaultdict(Tally)
    for source, tally in sent:
        totals[source.kind].add(tally, source.name)
    for kind, files in Counter(source.kind for source, _ in sent).items():
        print(totals[kind].describe(f"{counted(files, 'file')} ({kind})", is_check))


def withdraw(
    participant: Annotated[str, typer.Argument(help="The participant's id.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even at a terminal.")] = False,
    study_file: StudyFile = None,
) -> None:
    """Erase a participant, and drop whatever else arrives from them. It cannot be undone."""
    from lowtide.admin.accounts import COMMAND_LINE
    from lowtide.admin.audit import WITHDREW, await_outcome
    from lowtide.admin.backups.journal import await_record
    from lowtide.admin.withdrawal_summary import erasure_schedule
    from lowtide.client import Producer, Withdrawal
    from lowtide.results.reader import has_withdrawn, is_known
    from lowtide.store.study.audit import AuditLog

    store, name = open_store(), printable(participant)
    had_withdrawn = has_withdrawn(store, participant)
    was_known = had_withdrawn or is_known(store, participant)
    if is_watched() and not yes and not had_withdrawn:
        _confirm(store, participant)
    with AuditLog(store).attempt(COMMAND_LINE, WITHDREW, participant) as attempt:
        if not had_withdrawn:  # Another would only put their id in Kafka again.
            with Producer() as producer:
                producer.send(Withdrawal(participant, time.time_ns() // 1_000_000))
        if not was_known:
            print(f"The study held nothing on {name}. Check the spelling: ids are case-sensitive.")
        if not await_outcome(attempt, lambda: has_withdrawn(store, participant), patience_s=30):
            raise TimeoutError("Kafka has the withdrawal, but no worker has applied it yet.")
    if not await_record(store, participant):
        warn("`lowtide archive` has yet to record this where a restore would find it.")
    print(f"{name} is withdrawn.")
    try:  # No fault in the study file may stop a withdrawal, or make it look as if it had failed.
        print("\n".join(erasure_schedule(configure(study_file)[1], store.now_ms())))
    except (ValueError, OSError) as error:
        warn(f"The dates of erasure cannot be given. {error}")


def _confirm(store: Store, participant: str) -> None:
    """Show what would be erased, and exit with status 1 unless the user agrees."""
    from lowtide.admin.similar_ids import similar_ids
    from lowtide.admin.withdrawal_summary import withdrawal_summary

    name = printable(participant)
    if held := withdrawal_summary(store, participant):
        print(f"This erases all that the study holds on {name}:")
        print("\n".join(f"  {printable(each)}" for each in held))
    else:
        print(f"Warning: the study holds nothing on {name}. Ids are case-sensitive.")
        if similar := similar_ids(store, participant):
            print(f"Did you mean {' or '.join(map(printable, similar))}?")
    print("Whatever arrives under this id will be dropped for ever. It cannot be undone.")
    if not typer.confirm(f"Withdraw {name}?"):
        print("Nobody was withdrawn.")
        raise typer.Exit(1)
