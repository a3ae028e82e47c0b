"""Loads the posts and the truth that the offline text commands work on."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import typer

from lowtide.config import Study
from lowtide.config.text_scorers import STARTER
from lowtide.events import inputs
from lowtide.events.inputs import TASKS, Task, milliseconds
from lowtide.events.revisions import surviving_posts
from lowtide.importers import ImportOptions, RefusedRow, Source, open_sources, table_files
from lowtide.importers.erisk.truth import read_verdicts
from lowtide.importers.files import InputFile, UnreadableFile
from lowtide.importers.folders import describe_skipped
from lowtide.importers.study import labels
from lowtide.ss3.histories import Post, in_reading_order
from lowtide.ss3.labels import label_key
from lowtide.ss3.model import Model
from lowtide.wording import counted, printable

_LABEL_TABLES = (labels.VERDICTS, labels.SCORES)


def _warn(sentence: str) -> None:
    typer.echo(printable(sentence), err=True)


def load_model(name: str, task: Task) -> Model:
    """Load a file, the starter of a named task, or for `starter` that of `task`."""
    if not Path(name).is_file() and label_key(name) in (STARTER, *TASKS):
        return Model.starter(task if label_key(name) == STARTER else label_key(name))
    return Model.load(name)


def load_histories(paths: Sequence[Path], study: Study) -> dict[str, list[Post]]:
    """Return each participant's posts in reading order, and say aloud what was refused."""
    histories: dict[str, list[Post]] = {}
    skipped: list[str] = []
    sources = open_sources(paths, ImportOptions(timezone=study.timezone), skipped.append)
    if skipped:
        _warn(describe_skipped(skipped))
    events = (event for source in sources for event in _accepted(source))
    for event in surviving_posts(each for each in events if isinstance(each, inputs.PostEvent)):
        post = Post(event.id, milliseconds(event.time), event.text)
        histories.setdefault(event.participant, []).append(post)
    if not histories:
        raise ValueError("The files hold no posts. Give a table of posts, eRisk XML or JSON Lines.")
    return {person: in_reading_order(histories[person]) for person in sorted(histories)}


def load_verdicts(path: Path, task: Task | None, study: Study) -> tuple[Task, dict[str, bool]]:
    """Return the task and who is at risk, from a table of labels or from eRisk's truth.

    With no `task`, it is the table's only one. eRisk's truth names none, which means depression.
    """
    file, options = InputFile(path), ImportOptions(timezone=study.timezone)
    source = labels.recognise(file, options) or table_files.recognise(_LABEL_TABLES, file, options)
    if source is None:
        try:
            return task or "depression", read_verdicts(path)
        except UnreadableFile:
            if hint := table_files.nearest_miss(_LABEL_TABLES, file):
                raise UnreadableFile(file.name, hint) from None
            raise
    rows = [event for event in _accepted(source) if isinstance(event, inputs.Label)]
    tasks = sorted({row.task for row in rows})
    if task is None and len(tasks) == 1:
        task = tasks[0]
    if task is None or task not in tasks:
        raise ValueError(f"{path} has labels for {', '.join(tasks) or 'no task'}. Set --task.")
    latest = labels.latest(rows, task, study.labels)
    return task, {person: study.labels.verdict(person, each) for person, each in latest.items()}


def match(
    histories: dict[str, list[Post]], truth: Collection[str], path: Path
) -> dict[str, list[Post]]:
    """Return the history of everyone in the truth, empty if need be, and say who is unmatched."""
    silent = [person for person in truth if person not in histories]
    if len(silent) == len(truth):
        raise ValueError(
            f"Nobody in {path} has posts: it names {silent[0]!r}, and the posts are by such as "
            f"{next(iter(histories))!r}."
        )
    if silent:
        _warn(f"Counted with no posts: {counted(len(silent), 'participant')}, first {silent[0]!r}.")
    if extra := [person for person in histories if person not in truth]:
        _warn(f"Not in the truth: {counted(len(extra), 'participant')}, first {extra[0]!r}.")
    return {person: histories.get(person, []) for person in sorted(truth)}


def _accepted(source: Source) -> Iterator[inputs.Event]:
    refused, first = 0, ""
    for item in source.read():
        if isinstance(item, RefusedRow):
            refused += 1
            first = first or f"line {item.line:,}: {item.refusal.reason}"
        else:
            yield item
    if refused:
        _warn(f"{source.name}: left out {counted(refused, 'refused row')}, first at {first}")
