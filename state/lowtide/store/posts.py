"""What is kept of a participant's posts: their texts, their vectors and the readings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from lowtide.events import topics
from lowtide.events.consent import POSTS as SOURCE
from lowtide.events.inputs import DAY_MS, TASKS, Post, PostEvent, milliseconds
from lowtide.events.legible import RefusedPost
from lowtide.events.outputs import TextScore, score_key
from lowtide.events.revisions import newer_versions, revision, surviving_posts
from lowtide.features.participants import Consent
from lowtide.ss3.model import COLUMNS
from lowtide.ss3.policies import Reading

from .archived import ARCHIVED
from .commit import Commit, Outgoing
from .erasures import Erasure, note_erasure
from .post_ids import possible_ids, prefix_of
from .reader import Reader
from .set_aside import SET_ASIDE, Basis
from .table import Narrowing, Record, Summary, Table, TextTable
from .waiting_posts import WAITING_POSTS

POSTS_FILE = "posts"
"""The field of `ARCHIVED` for a participant's posts."""
_BEFORE = "before "
_SCANNED_AT_ONCE = 500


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
    has_text: bool = False
    """Whether `kept_posts` has it. An earlier release left the texts only in Kafka."""

    @property
    def rank(self) -> float:
        """Its revision. Without a text it is a little less, so that a repeat replaces it."""
        return self.revised_at if self.has_text else self.revised_at - 0.5

    def __post_init__(self) -> None:
        for row in self.vectors:  # Earlier formats have only the first columns.
            row += [0.0] * (COLUMNS - len(row))


class _Posts(Table[StoredPost]):
    """By a post's id, its time, sums, counts and digest of words, and revision."""

    name = "posts"
    type = StoredPost

    def revisions(
        self, source: Reader, posts: Iterable[tuple[str, str]]
    ) -> dict[tuple[str, str], float]:
        """Return the `rank` of each (participant, id) that is known, or inf if it is deleted.

        It is at least as much as keeps out the versions that a restore has found taken back.
        """
        ids: dict[str, list[str]] = {}
        for participant, post in posts:
            ids.setdefault(participant, []).append(post)
        pairs = [(participant, post) for participant, some in ids.items() for post in some]
        wanted = [(self.key(source, person), some) for person, some in ids.items()]
        for person, some in ids.items():
            markers = [source.post_marker(person, post) for post in some]
            wanted.append((DELETED_POSTS.key(source, person), markers))
        found = list(source.read(wanted))
        stored, deleted = found[: len(pairs)], found[len(pairs) :]
        return {
            pair: max(self.decode(raw).rank if raw else -inf, _floor(gone) - 0.5 if gone else -inf)
            for pair, raw, gone in zip(pairs, stored, deleted, strict=True)
            if raw or gone
        }

    def history(self, source: Reader, participant: str) -> list[ScoredPost]:
        """Return all of a person's posts, in reading order."""
        return sorted(chain.from_iterable(self.scan(source, participant)))

    def scan(self, source: Reader, participant: str) -> Iterator[list[ScoredPost]]:
        """Yield the posts that Redis has, each once and in no order, a few hundred at a time."""
        key, cursor, seen = self.key(source, participant), None, set[bytes]()
        while cursor != 0:
            cursor, found = source.redis.hscan(key, cursor or 0, count=_SCANNED_AT_ONCE)
            new = {id_.decode(): self.decode(found[id_]) for id_ in found.keys() - seen}
            seen.update(found)
            yield [ScoredPost(p.time, id_, p.vectors, p.revised_at) for id_, p in new.items()]

    def add(self, commit: Commit, participant: str, posts: Iterable[ScoredPost]) -> None:
        """Store a participant's posts, replacing any with the same id."""
        stored = {p.id: StoredPost(p.time, p.vectors, p.revised_at, has_text=True) for p in posts}
        self.put(commit, participant, stored)

    def without_text(self, source: Reader, participant: str) -> list[str]:
        """Return the ids of the posts that cannot be scored again."""
        return [id_ for id_, post in self.all(source, participant).items() if not post.has_text]

    def allowed(self, source: Reader, participant: str, narrowing: Narrowing) -> set[str]:
        """Return the ids of the stored posts that the new consent covers."""
        stored = self.all(source, participant).items()
        return {id_ for id_, post in stored if narrowing.consent.allows(SOURCE, post.time)}

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        """Those without a text cannot be scored again, so they wait for a wider consent."""
        # The texts that an upgrade has queued must be kept too, as Kafka is about to forget them.
        waiting = chain.from_iterable(WAITING_POSTS.all(commit, participant).values())
        posts = surviving_posts(each.event for each in waiting if each.reread_for == "upgrade")
        known = self.revisions(commit, ((participant, post.id) for post in posts))
        excluded = (p for p in posts if not narrowing.consent.allows(SOURCE, milliseconds(p.time)))
        NEW_POSTS.add(commit, participant, surviving_posts(newer_versions(excluded, known)))
        held = SET_ASIDE.held(commit, participant, self)
        absent = held.keys() - self.all(commit, participant).keys()
        commit.put(self.key(commit, participant), {id_: held[id_] for id_ in absent})
        stored = self.all(commit, participant)
        hidden = stored.keys() - self.allowed(commit, participant, narrowing)
        for id_ in (id_ for id_ in hidden if not stored[id_].has_text):
            day = stored[id_].time // DAY_MS
            SET_ASIDE.hold(commit, participant, self, id_, Basis(day, day, (SOURCE,)))
        self.put(commit, participant, dict.fromkeys(hidden))

    def summary(self, source: Reader, participant: str) -> Summary | None:
        return Summary("post", count) if (count := len(self.fields(source, participant))) else None

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        return {"posts": [post._asdict() for post in self.history(source, participant)]}


class _Texts(TextTable):
    """By a post's id, its text, while it may become evidence."""

    name = "texts"

    def cut(self, commit: Commit, participant: str, narrowing: Narrowing) -> None:
        erased = {*self.fields(commit, participant)} - POSTS.allowed(commit, participant, narrowing)
        self.put(commit, participant, dict.fromkeys(erased))


class _NewPosts(Table[tuple[int, int, str]]):
    """By a post's id, its time, revision and text, until the archive has them.

    What an enrolment has come to exclude stays, here or there, until it expires.
    """

    name = "new-posts"
    type = tuple[int, int, str]

    def add(self, commit: Commit, participant: str, posts: Iterable[Post]) -> None:
        new = {p.id: (milliseconds(p.time), int(revision(p)), p.text) for p in posts}
        self.put(commit, participant, new)

    def expire(self, commit: Commit, participant: str, consents: Sequence[Consent]) -> None:
        """Take the posts that stay back from the archive, so that their file is written anew."""
        posts, key = kept_posts(commit, participant).values(), self.key(commit, participant)
        stay = [p for p in posts if any(c.allows(SOURCE, milliseconds(p.time)) for c in consents)]
        if len(stay) < len(posts):
            for post in posts:
                commit.watch(key, post.id)
            self.put(commit, participant, dict.fromkeys(post.id for post in posts))
            self.add(commit, participant, stay)
            ARCHIVED.put(commit, participant, {POSTS_FILE: None})

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        posts = consented_posts(source, participant, consent)
        return {"post_texts": {post.id: post.text for post in posts}}


class _DeletedPosts(TextTable):
    """The markers of deleted posts, so that no version of one is ever stored again.

    A marker has its account's prefix, if there is one, by which a take-back finds its alerts.
    After a restore, it also has under an edited post's marker the first revision that may be.
    """

    name = "deleted-posts"
    uncut = "A deletion has no date, and must outlast any enrolment."

    def add(self, commit: Commit, participant: str, post_id: str) -> None:
        """Record a deletion, and erase the text unless the archive has it. The next pass does."""
        marker = commit.post_marker(participant, post_id)
        self.put(commit, participant, {marker: prefix_of(post_id) or "marker"})
        NEW_POSTS.put(commit, participant, {post_id: None})
        SET_ASIDE.release(commit, participant, POSTS, [post_id])
        note_erasure(commit, Erasure("post", commit.marker(participant), marker))

    def floors(self, source: Reader, participant: str) -> dict[str, float]:
        """Return by marker the revision before which no version counts. A deletion's is inf."""
        floors: dict[str, float] = {}
        for field, value in self.all(source, participant).items():
            if value == "1":  # An earlier release stored the id itself.
                ids = possible_ids(source, participant, field)
                floors |= {source.post_marker(participant, id_): inf for id_ in ids}
            else:
                floors[field] = _floor(value)
        return floors

    def copy(self, source: Reader, participant: str, consent: Consent) -> dict[str, Any]:
        floors = self.floors(source, participant)
        return {"deleted_posts": sorted(post for post in floors if floors[post] == inf)}


def _floor(value: str | bytes) -> float:
    digits = (value.decode() if isinstance(value, bytes) else value).partition(_BEFORE)[2]
    return int(digits) if digits else inf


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
    needs_scoring: bool = False
    """Whether the next tick must first score all of `consented_posts` again."""
    unencoded_from: int | None = None
    """The time of the earliest post that was read while the sentence encoder was missing."""
    alerts_to_check: list[str] = []
    """Those that may rest on posts that were taken back. The next whole reading judges them."""

    def without_readings(self) -> TextState:
        """Return what must outlast a second reading of the posts, so that none alerts twice."""
        now = self.last_post[0] if self.last_post else 0
        still_open = {t: r.quiet_since or now for t, r in self.readings.items() if r.in_episode}
        signs = self.signs_until | still_open
        return TextState(
            alerted=self.alerted,
            signs_until=signs,
            unencoded_from=self.unencoded_from,
            alerts_to_check=self.alerts_to_check,
        )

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

    def mark_late(self, commit: Commit, participant: str, *, is_late: bool) -> None:
        """Add a person to those whose posts wait to be read again, or remove them."""
        commit.write("SADD" if is_late else "SREM", commit.keys.late_posts, participant)

    def late(self, source: Reader) -> list[str]:
        """Return the participants whom `mark_late` has marked, in no set order."""
        return [person.decode() for person in source.redis.smembers(source.keys.late_posts)]

    def request_scoring(
        self, commit: Commit, participant: str, text_state: TextState, time: int
    ) -> None:
        """Save a state, with a request that the next tick score and read all posts again."""
        unread = text_state.unread + 1
        changed = replace(text_state, needs_scoring=True, unread=unread, unread_at=time)
        self.save(commit, {participant: changed})
        self.mark_late(commit, participant, is_late=True)

    def discard_readings(self, commit: Commit, participant: str, time: int) -> None:
        """Take back a participant's scores, which are another model's, and ask for new ones."""
        if text_state := self.get(commit, participant, self.field):
            for topic, key in self.published(commit, participant):
                commit.publish_latest(Outgoing(topic, key, None))
            self.unindex(commit, participant)
            SET_ASIDE.release(
                commit, participant, POSTS, SET_ASIDE.held(commit, participant, POSTS)
            )
            self.request_scoring(commit, participant, text_state.without_readings(), time)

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
        return [(negated, name) for each, negated in found if source.shows(name := each.decode())]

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
        if text_state := self.get(commit, participant, self.field):
            self.request_scoring(commit, participant, text_state, narrowing.log_time)

    def rebuild(self, commit: Commit, participant: str) -> None:
        if text_state := self.get(commit, participant, self.field):
            self.request_scoring(commit, participant, text_state, commit.redis.time()[0] * 1000)


POSTS, TEXTS, NEW_POSTS = _Posts(), _Texts(), _NewPosts()
DELETED_POSTS, TEXT_STATE = _DeletedPosts(), _TextStates()


def kept_posts(source: Reader, participant: str) -> dict[str, Post]:
    """Return the last version of each post that Redis or the archive has, by id.

    It leaves out the deleted ones, but not those outside a consent. It may raise ArchiveError.
    """
    # In this order, a post that a pass moves meanwhile is found twice rather than never.
    new, posts = NEW_POSTS.all(source, participant), {}
    if file := ARCHIVED.get(source, participant, POSTS_FILE):
        from lowtide.archive.parquet import read_posts

        with source.archive.reading(file.name) as stream:
            posts = {post.id: post for post in read_posts(stream)}
    for id_, (time, revised_at, text) in new.items():
        if id_ not in posts or revised_at > revision(posts[id_]):
            posts[id_] = Post(participant, id_, time, text, revised_at=revised_at or None)
    if not (floors := DELETED_POSTS.floors(source, participant)):
        return posts
    marker = partial(source.post_marker, participant)
    return {i: post for i, post in posts.items() if revision(post) >= floors.get(marker(i), -inf)}


def note_taken_back(commit: Commit, event: PostEvent) -> None:
    """Note the erasure that a deletion or an edit is. Any other event is none."""
    if (number := revision(event)) and type(event) is not RefusedPost:
        person, post = event.participant, commit.post_marker(event.participant, event.id)
        revised_at = 0 if number == inf else int(number)
        note_erasure(commit, Erasure("post", commit.marker(person), post, None, revised_at))


def take_back(commit: Commit, participant: str, floors: Mapping[str, float]) -> dict[str, float]:
    """Erase the versions of posts before `floors`, and return those of them that were news.

    It is for a restore. `floors` are as `DELETED_POSTS.floors` gives them.
    """
    if not floors:
        return {}
    marker_of = partial(commit.post_marker, participant)
    WAITING_POSTS.keep_where(
        commit, participant, lambda event: revision(event) >= floors.get(marker_of(event.id), 0)
    )
    known, stored = DELETED_POSTS.floors(commit, participant), POSTS.all(commit, participant)
    held = SET_ASIDE.held(commit, participant, POSTS)
    named = {*stored, *held, *NEW_POSTS.fields(commit, participant)}
    ids = {commit.post_marker(participant, id_): id_ for id_ in named}
    known |= {marker: stored[id_].revised_at for marker, id_ in ids.items() if id_ in stored}
    news = {marker: floor for marker, floor in floors.items() if floor > known.get(marker, 0)}
    values = {m: "marker" if floor == inf else f"{_BEFORE}{floor:.0f}" for m, floor in news.items()}
    DELETED_POSTS.put(commit, participant, values)
    if gone := [ids[marker] for marker in news.keys() & ids.keys()]:
        for table in (POSTS, TEXTS, NEW_POSTS):
            table.put(commit, participant, dict.fromkeys(gone))
        SET_ASIDE.release(commit, participant, POSTS, gone)
        TEXT_STATE.rebuild(commit, participant)
    if news and (file := ARCHIVED.get(commit, participant, POSTS_FILE)):  # To be written again.
        ARCHIVED.put(commit, participant, {POSTS_FILE: replace(file, contents={})})
    return news


def consented_posts(source: Reader, participant: str, consent: Consent) -> list[Post]:
    """Return those of `kept_posts` that a consent allows, in reading order."""
    posts = kept_posts(source, participant).values()
    allowed = (post for post in posts if consent.allows(SOURCE, milliseconds(post.time)))
    return sorted(allowed, key=lambda post: (milliseconds(post.time), post.id))
