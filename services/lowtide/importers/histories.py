"""Loads people's posts and the truth about them from files, to evaluate or calibrate a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path

import msgspec

from lowtide.config import Study
from lowtide.events import inputs
from lowtide.events.inputs import Task, milliseconds
from lowtide.events.label_dates import label_date
from lowtide.events.revisions import surviving_posts
from lowtide.features.participants import SensorState
from lowtide.results.validation import one_to_a_date
from lowtide.ss3 import Model
from lowtide.ss3.histories import Post, in_reading_order
from lowtide.ss3.labels import label_key, label_name
from lowtide.wording import counted

from . import ImportOptions, RefusedRow, Source, open_sources
from .erisk import read_verdicts
from .files import InputFile, UnreadableFile
from .folders import describe_skipped, holds_files
from .study import labels
from .study.documents import read_unlabelled
from .tables import nearest_table, recognise_table

Warn = Callable[[str], None]


def load_histories(paths: Sequence[Path], study: Study, warn: Warn) -> dict[str, list[Post]]:
    """Return each participant's posts in reading order, and warn of what was refused."""
    histories: dict[str, list[Post]] = {}
    skipped: list[str] = []
    sources = open_sources(paths, ImportOptions(study.timezone, study=study), skipped.append)
    if skipped:
        warn(describe_skipped(skipped))
    events = (event for source in sources for event in _accepted(source, warn))
    for event in surviving_posts(each for each in events if isinstance(each, inputs.PostEvent)):
        post = Post(event.id, milliseconds(event.time), event.text)
        histories.setdefault(event.participant, []).append(post)
    if not histories:
        raise ValueError("The files hold no posts. Give a table of posts, eRisk XML or JSON Lines.")
    return {person: in_reading_order(histories[person]) for person in sorted(histories)}


def load_verdicts(
    path: Path, task: Task | None, study: Study, warn: Warn
) -> tuple[Task, dict[str, bool]]:
    """Return the task and who is at risk, from a table of labels or from eRisk's truth.

    With no `task`, it is the table's only one. eRisk's truth names none, which means depression.
    """
    file, options = InputFile(path), ImportOptions(study.timezone, study=study)
    source = labels.recognise(file, options) or recognise_table(labels.TABLES, file, options)
    if source is None:
        try:
            return task or "depression", read_verdicts(path)
        except UnreadableFile:
            if hint := nearest_table(labels.TABLES, file):
                raise UnreadableFile(file.name, hint) from None
            raise
    rows = [event for event in _accepted(source, warn) if isinstance(event, inputs.Label)]
    tasks = sorted({row.task for row in rows})
    if task is None and len(tasks) == 1:
        task = tasks[0]
    if task is None or task not in tasks:
        raise ValueError(f"{path} has labels for {', '.join(tasks) or 'no task'}. Set --task.")
    given, date_of = defaultdict(list), partial(label_date, study.timezone, SensorState())
    for person, each in labels.of_task(rows, task, study.labels):
        given[person].append(each)
    latest = {
        p: [*one_to_a_date(own, date_of, study.labels).values()][-1] for p, own in given.items()
    }
    return task, {person: study.labels.verdict(person, each) for person, each in latest.items()}


def match_truth(
    histories: dict[str, list[Post]], truth: Collection[str], path: Path, warn: Warn
) -> dict[str, list[Post]]:
    """Return the history of everyone in the truth, empty if need be, and say who is unmatched."""
    silent = [person for person in truth if person not in histories]
    if len(silent) == len(truth):
        raise ValueError(
            f"Nobody in {path} has posts: it names {silent[0]!r}, and the posts are by such as "
            f"{next(iter(histories))!r}."
        )
    if silent:
        warn(f"Counted with no posts: {counted(len(silent), 'participant')}, first {silent[0]!r}.")
    if extra := [person for person in histories if person not in truth]:
        warn(f"Not in the truth: {counted(len(extra), 'participant')}, first {extra[0]!r}.")
    return {person: histories.get(person, []) for person in sorted(truth)}


def _accepted(source: Source, warn: Warn) -> Iterator[inputs.Event]:
    refused, first = 0, ""
    for item in source.read():
        if isinstance(item, RefusedRow):
            refused += 1
            first = first or f"line {item.line:,}: {item.refusal.reason}"
        else:
            yield item
    if refused:
        warn(f"{source.name}: left out {counted(refused, 'refused row')}, first at {first}")


def read_ordinary(
    paths: Sequence[Path], model: Model, study: Study, warn: Warn, *, whatever_the_label: bool
) -> list[str] | None:
    """Return the posts, or None if any has a label other than one of the model's negative ones."""
    negatives = {label_key(label) for label in model.labels if label != model.positive}
    texts = []
    for text, label in _posts(paths, study, warn):
        has_label = label is not None and str(label).strip()
        if has_label and not whatever_the_label and label_key(label_name(label)) not in negatives:
            return None
        texts.append(text)
    return texts


def _posts(paths: Sequence[Path], study: Study, warn: Warn) -> Iterator[tuple[str, object]]:
    events = [path for path in paths if _holds_events(path)]
    for path in paths:
        if path not in events:
            yield from read_unlabelled(path)
    if events:
        histories = load_histories(events, study, warn).values()
        yield from ((post.text, None) for history in histories for post in history)


def _holds_events(path: Path) -> bool:
    """Whether it is eRisk's XML or a file of events, where a repeated post must count once."""
    if holds_files(path):
        return path.is_dir() and any(path.rglob("*.xml*"))
    if ".xml" in path.suffixes:
        return True
    first = next((line for line in InputFile(path).head if line.strip()), "")
    try:
        fields = msgspec.json.decode(first, type=dict[str, object])
    except (msgspec.DecodeError, RecursionError):
        return False
    return {"type", "participant"} <= fields.keys() and "label" not in fields
