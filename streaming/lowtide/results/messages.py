"""Turns stored state into the messages of the features, scores and reviews topics."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np

from lowtide.config.study import TASKS
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.inputs import moment
from lowtide.events.outputs import (
    BehaviorScore,
    DayFeatures,
    Review,
    TextScore,
    feature_key,
    score_key,
    stable_id,
)
from lowtide.features.catalog import SIGNIFICANT_DIGITS, Table
from lowtide.features.timeline import EPOCHS, STRIDE_DAYS, Floats, Ints, date_of
from lowtide.store import Outgoing
from lowtide.store.participant_state import BehaviorResult, TextState
from lowtide.store.reviews import AlertReview

_POWERS_OF_TEN = 10 ** np.arange(SIGNIFICANT_DIGITS + 45.0)  # The least float32 is 1.4e-45.


def feature_messages(
    people: Sequence[str], days: Ints, table: Table, revisions: Sequence[int], names: Sequence[str]
) -> Iterator[Outgoing]:
    """Yield each day's message, or a tombstone for a day that no longer has any value."""
    by_feature = table.transpose(0, 2, 1)
    present: Any = ~np.isnan(table).all(axis=1)
    rounded, end = _rounded(by_feature[present]), 0
    for row, shifted_day in enumerate(days.tolist()):
        slot, day = divmod(shifted_day, STRIDE_DAYS)
        held = list(compress(names, present[row].tolist()))
        start, end = end, end + len(held)
        message = DayFeatures(
            participant=people[slot],
            date=date_of(day),
            revision=revisions[row],
            epochs=EPOCHS,
            features=dict(zip(held, rounded[start:end].tolist(), strict=True)),
        )
        key = feature_key(message.participant, message.date)
        yield Outgoing(topics.FEATURES, key, encode(message) if held else None)


def _rounded(table: Table) -> Floats:
    """Drop the digits that float32 does not hold, which JSON would spell out."""
    values = table.astype(np.float64)
    size = np.abs(values)
    magnitude = np.floor(np.log10(np.where(size > 0, size, 1)))
    scale = _POWERS_OF_TEN[np.maximum(SIGNIFICANT_DIGITS - 1 - magnitude, 0).astype(np.intp)]
    rounded: Floats = np.rint(values * scale) / scale
    return rounded


def text_scores(participant: str, text_state: TextState) -> Iterator[TextScore]:
    for task, reading in text_state.readings.items():
        yield TextScore(
            participant=participant,
            task=task,
            model=text_state.models[task],
            posts=reading.posts,
            positive=reading.positive,
            negative=reading.negative,
            score=reading.positive - reading.negative,
            statistic=reading.statistic,
            not_being_read=reading.is_unread,
        )


def reviews(participant: str, alert_id: str, review: AlertReview) -> list[Review]:
    return [
        Review(
            id=stable_id(alert_id, number, decision.time),
            alert_id=alert_id,
            alert_kind=review.kind,
            participant=participant,
            task=review.task,
            number=number,
            decision=decision.verdict,
            note=decision.note,
            reviewer=decision.reviewer,
            time=moment(decision.time),
            action=decision.action,
            leaves_open=decision.status == "open",
        )
        for number, decision in enumerate(review.decisions, 1)
    ]


def behavior_score(
    participant: str, task: str, model: str, outcome: BehaviorResult
) -> BehaviorScore:
    return BehaviorScore(
        participant=participant,
        task=task,
        model=model,
        as_of=outcome.as_of,
        score=outcome.score,
        positive=outcome.positive,
        reason=outcome.reason,
        beats_chance=outcome.beats_chance,
    )


def tombstones(
    participant: str, days: Iterable[str | bytes], tasks: Iterable[str]
) -> Iterator[Outgoing]:
    """Yield what removes a person from the compacted topics, given their `scored_tasks`."""
    yield from feature_tombstones(participant, days)
    for task in dict.fromkeys((*TASKS, *tasks)):
        for kind in ("text", "behavior"):
            yield Outgoing(topics.SCORES, score_key(participant, kind, task), None)


def feature_tombstones(participant: str, days: Iterable[str | bytes]) -> Iterator[Outgoing]:
    for day in days:
        yield Outgoing(topics.FEATURES, feature_key(participant, date_of(int(day))), None)
