"""The entry point to a study's state, and the records that belong to no partition."""

from __future__ import annotations

import logging
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any, Literal

import msgspec
from redis import RedisCluster, ResponseError
from redis.exceptions import NoPermissionError

from lowtide.archive import Archive, ArchiveError

from ..commit import SCRIPT
from ..connection import RedisServer, explain
from ..keys import STATE_VERSION, PartitionKeys, StudyKeys
from ..maxmemory import write_despite_maxmemory
from ..partition import Partition

logger = logging.getLogger(__name__)

_WRITE_IF = """
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
redis.call(ARGV[3], KEYS[1], unpack(ARGV, 4))
return 1
"""
_RESTORED = "restored_at"
IDENTITY_FILE = "study.json"
SNAPSHOTS = "state"
"""The archive's folder for its copies of Redis."""


class UnusableState(ValueError):
    """Raised when Redis holds no such study, or does not fit this release or these settings."""


class LostState(UnusableState):
    """Raised when Redis holds no study, though Kafka or the archive shows that there was one."""


class Registration(msgspec.Struct):
    partitions: int
    key_check: str
    hash_key: str | None
    """Only when the study made the key itself."""

    @classmethod
    def decode(cls, raw: bytes) -> Registration:
        return msgspec.json.decode(raw, type=cls)


class Store:
    """One study's state in Redis. Iterating over it gives its partitions.

    Calls block, may come from any thread, and may raise RedisError. Those that need the study's
    registration read it once, and raise UnusableState if it is missing or from a newer release.
    """

    def __init__(
        self,
        server: RedisServer,
        prefix: str,
        hash_key: str | None = None,
        archive: str | None = None,
    ) -> None:
        self._server, self._given_archive = server, archive
        self.prefix, self.default_archive = prefix, f"lowtide-archive/{prefix}"
        self.keys = StudyKeys(prefix)
        self._given_key = hash_key
        self._has_warned = False

    @property
    def whole(self) -> Store:
        """The store with everyone in it. `Groups.limited_to` makes one that has fewer."""
        return self

    @cached_property
    def redis(self) -> Any:
        """The client, opened on first use so that a service can start while Redis is down."""
        return self._server.connect()

    @cached_property
    def _script(self) -> Any:
        return self.redis.register_script(SCRIPT)

    def register(self, partitions: int, was_read: Callable[[], bool] = lambda: False) -> None:
        """Record the study's partition count and hash key, unless it is registered already.

        `lowtide init` and each starting worker call this. It makes a hash key if none was given.
        Raises UnusableState if the registered count differs, or if Redis may evict keys, and
        LostState if the study is not new: its archive has a snapshot, or Kafka `was_read`.
        """
        self.check_eviction()
        if not self.exists():  # Each claim calls this, and must not fail when Redis is full.
            self._begin(partitions, was_read)
        self._registration = self._read_registration()
        # An older release would misread what this one writes, and refuses a newer version.
        if int(self.redis.hget(self.keys.study, "version") or 0) != STATE_VERSION:
            self.redis.hset(self.keys.study, "version", STATE_VERSION)
        if self.partitions != partitions:
            raise UnusableState(
                f"The topics have {partitions} partitions, but the state in Redis was built on "
                f"{self.partitions}, so people would be split between workers."
            )

    def _begin(self, partitions: int, was_read: Callable[[], bool]) -> None:
        archive = self.find_archive()
        has_snapshot = bool(archive and snapshots(archive))
        is_lost = has_snapshot or was_read()
        if self.exists():  # Another process has just begun it.
            return
        if is_lost:
            remedy = "Run `lowtide restore` on a backup, or `lowtide rebuild` if there is none."
            if archive and has_snapshot:
                remedy = f"Run `lowtide restore {archive.location}`."
            raise LostState(
                f"Redis has lost the study {self.prefix!r}. {remedy} See docs/recovery.md."
            )
        if archive:
            archive.delete(IDENTITY_FILE)  # It is that of a start which came to nothing.
        self.redis.hsetnx(self.keys.study, "registration", self.new_registration(partitions))

    def new_registration(self, partitions: int) -> bytes:
        """Return a registration with the given hash key, or else with a new one."""
        key = self._given_key or secrets.token_hex(32)
        fresh = Registration(partitions, _key_check(key), None if self._given_key else key)
        return msgspec.json.encode(fresh)

    def check_eviction(self) -> None:
        """Raise UnusableState if Redis may evict keys. Without the right to ask, warn once."""
        try:
            if isinstance(self.redis, RedisCluster):
                nodes = self.redis.get_primaries()  # type: ignore[no-untyped-call]
                answers = [self.redis.info("memory", target_nodes=node) for node in nodes]
            else:
                answers = [self.redis.info("memory")]
        except ResponseError:  # The ACL forbids INFO, or a hosted Redis has removed it.
            if not self._has_warned:
                logger.warning("Redis refuses INFO, so its maxmemory-policy cannot be checked.")
            self._has_warned = True
            return
        for answer in answers:
            if (policy := answer.get("maxmemory_policy", "noeviction")) != "noeviction":
                raise UnusableState(
                    f"Redis may evict the study's data without notice: its maxmemory-policy is "
                    f"{policy}. Set maxmemory-policy to noeviction."
                )

    def write_problem(self) -> str | None:
        """Return why Redis refuses writes, or None if it takes them or this user may only read.

        It finds out with a write that changes nothing in a registered study.
        """
        try:
            self.redis.hsetnx(self.keys.study, "version", STATE_VERSION)
        except NoPermissionError:
            return None  # Whoever only reads the status need not be allowed to write.
        except ResponseError as error:
            return explain(error)
        return None

    def beat(self, *numbers: int) -> None:
        """Record the time of partitions' heartbeats. Their owner calls this every few seconds."""
        keys, now = self.keys, self.now_ms()
        write_despite_maxmemory(self.redis, keys.heartbeats, *(("HSET", n, now) for n in numbers))
        write_despite_maxmemory(self.redis, keys.process_heartbeats, ("HSETNX", "since", now))

    def beat_as(
        self, process: Literal["job", "serve", "archiver", "worker"], *, is_failing: bool = False
    ) -> None:
        """Record the heartbeat of a process that holds no lease, and whether its work fails.

        A worker has one such heartbeat, when it is started.
        """
        key, now = self.keys.process_heartbeats, self.now_ms()
        beat = "HSET", process, now, f"{process}:failing", int(is_failing)
        write_despite_maxmemory(self.redis, key, beat, ("HSETNX", "since", now))

    def await_samples(self) -> None:
        """Have the workers apply the samples that they hold back for `feature_delay_s`.

        Call it again for as long as you wait. A user who may only read waits the delay out.
        """
        with suppress(NoPermissionError):
            beat = "HSET", "awaited", self.now_ms()
            write_despite_maxmemory(self.redis, self.keys.process_heartbeats, beat)

    def awaited_at(self) -> int | None:
        """Return when `await_samples` was last called."""
        return self.process_heartbeats().get("awaited")

    def process_heartbeats(self) -> dict[str, int]:
        """Return what `beat_as` has recorded, and under `since` any process's first heartbeat."""
        found = self.redis.hgetall(self.keys.process_heartbeats)
        return {name.decode(): int(value) for name, value in found.items()}

    def heartbeats(self) -> dict[int, int]:
        """Return the last heartbeat, in Unix milliseconds, of each partition that has had one."""
        found = self.redis.hgetall(self.keys.heartbeats)
        return {int(number): int(at) for number, at in found.items()}

    @property
    def partitions(self) -> int:
        """The registered partition count, as it was when the registration was last read."""
        return self._registration.partitions

    @property
    def hash_key(self) -> bytes:
        """The 32 bytes that key the study's hashes. It raises as `check_hash_key` does."""
        return sha256(self.check_hash_key().encode()).digest()

    @property
    def study_id(self) -> str:
        """What tells this study from another, and reveals nothing."""
        return self._registration.key_check

    def check_hash_key(self) -> str:
        """Return the study's key, or raise UnusableState if this process has another."""
        key = self._given_key or self._registration.hash_key
        if key is None or _key_check(key) != self._registration.key_check:
            raise UnusableState("LOWTIDE_HASH_KEY is not the key that this study began with.")
        return key

    @cached_property
    def archive(self) -> Archive:
        """The study's archive, which is begun if the study has never had one.

        Unless a place was given, it is where it last was, or else under the working directory.
        Raises ArchiveError if that place holds another study's, or lacks the one that was begun.
        """
        archive = Archive(self.archive_place())
        identity = archive_identity(self.prefix, self.registration())
        if not archive.has(IDENTITY_FILE):
            if self.redis.hexists(self.keys.study, "archive"):
                raise ArchiveError(
                    f"The study's archive is not at {archive.location}. Mount it there, or set "
                    "LOWTIDE_ARCHIVE to where it is."
                )
            archive.write(IDENTITY_FILE, identity)
        if archive.read(IDENTITY_FILE) != identity:
            raise ArchiveError(
                f"{archive.location} holds another study's archive, or one whose state Redis has "
                "lost. See docs/recovery.md, or set LOWTIDE_ARCHIVE to an empty place."
            )
        return archive

    def archive_place(self) -> str:
        """Return where `archive` is or would be."""
        recorded = (self.redis.hget(self.keys.study, "archive") or b"").decode()
        return self._given_archive or recorded or self.default_archive

    def find_archive(self) -> Archive | None:
        """Return the archive of a study with this prefix, if one is there. It needs no state."""
        archive = Archive(self.archive_place())
        identity = (
            msgspec.json.decode(archive.read(IDENTITY_FILE)) if archive.has(IDENTITY_FILE) else {}
        )
        return archive if identity.get("prefix") == self.prefix else None

    def reopen_archive(self) -> None:
        """Have the next use of `archive` check it again."""
        self.__dict__.pop("archive", None)

    def exists(self) -> bool:
        """Tell whether a study is registered under this prefix."""
        return bool(self.stored_registration())

    def stored_registration(self) -> bytes | None:
        """Return what Redis holds now in place of `registration`, even during a restore."""
        found: bytes | None = self.redis.hget(self.keys.study, "registration")
        return found

    def registration(self) -> bytes:
        """Return the encoded registration, which a backup keeps for `assume`.

        It holds the hash key if the study made the key itself.
        """
        return msgspec.json.encode(self._registration)

    def reread_registration(self) -> None:
        """Read the registration again. A rebuild or restore may change the partition count."""
        self._registration = self._read_registration()

    def mark_simulated(self) -> None:
        """Record that simulated participants have been sent to this study."""
        self.redis.hset(self.keys.study, "simulated", 1)

    def is_simulated(self) -> bool:
        """Tell whether simulated participants were ever sent to this study."""
        return bool(self.redis.hexists(self.keys.study, "simulated"))

    def set_partitions(self, partitions: int) -> None:
        """Register another partition count. The caller must have moved the participants first."""
        self._registration = msgspec.structs.replace(self._registration, partitions=partitions)
        self.redis.hset(self.keys.study, "registration", self.registration())

    def assume(self, registration: bytes, hash_key: str | None = None) -> None:
        """Go by a registration that Redis need not hold, and by `hash_key` if none was given."""
        self._registration = Registration.decode(registration)
        self._given_key = self._given_key or hash_key

    def start_over(self) -> None:
        """Delete the study's state and register it as `assume` said. No worker may be running.

        No other process can use it until `end_restore`. Accounts and the audit log stay, so that a
        restore neither lets a removed user back in nor hides what anyone has seen. So do the
        resolutions of dead letters, which Kafka still holds.
        """
        keys = self.keys
        fresh: dict[str, Any] = {
            "version": STATE_VERSION,
            "registration": self.registration(),
            _RESTORED: "",
        }
        write_despite_maxmemory(
            self.redis, keys.study, *(("HSET", *each) for each in fresh.items())
        )
        for partition in self:
            self.redis.unlink(partition.keys.head)  # First, since that fences every writer.
        kept = keys.study, keys.accounts, keys.audit, keys.audit_lists, keys.resolutions
        for key in self.redis.scan_iter(f"{self.prefix}:*", count=1000):
            if key.decode() not in (*kept, keys.codes_required):
                self.redis.unlink(key)
        if old := {name.decode() for name in self.redis.hkeys(keys.study)} - {*fresh, "archive"}:
            self.redis.hdel(keys.study, *old)

    def end_restore(self) -> None:
        self.redis.hset(self.keys.study, _RESTORED, self.now_ms())

    def restored_at(self) -> int | None:
        """Return when the last restore ended, 0 if there was none, or None if it has not."""
        found = self.redis.hget(self.keys.study, _RESTORED)
        return None if found == b"" else int(found or 0)

    def partition(self, number: int) -> Partition:
        keys = PartitionKeys(self.prefix, number)
        return Partition(self, keys, number, self._script)

    def __iter__(self) -> Iterator[Partition]:
        return map(self.partition, range(self.partitions))

    def now_ms(self) -> int:
        """Return the time in Unix milliseconds by Redis's clock, which all processes share."""
        seconds, microseconds = self.redis.time()
        return int(seconds * 1000 + microseconds // 1000)

    def write_if(self, key: str, field: str, expected: str | bytes, *command: str | bytes) -> bool:
        """Run a command on a hash, or return False if its `field` is no longer as `expected`."""
        return bool(self.redis.eval(_WRITE_IF, 1, key, field, expected, *command))

    def record_job_run(self, records: int) -> None:
        """Record that the periodic job has just finished a run, on so many records of input."""
        run = {"job_ran_at": self.now_ms(), "job_ran_on": records}
        self.redis.hset(self.keys.study, mapping=run)

    def job_ran_on(self) -> int:
        """Return what `record_job_run` was last given, or 0."""
        return int(self.redis.hget(self.keys.study, "job_ran_on") or 0)

    def job_ran_at(self) -> int | None:
        """Return when the job last finished a run, in Unix milliseconds, or None."""
        ran_at = self.redis.hget(self.keys.study, "job_ran_at")
        return None if ran_at is None else int(ran_at)

    def validation(self, name: str, basis: str) -> bytes | None:
        """Return the encoded validation of a `task/model` made on `basis`, or None."""
        stored_basis, validation = self.redis.hmget(
            self.keys.study, [f"basis:{name}", f"validation:{name}"]
        )
        return validation if stored_basis == basis.encode() else None

    def latest_validation(self, name: str) -> bytes | None:
        """Return the encoded validation of a `task/model`, whatever its basis, or None."""
        found: bytes | None = self.redis.hget(self.keys.study, f"validation:{name}")
        return found

    def spending(self) -> bytes:
        """Return the encoded record of the study's tests against chance, which may be empty."""
        return self.redis.hget(self.keys.study, "spending") or b""

    def restore_spending(self, spending: bytes) -> None:
        """Put back what `spending` returned."""
        if spending:
            self.redis.hset(self.keys.study, "spending", spending)

    def keep_validation(
        self, name: str, basis: str, validation: bytes, spent_before: bytes, spent: bytes
    ) -> bool:
        """Replace the validation of a `task/model` and the `spending`, both or neither.

        `basis` identifies its data and settings. It returns False, and changes nothing, unless the
        spending is still `spent_before`.
        """
        fields = f"basis:{name}", basis, f"validation:{name}", validation, "spending", spent
        return self.write_if(self.keys.study, "spending", spent_before, "HSET", *fields)

    def keep_tested_on(self, name: str, tested_on: bytes) -> None:
        """Record when, and on what, the validation of a `task/model` was last found to hold."""
        self.redis.hset(self.keys.study, f"tested-on:{name}", tested_on)

    def tested_on(self, name: str) -> bytes | None:
        """Return what `keep_tested_on` has recorded. An earlier release recorded nothing."""
        found: bytes | None = self.redis.hget(self.keys.study, f"tested-on:{name}")
        return found

    @cached_property
    def _registration(self) -> Registration:
        return self._read_registration()

    def _read_registration(self) -> Registration:
        fields = ["version", "registration", _RESTORED]
        version, registration, restored = self.redis.hmget(self.keys.study, fields)
        if version is not None and int(version) > STATE_VERSION:
            raise UnusableState(
                f"The state in Redis has format version {int(version)}, from a newer Lowtide. "
                f"This one reads version {STATE_VERSION}: upgrade it."
            )
        if registration is None:
            raise UnusableState(f"Redis holds no study {self.prefix!r}. Run `lowtide init` first.")
        if restored == b"":
            raise UnusableState("A restore has not finished. If it was stopped, run it again.")
        return Registration.decode(registration)


def snapshots(archive: Archive) -> list[int]:
    """Return the numbers of the passes whose snapshots the archive holds. The greatest counts."""
    stems = (name.partition("/")[2].removesuffix(".backup") for name in archive.names(SNAPSHOTS))
    return [int(stem) for stem in stems if stem.isdigit()]


def archive_identity(prefix: str, registration: bytes) -> bytes:
    """Return the content of the `IDENTITY_FILE` of the study with this `Store.registration`."""
    key_check = Registration.decode(registration).key_check
    return msgspec.json.encode({"format": 1, "prefix": prefix, "key_check": key_check})


@lru_cache(maxsize=8)  # Each marker asks.
def _key_check(key: str) -> str:
    return sha256(b"check:" + key.encode()).hexdigest()[:16]
