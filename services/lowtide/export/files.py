"""Writes a study's results as files, or all that it holds on one person."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from math import inf
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from lowtide.admin.accounts import COMMAND_LINE
from lowtide.admin.audit import EXPORTED_STUDY
from lowtide.admin.dead_letters import read_dead_letters
from lowtide.admin.lag import Lag, read_lag
from lowtide.config import Connections, Study
from lowtide.events import topics
from lowtide.events.alerts import Alert, BehaviorAlert, ChangeAlert, answer_date, decode_alert
from lowtide.events.consent import DAILY_FEATURES, POSTS
from lowtide.events.decoding import decode, encode, whole_characters
from lowtide.events.inputs import DailyFeatures, Post, milliseconds, type_of
from lowtide.events.revisions import revision
from lowtide.features.catalog import Catalog
from lowtide.features.timeline import day_of
from lowtide.kafka.reader import RecordReader
from lowtide.results.reader import Layout, ResultReader, feature_tables, partition_for
from lowtide.senders.refusing import TakeBacks
from lowtide.ss3.policies import Detector
from lowtide.status.completeness import has_finished
from lowtide.store import Store, lifecycle
from lowtide.store.imported import IMPORTED, sent_by_anyone, with_names
from lowtide.store.post_ids import pseudonymous_id, pseudonymous_json
from lowtide.store.posts import DELETED_POSTS
from lowtide.store.reviews import REVIEWS
from lowtide.store.senders import TAKEN_BACK
from lowtide.store.sensors import current_consent
from lowtide.store.study.audit import AuditLog

from .analysis import LabelRow, label_rows, participant_row, score_rows
from .dictionary import COLUMNS, dictionary_rows, item_columns
from .folder import Draft, new_export
from .manifest import describe_study
from .selection import Person, Selection, chosen_people
from .windows import Windows
from .writing import write_csv, write_lines, write_parquet, write_rows

FileFormat = Literal["csv", "parquet"]
EVERYTHING = Selection()


def export_study(
    connections: Connections,
    store: Store,
    study: Study,
    folder: Path,
    participant: str | None = None,
    file_format: FileFormat = "csv",
    layout: Layout = "long",
    selection: Selection = EVERYTHING,
    *,
    user: str = COMMAND_LINE,
    address: str | None = None,
    raw: bool = False,
) -> Draft:
    """Replace the folder's export with one of the study, or of all that is held on one person.

    It is entered in the audit log under `user`. With `raw` it also holds the consented samples.
    """
    if participant is not None:
        if selection != EVERYTHING:
            raise ValueError(
                "--participant writes all that is held on one person, so it takes no filter. "
                "Use --person to narrow the study's export."
            )
        selection = Selection(people=(participant,))
    lag = read_lag(connections, store, study)
    candidates = [person for person, _ in ResultReader(store, selection.people or None).people()]
    action, listed = ("exported a participant", []) if participant else (EXPORTED_STUDY, candidates)
    log, action = AuditLog(store), f"{action} with raw samples" if raw else action
    with log.attempt(user, action, participant, people=listed, address=address) as attempt:
        with new_export(folder, is_own_copy=participant is not None) as draft:
            held = write_results(draft, store, study, lag, file_format, layout, selection)
            if raw:
                from .raw import write_samples  # Only this needs Arrow, which is slow to load.

                write_samples(draft.path, chosen_people(store, study, selection), selection)
            if participant is not None:
                _write_own_copy(connections, store, study, draft.path, participant)
                draft.manifest["copy_for"] = participant
        attempt.settle("done", None if participant else held)
    return draft


def write_results(
    draft: Draft,
    store: Store,
    study: Study,
    lag: Lag,
    file_format: FileFormat = "csv",
    layout: Layout = "long",
    selection: Selection = EVERYTHING,
) -> list[str]:
    """Write the files that every export has, fill in its manifest, and return whom it holds."""
    people, folder = chosen_people(store, study, selection), draft.path
    results, catalog = ResultReader(store, [each.id for each in people]), Catalog(study.features)
    # The name of a feature that only others have may say something about them.
    own = (IMPORTED.sent(each.partition, each.id) for each in people)
    imported = {*chain.from_iterable(own)} if draft.is_own_copy else sent_by_anyone(store)
    now, catalog = store.now_ms(), with_names(catalog, {name for name, _ in imported})
    write = write_parquet if file_format == "parquet" else write_csv
    tables = feature_tables(results, catalog, layout, selection.start, selection.end)
    write(folder / f"features.{file_format}", tables)
    _write_fields(folder / "text_scores.csv", results.text_scores())
    _write_fields(folder / "behavior_scores.csv", results.behavior_scores())
    _write_alerts(results, people, folder, selection)
    is_finished = has_finished(store, study)
    roster = (participant_row(each, now, study_has_finished=is_finished) for each in people)
    _write(folder / "participants.csv", roster)
    labels = {each: label_rows(each, study) for each in people}
    items = _write_labels(folder, chain(*labels.values()), selection)
    detectors, gaps = _detectors(study, results)
    windows = Windows(store, study, catalog, detectors, imported)
    columns = list(windows.columns(layout))
    rows = (row for each in people for row in windows.rows(each, labels[each], selection))
    _write(folder / "windows.csv", rows, [each.name for each in columns])
    scores = (row for each in people for row in score_rows(each, detectors))
    _write(folder / "score_history.csv", (row for row in scores if selection.covers(row.date)))
    write_rows(
        folder / "data_dictionary.csv",
        ("file", "column", "unit", "definition"),
        dictionary_rows(catalog, f"features.{file_format}", layout, items, columns),
    )
    warnings = [*lag.warnings, *gaps]
    if warnings:
        write_lines(folder / "warnings.txt", (warning.encode() for warning in warnings))
    draft.warnings += warnings
    draft.manifest |= {
        "format": file_format,
        "layout": layout,
        "filters": msgspec.to_builtins(selection),
        "participants": len(people),
        "warnings": warnings,
        **describe_study(store, study, results, lag),
    }
    return [each.id for each in people]


def _write_alerts(
    results: ResultReader, people: list[Person], folder: Path, selection: Selection
) -> None:
    """Write the alerts raised on or about the chosen dates, and all that became of them."""
    by_id = {person.id: person for person in people}
    left_out: set[str] = set()

    # Late data raises an alert long after its event, and a month's safety log must not miss it.
    raised_then = {
        alert_id
        for person in people
        for alert_id, review in REVIEWS.all(person.partition, person.id).items()
        if selection.covers(person.local_date(review.raised_at))
    }

    def is_chosen(alert: Alert) -> bool:
        if alert.id in raised_then:
            return True
        if isinstance(alert, BehaviorAlert | ChangeAlert):  # Its time is the midnight after.
            return selection.covers(alert.evidence.last_date)
        local = by_id[alert.participant].local_date(milliseconds(alert.time))
        return selection.covers(answer_date(alert) or local)

    def chosen() -> Iterator[bytes]:
        for line in results.alerts():
            if is_chosen(alert := decode_alert(line)):
                yield line
            else:
                left_out.add(alert.id)

    write_lines(folder / "alerts.jsonl", chosen())
    reviews = (each for each in results.reviews() if each.alert_id not in left_out)
    _write_fields(folder / "reviews.csv", reviews)
    entries = (each for each in results.safety_log() if each.alert_id not in left_out)
    _write_fields(folder / "safety_log.csv", entries)


def _write_labels(folder: Path, labels: Iterable[LabelRow], selection: Selection) -> int:
    """Write `labels.csv`, and return how many item columns there are."""
    rows = [row for row in labels if not row.date or selection.covers(row.date)]
    items = max((len(row.items) for row in rows), default=0)
    padded = ((*row[:-1], *row.items, *[None] * (items - len(row.items))) for row in rows)
    _write(folder / "labels.csv", padded, item_columns(items))
    return items


def _detectors(study: Study, results: ResultReader) -> tuple[Mapping[str, Detector], list[str]]:
    """Return the detectors that the stored posts need, and why any history will be missing."""
    used = {(score.task, score.model) for score in results.text_scores()}
    lack = "score_history.csv and windows.csv lack"
    try:
        loaded = study.detectors() if used else {}
    except (OSError, ValueError):
        return {}, [f"{lack} the text scores: a text model cannot be loaded here."]
    detectors: dict[str, Detector] = dict(loaded.items())
    return detectors, [
        f"{lack} the {task} scores of model {model}, which the study file does not name."
        for task, model in sorted(used)
        if task not in detectors or detectors[task].id != model
    ]


def _write_own_copy(
    connections: Connections, store: Store, study: Study, folder: Path, participant: str
) -> None:
    write_lines(folder / "stored.json", [encode(stored_details(store, study, participant))])
    write_lines(folder / "messages.jsonl", sent_messages(connections, store, study, participant))
    letters = read_dead_letters(connections, participant=participant)
    write_lines(folder / "dead_letters.jsonl", map(encode, letters))


def _write(path: Path, rows: Iterable[Iterable[object]], more_columns: Sequence[str] = ()) -> None:
    write_rows(path, [*COLUMNS[path.name], *more_columns], rows)


def _write_fields(path: Path, records: Iterable[object]) -> None:
    _write(path, map(attrgetter(*COLUMNS[path.name]), records))


def stored_details(store: Store, study: Study, participant: str) -> dict[str, Any]:
    """Return what Redis and the archive hold on a person, as JSON will spell it."""
    details: dict[str, Any] = msgspec.to_builtins(
        lifecycle.own_copy(partition_for(store, participant), participant, study.timezone)
    )
    return details


def sent_messages(
    connections: Connections, store: Store, study: Study, participant: str
) -> Iterator[bytes]:
    """Yield the person's events that the input topics still hold, a line each.

    What lies outside their consent or was taken back is left out, and so is the text of a post
    that they have deleted.
    """
    # What landed on another partition has been forwarded to this one.
    partition = partition_for(store, participant)
    consent = current_consent(partition, participant, study.timezone)
    floors = DELETED_POSTS.floors(partition, participant)

    taken = TAKEN_BACK.of(partition, participant)
    left_of = TakeBacks(partition, participant, taken, study.timezone).left_of

    def is_shown(event: object) -> bool:
        if isinstance(event, DailyFeatures):
            return consent.allows_day(DAILY_FEATURES, day_of(event.date))
        if not isinstance(event, Post):
            return True
        time = milliseconds(event.time)
        stored_id = pseudonymous_id(partition, participant, event.id, time)
        floor = floors.get(partition.post_marker(participant, stored_id), -inf)
        return consent.allows(POSTS, time) and revision(event) >= floor

    line = partial(pseudonymous_json, partition, participant)
    with RecordReader(connections, topics.INPUTS, only=partition.number) as reader:
        for record in reader.read(follow=False):
            event, refusals = decode(record.value, record.timestamp)
            left = event and event.participant == participant and left_of(event, record.timestamp)
            if event and left and is_shown(event):
                sent: list[Any] = getattr(left, "samples", [])
                kept = [s for s in sent if consent.allows(type_of(event), milliseconds(s.time))]
                if left is event and len(kept) == len(sent):
                    yield line(msgspec.json.format(whole_characters(record.value), indent=-1))
                elif kept:
                    yield encode(replace(event, samples=kept))
            legible = (each for refusal in refusals for each in refusal.legible if is_shown(each))
            own = (each for each in legible if each.participant == participant)
            own = (each for each in own if left_of(each, record.timestamp))
            yield from map(line, map(msgspec.json.encode, own))
