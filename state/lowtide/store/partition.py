"""One partition number's owner, offsets and outbox."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from threading import Lock

import msgspec
from msgspec.structs import replace
from redis.commands.core import Script

from lowtide.events.topics import DEVICES, PARTICIPANTS, PHONE, POSTS

from .commit import Commit, Conflict, Outgoing
from .keys import ARCHIVER_FIELD, OWNER_FIELD, PROGRESS_PREFIX, PartitionKeys
from .progress import Progress
from .reader import Reader, Study

_decode_messages = msgspec.msgpack.Decoder(list[Outgoing]).decode


class Loan(msgspec.Struct):
    """A lease on its way to or from another process."""

    number: int
    token: str | None
    progress: dict[str, bytes]
    output_topics: set[str]


class Partition(Reader):
    """The state of the participants whose messages go to one partition number of the input topics.

    Get one from `Store.partition`. It caches nothing, and anyone may read through it. A worker
    writes through the `Lease` that `claim` returns.
    """

    def __init__(self, study: Study, keys: PartitionKeys, number: int, script: Script) -> None:
        super().__init__(study, keys)
        self.number, self._script = number, script

    def begin(self) -> Commit:
        """Start a commit that does not depend on owning the partition."""
        return Commit(self, self._script)

    def begin_archiving(self, number: int) -> Commit:
        """Start a commit that fails once a later pass than `number` has begun."""
        commit = self.begin()
        commit.require(self.keys.head, ARCHIVER_FIELD, number)
        commit.exempt_from_maxmemory()
        return commit

    def claim(self) -> Lease:
        """Become the owner, and return a lease that holds the stored progress.

        It does not wait for an earlier owner, whose commits raise Conflict from here on.
        """
        token, commit = uuid.uuid4().hex, self.begin()
        commit.put(self.keys.head, {OWNER_FIELD: token.encode()})
        commit.exempt_from_maxmemory()
        commit.run()
        return Lease(self, token, self._stored_progress())

    def borrow(self, loan: Loan) -> Lease:
        """Return a lease for the samples, which another process has lent."""
        return Lease(self, loan.token, loan.progress, unchecked=(POSTS,))

    def progress(self) -> dict[str, Progress]:
        """Return the stored progress of each input topic that has any."""
        return _decode_progress(self._stored_progress())

    def revoke_lease(self) -> None:
        """End the owner's lease. If it is alive, it claims the partition again."""
        self.redis.hdel(self.keys.head, OWNER_FIELD)

    def has_owner(self) -> bool:
        """Tell whether a lease is recorded. The worker that took it may have stopped since."""
        return bool(self.redis.hexists(self.keys.head, OWNER_FIELD))

    def accept_loss(self) -> dict[str, str]:
        """Let the owner go on past the problems that stopped it, and return them by topic.

        If there are any, the owner's lease ends, and it goes on when it claims the partition again.
        """
        amended = self._amend(lambda each: replace(each, loss_accepted=bool(each.problem)))
        return {topic: each.problem for topic, each in amended.items() if each.problem}

    def request_rebuild(self) -> None:
        """End the owner's lease, and make the next claim begin to work all results out again."""
        self._amend(lambda each: replace(each, rebuild_requested=True))

    def _amend(self, change: Callable[[Progress], Progress]) -> dict[str, Progress]:
        """Change each topic's stored progress without a lease, and return the new progress.

        Any change ends the owner's lease, so it claims the partition again and sees the change.
        """
        while True:
            lease = Lease(self, None, self._stored_progress())
            amended = {topic: change(each) for topic, each in lease.progress.items()}
            with suppress(Conflict):  # The owner committed meanwhile.
                lease.finish(lease.begin(), amended)
                return amended

    def _stored_progress(self) -> dict[str, bytes]:
        return {
            field.removeprefix(PROGRESS_PREFIX): value
            for field, value in self.read_all(self.keys.head).items()
            if field.startswith(PROGRESS_PREFIX)
        }

    def unpublished(self, entries: int | None) -> tuple[list[bytes], list[Outgoing]]:
        """Return the ids of the outbox's oldest `entries` entries, and their messages in order.

        None returns all of them. An entry holds many messages, and stays until `mark_published`.
        """
        return unpublished(self, entries)

    def mark_published(self, entries: Sequence[bytes]) -> None:
        """Delete entries from the outbox. Call it only once Kafka has all of their messages."""
        self.redis.xdel(self.keys.outbox, *entries)

    def outbox_depth(self) -> int:
        """Count the outbox's entries, and the work that is still to add some.

        Zero means that all output so far has been published.
        """
        work, entries = self.waiting()
        return sum(work.values()) + entries

    def waiting(self) -> tuple[Counter[str], int]:
        """Count the work that waits for each topic's tick, and the outbox's entries."""
        pipeline, work = self.redis.pipeline(transaction=False), Counter[str]()
        for _, command, key in self._work():  # First, since a commit turns it into entries.
            pipeline.execute_command(command, key)
        *counts, entries = pipeline.xlen(self.keys.outbox).execute()
        for (topic, _, _), count in zip(self._work(), counts, strict=True):
            work[topic] += count
        return work, entries

    def _work(self) -> list[tuple[str, str, str]]:
        """Return each kind of work that waits: whose tick does it, what counts it, and its key."""
        keys = self.keys
        return [
            (POSTS, "SCARD", keys.waiting_parts),
            (POSTS, "SCARD", keys.late_posts),
            (PARTICIPANTS, "SCARD", keys.backfills),
            (PHONE, "SCARD", keys.outdated),
            (PARTICIPANTS, "SCARD", keys.republish_keys),
        ]

    def request_republish(self, keys: Iterable[tuple[str, str]]) -> None:
        """Run `Commit.request_republish` at once.

        The relay calls this when a send fails or the lease is lost during one. It needs no lease.
        """
        commit = self.begin()
        commit.request_republish(keys)
        commit.exempt_from_maxmemory()
        commit.run()

    def republish_keys(self, most: int) -> list[tuple[str, str]]:
        """Return up to `most` of the pairs from `request_republish`, without removing them."""
        found = self.redis.srandmember(self.keys.republish_keys, most)
        return [member.decode().partition("/")[::2] for member in found]

    def mark_republished(self, commit: Commit, keys: Iterable[tuple[str, str]]) -> None:
        """Remove pairs from `republish_keys`, in the commit that publishes their current values."""
        commit.write_many("SREM", self.keys.republish_keys, map("/".join, keys))
        commit.exempt_from_maxmemory()  # They may be a withdrawal's tombstones.


class Lease:
    """The right to write a partition, for as long as Redis holds this token and this progress.

    Threads may share it if they change different state and different topics' progress. Never use
    it again after a commit has raised.
    """

    def __init__(
        self,
        partition: Partition,
        token: str | None,
        stored: dict[str, bytes],
        unchecked: Collection[str] = (),
    ) -> None:
        """`token` is None for an operator's command, which only needs the progress to hold.

        The progress of the topics in `unchecked` is another process's to change.
        """
        self.partition, self.token, self._stored = partition, token, stored
        self._unchecked = unchecked
        self.progress: Mapping[str, Progress] = _decode_progress(stored)
        """Each topic's progress as of this lease's last commit."""
        self.output_topics: set[str] = set()
        """The topics for which its commits have added messages. The relay empties it."""
        self._committing = Lock()

    @property
    def position(self) -> int:
        """How many records of all input topics the partition has read. It never falls."""
        return sum(each.offset + each.rewound for each in self.progress.values())

    def begin(self) -> Commit:
        """Start a commit that fails if another worker has taken over. Run it with `finish`."""
        commit = self.partition.begin()
        if self.token is not None:
            commit.require(self.partition.keys.head, OWNER_FIELD, self.token)
        return commit

    def finish(self, commit: Commit, progress: Mapping[str, Progress]) -> None:
        """Run a commit from `begin`, and store the given topics' progress in the same step.

        Raises Conflict, and writes nothing, if the lease has been lost or another check fails.
        """
        encoded = {topic: msgspec.json.encode(value) for topic, value in progress.items()}
        commit.put(
            self.partition.keys.head, {PROGRESS_PREFIX + t: value for t, value in encoded.items()}
        )
        with self._committing:
            self._run(commit)
            self._stored = self._stored | encoded
            self.progress = {**self.progress, **progress}
        self.output_topics |= commit.topics

    def check(self) -> None:
        """Raise Conflict if the lease no longer holds."""
        with self._committing:
            self._run(self.begin())

    def lend(self) -> Loan:
        """Let another process apply samples, until `take_back`, while this one applies posts."""
        with self._committing:
            self._unchecked = DEVICES
            number, outputs = self.partition.number, set(self.output_topics)
            return Loan(number, self.token, self._stored, outputs)

    def take_back(self, loan: Loan) -> None:
        """Go on from the progress that the borrower has stored."""
        with self._committing:
            returned = {topic: loan.progress[topic] for topic in DEVICES}
            self._stored, self._unchecked = self._stored | returned, ()
            self.progress = {**self.progress, **_decode_progress(returned)}
        self.output_topics |= loan.output_topics

    def _run(self, commit: Commit) -> None:
        # The progress changes when an operator amends it, or when Redis loses recent writes.
        for topic, progress in self._stored.items():
            if topic not in self._unchecked:
                commit.require(self.partition.keys.head, PROGRESS_PREFIX + topic, progress)
        commit.run()


def unpublished(source: Reader, entries: int | None) -> tuple[list[bytes], list[Outgoing]]:
    """Do what `Partition.unpublished` does. A commit's own messages are not among them."""
    found = source.redis.xrange(source.keys.outbox, count=entries)
    messages = [_decode_messages(fields[b"messages"]) for _, fields in found]
    return [entry for entry, _ in found], [message for some in messages for message in some]


def quiet(leases: Sequence[Lease]) -> set[Lease]:
    """Return, in one round trip, those that plainly still hold and for which nothing waits."""
    if not leases:
        return set()
    pipeline = leases[0].partition.redis.pipeline(transaction=False)
    heads = [{PROGRESS_PREFIX + t: v for t, v in lease._stored.items()} for lease in leases]
    for lease, head in zip(leases, heads, strict=True):
        head[OWNER_FIELD], keys = (lease.token or "").encode(), lease.partition.keys
        pipeline.execute_command("EXISTS", *(key for _, _, key in lease.partition._work()))
        pipeline.xlen(keys.outbox).hmget(keys.head, list(head))
    replies = iter(pipeline.execute())
    return {
        lease
        for lease, head in zip(leases, heads, strict=True)
        if [*islice(replies, 3)] == [0, 0, [*head.values()]]
    }


def _decode_progress(stored: Mapping[str, bytes]) -> dict[str, Progress]:
    return {topic: msgspec.json.decode(value, type=Progress) for topic, value in stored.items()}
