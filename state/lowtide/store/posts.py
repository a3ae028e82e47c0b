"""What is kept of a participant's posts: their vectors, a few texts, and the readings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct

from lowtide.events import consent, topics
from lowtide.events.inputs import TASKS
from lowtide.events.outputs import TextScore, score_key
from lowtide.ss3.policies import Reading

from .commit import Commit
from .participants import ENROLMENT
from .reader import Reader
from .table import Narrowing, Record, Summary, Table, TextTable

_COLUMNS = 4


class ScoredPost(NamedTuple):
    """A post without its text. Posts sort in the order in which they are read.

    `vectors` has a row from `Scorer.rows` for each task, in the order of `TextState.models`.
    """

    time: int
    id: str
    vectors: list[list[float]]
    revised_at: int = 0


class StoredPost(Struct, array_like=True):
    time: int
    vectors: list[list[float]]
    revised_at: int = 0

    def __post_init__(self) -> None:
        for row in self.vectors:  # Format 1 has only the first two columns.
            row += [0.0] * (_COLUMNS - len(row))


class _Posts(Table[StoredPost]):
    """By a post's id, its time, sums, counts of words and revision."""

    name = "posts"
    type = StoredPost
    is_derived = True

    def revisions(
        self, source: Reader, posts: Iterable[tuple[str, str]]
    ) -> dict[tuple[str, str], float]:
        """Return the revision of each (participant, id) that is known, or inf if it is deleted."""
        ids: dict[str, list[str]] = {}
        for participant, post in posts:
            ids.setdefault(participant, []).append(post)
        pairs = ((participant, post) for participant, some in ids.items() for post in some)
        stored, deleted = (table.read(source, ids.items()) for table in (self, DELETED_POSTS))
        return {
            pair: self.decode(raw).revised_at if raw and not is_deleted else inf
            for pair, raw, is_deleted in zip(pairs, stored, deleted, strict=True)
            if raw or is_deleted
        }

    def history(self, source: Reader, participant: str) -> list[ScoredPost]:
        """Return all of a person's posts, in reading order."""
        stored = self.all(source, participant).items()
        return sorted(ScoredPost(p.time, id_, p.vectors, p.revised_at) for id_, p in stored)

    def add(self, commit: Commit, participant: str, posts: Iterable[ScoredPost]) -> None:
        """Store a participant's posts, replacing any with the same id."""
        self.put(
            commit, participant, {p.id: StoredPost(p.time, p.vectors, p.revised_at) for p in posts}
        )

    def allowed(self, source: Reader, participant: str, narrowing: Narrowing) -> set[str]:
        """Return the ids of the stored posts that the new consent covers."""
        stored = self.all(source, participant).items()
        return {id_ for id_, post in stored if narrowing.consent.allows(consent.POSTS, post.time)}

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        if erased := self.all(commit, participant).keys() - self.allowed(
            commit, participant, narrowing
        ):
            self.put(commit, participant, dict.fromkeys(erased))
            ENROLMENT.mark_excluded(commit, topics.POSTS, [participant])

    def summary(self, source: Reader, participant: str) -> Summary | None:
        return Summary("post", count) if (count := len(self.fields(source, participant))) else None

    def copy(self, source: Reader, participant: str) -> dict[str, Any]:
        return {"posts": [post._asdict() for post in self.history(source, participant)]}


class _Texts(TextTable):
    """By a post's id, its text, only while it may become evidence."""

    name = "texts"
    is_derived = True

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        erased = {*self.fields(commit, participant)} - POSTS.allowed(commit, participant, narrowing)
        self.put(commit, participant, dict.fromkeys(erased))


class _DeletedPosts(TextTable):
    """The ids of deleted posts, so that no version of one is ever stored again."""

    name = "deleted-posts"
    is_derived = False  # Kafka may have lost the deletion and not the post.
    uncut = "A deletion has no date, and must outlast any enrolment."

    def copy(self, source: Reader, participant: str) -> dict[str, Any]:
        return {"deleted_posts": sorted(self.fields(source, participant))}


class EpisodeAlert(Struct):
    """The alert of a person's latest episode, and the statistic at its last decision."""

    id: str
    decisions: int = 0
    """How many decisions the agent has seen."""
    decided_on: float = 0.0


class TextState(Struct):
    """What the text agent keeps on a participant, beside each post's vectors."""

    last_post: tuple[int, str] | None = None
    """The greatest (time, id) read. A post before it means reading everything again."""
    models: dict[str, str] = {}
    """The model behind each task's reading, in the order of the stored vectors."""
    readings: dict[str, Reading] = {}
    alerted: dict[str, int] = {}
    """By `task/model/policy`: how many alerts have been raised, which numbers the next."""
    unread: int = 0
    """How many stored changes to the posts the readings lack, because they wait for a tick."""
    unread_at: int = 0
    """When Kafka got the last of those."""
    signs_until: dict[str, int] = {}
    """By task: the last sign of the episode that was open when the readings were last discarded.
    Kafka may have lost the posts that tie the rest of that episode to its alert."""
    episode_alerts: dict[str, EpisodeAlert] = {}
    """By task."""

    def without_readings(self) -> TextState:
        """Return what must outlast a second reading of the posts, so that none alerts twice."""
        now = self.last_post[0] if self.last_post else 0
        still_open = {t: r.quiet_since or now for t, r in self.readings.items() if r.in_episode}
        return TextState(alerted=self.alerted, signs_until=self.signs_until | still_open)

    def scores(self, participant: str) -> Iterator[TextScore]:
        for task, reading in self.readings.items():
            yield TextScore(
                participant=participant,
                task=task,
                model=self.models[task],
                posts=reading.posts,
                positive=reading.positive,
                negative=reading.negative,
                score=reading.positive - reading.negative,
                statistic=reading.statistic,
                not_being_read=reading.is_unread,
            )


class _TextStates(Record[TextState]):
    """Each task's reading, and which episodes have alerted.

    Its indexes are each task's ranking, and the set of those whose posts wait to be read.
    """

    field = "writing"
    type = TextState
    is_derived = True

    def mark_late(self, commit: Commit, participant: str, *, is_late: bool) -> None:
        """Add a person to those whose posts wait to be read again, or remove them."""
        commit.write("SADD" if is_late else "SREM", commit.keys.late_posts, participant)

    def late(self, source: Reader) -> list[str]:
        """Return the participants whom `mark_late` has marked, sorted."""
        return sorted(person.decode() for person in source.redis.smembers(source.keys.late_posts))

    def rank(self, commit: Commit, text_states: Mapping[str, TextState]) -> None:
        """Set these participants' statistics in the rankings. Everyone else's stay."""
        pairs: dict[str, list[float | str]] = {}
        for person, text_state in text_states.items():
            for task, reading in text_state.readings.items():
                # Negated, so that Redis's own order is highest first with ties by id.
                pairs.setdefault(task, []).extend((-reading.statistic, person))
        for task, some in pairs.items():
            commit.write_many("ZADD", commit.keys.ranking(task), some)

    def leaders(self, source: Reader, task: str, count: int) -> list[tuple[float, str]]:
        """Return the top `count` of a task's ranking as (negated statistic, participant) pairs.

        They are negated so that the pairs of several partitions sort into one ranking. A `count` of
        0 returns the whole ranking.
        """
        found = source.redis.zrange(source.keys.ranking(task), 0, count - 1, withscores=True)
        return [(negated, person.decode()) for person, negated in found]

    def index(self, commit: Commit, participant: str) -> None:
        text_state = self.of(commit, participant)
        self.rank(commit, {participant: text_state})
        self.mark_late(commit, participant, is_late=bool(text_state.unread))

    def unindex(self, commit: Commit, participant: str) -> None:
        for task in {*TASKS, *self.of(commit, participant).models}:
            commit.write("ZREM", commit.keys.ranking(task), participant)
        self.mark_late(commit, participant, is_late=False)

    def published(self, source: Reader, participant: str) -> Iterable[tuple[str, str]]:
        tasks = self.of(source, participant).readings
        return [(topics.SCORES, score_key(participant, "text", task)) for task in tasks]

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        """Have the next tick read the posts that are left."""
        if (text_state := self.of(commit, participant)).last_post:
            text_state.unread, text_state.unread_at = text_state.unread + 1, narrowing.log_time
            self.save(commit, {participant: text_state})
            self.mark_late(commit, participant, is_late=True)

    def reset(self, commit: Commit, participant: str) -> None:
        if text_state := self.get(commit, participant, self.field):
            self.save(commit, {participant: text_state.without_readings()})


POSTS, TEXTS, DELETED_POSTS, TEXT_STATE = _Posts(), _Texts(), _DeletedPosts(), _TextStates()
