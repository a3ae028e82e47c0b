"""The worker process: one Faust agent per input topic, and the partitions that they own."""

from __future__ import annotations

import asyncio
import ctypes
import logging
import signal
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from functools import cache, partial
from time import monotonic
from typing import Any

import faust
from redis import RedisError

from lowtide.config import Connections, Study
from lowtide.config.study import StudyWatch
from lowtide.events import topics
from lowtide.kafka.admin import Cluster
from lowtide.kafka.connect import check_group
from lowtide.monitoring import metrics
from lowtide.monitoring.health import Health
from lowtide.monitoring.logs import describe
from lowtide.status.problems import partition_problem
from lowtide.store import Conflict, Lease, UnusableState
from lowtide.store.partition import quiet
from lowtide.store.study import LostState

from .claims import LogRange
from .consumer import BatchingApp
from .ownership import NO_DELAY, FetchBuffer, FetchedBatch, OwnedPartition, joined
from .pipeline import Pipeline, Tick
from .relay import Relay
from .sample_process import BuildPipeline, SampleProcess, collect_seldom
from .tuning import GroupTuning

logger = logging.getLogger(__name__)

_CHECK_EVERY_S = 1
_BEAT_EVERY_S = 5
_CHECK_AWAITED_EVERY_S = 0.5
_RETRY_ARCHIVE_S = 20
_COUNT_PARTITIONS_EVERY_S = 10
_TRIM_EVERY_S = 10
_SMALL_BATCH_BYTES = 50_000
_PAUSE_AFTER_FAILURE_S = 1
_TICK_PAUSE_S = 0.5
_Waiting = tuple[Counter[str], int]


class Worker:
    """One member of the workers' consumer group. Create it in the event loop that will run it.

    `build_pipeline` is called at the start, and again whenever the study file or a model changes.
    Creating a worker blocks, and raises if Kafka, Redis or a model does not fit the study.
    """

    def __init__(
        self,
        connections: Connections,
        study: Study,
        build_pipeline: BuildPipeline,
        tuning: GroupTuning,
        samples: SampleProcess,
    ) -> None:
        self.topic_names = connections.topics
        self.owned_partitions: dict[int, OwnedPartition] = {}
        self.rebalances = 0
        self._next_beats: dict[int, float] = {}
        self._next_claims: dict[int, float] = {}
        self._sensors_lock, self._posts_lock = asyncio.Lock(), asyncio.Lock()
        self._tick_locks = {topic: asyncio.Lock() for topic in topics.INPUTS}
        self._tasks: set[asyncio.Task[None]] = set()
        self.health = Health()
        self._connections, self._tuning, self._samples = connections, tuning, samples
        self._store = connections.open_store()
        with Cluster(connections) as cluster:
            self._check_study_fits(cluster)
        self._store.check_hash_key()
        self._study_watch = StudyWatch(connections.study, study)
        self._build_pipeline, self._delay_s = build_pipeline, study.feature_delay_s
        self._pipeline = build_pipeline(study, self._store)
        self._relay = Relay(connections)
        self._app = self._build_app()
        check_group(connections, self._app.conf.id)

    async def run(self) -> None:
        """Work until SIGTERM or SIGINT. Stopping at any moment is safe."""
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        collect_seldom()
        await self._relay.start()
        duties = (
            self._run_app(),
            self._watch_owned_partitions(),
            self._watch_waiters(),
            self._watch_study(),
            self._watch_partitions(),
            _return_free_memory(),
            stop.wait(),
        )
        tasks = [asyncio.ensure_future(duty) for duty in duties]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await self._app.stop()
            for task in self._tasks:
                task.cancel()
            await self._relay.stop()
        logger.info("Stopped")

    def consumer_options(self) -> dict[str, Any]:
        """Return the arguments for aiokafka's consumer."""
        return {
            **self._connections.kafka_options(),
            "client_id": "lowtide-worker",
            "group_id": self._app.conf.id,
            "partition_assignment_strategy": [self._tuning.assignor],
            "session_timeout_ms": self._tuning.session_timeout_ms,
            "heartbeat_interval_ms": self._tuning.heartbeat_interval_ms,
            "fetch_max_wait_ms": self._tuning.fetch_max_wait_ms,
            "enable_auto_commit": False,
            "auto_offset_reset": "none",  # Any other would skip lost records in silence.
            "isolation_level": "read_committed",
            "max_poll_records": 10_000,
            "fetch_max_bytes": 4_000_000,  # It is copied several times on its way to a buffer.
            "consumer_timeout_ms": 5_000,  # How often its fetcher wakes with nothing to do.
        }

    async def claim(self, numbers: Sequence[int]) -> dict[int, OwnedPartition]:
        """Take these partition numbers over in Redis, which fences their former owners.

        One that has just failed is left for a later call, so that a lasting fault does not spin.
        """
        due = [number for number in numbers if monotonic() >= self._next_claims.get(number, 0)]
        return await asyncio.to_thread(self._claim, due) if due else {}

    def give_up_all(self) -> None:
        """Drop every lease and fetched record. The next fetch claims the partitions again."""
        self.rebalances += 1
        for owned in list(self.owned_partitions.values()):
            self._give_up(owned)

    def report(self, what: str, error: Exception) -> None:
        """Log a failure that will be retried. State that cannot be used also fails `/healthz`."""
        logger.warning("%s: %s", what, describe(error))
        if isinstance(error, UnusableState):
            self.health.fail(str(error))

    def _build_app(self) -> BatchingApp:
        app = BatchingApp(
            f"{self._connections.prefix}.workers",
            key_serializer="raw",
            value_serializer="raw",
            topic_allow_declare=False,
            topic_disable_leader=True,
            stream_wait_empty=False,
            stream_buffer_maxsize=self._store.partitions + 1,
            stream_recovery_delay=0,
            broker_commit_interval=15,
        )
        app.owner = self
        for topic in topics.INPUTS:
            channel = app.topic(self.topic_names.full(topic), acks=False)
            app.agent(channel, name=topic)(self._faust_agent)
        return app

    async def _run_app(self) -> None:
        await self._app.start()
        await self._app.wait_until_stopped()
        raise OSError(f"Faust stopped: {type(self._app.crash_reason).__name__}. See the log.")

    async def _faust_agent(self, stream: faust.StreamT[list[FetchedBatch]]) -> None:
        """Hand the fetched batches to the pipeline, which calls the topic's `Agent`."""
        async for batches in stream:
            for group in joined(batches):
                async with self._turn(group[0].topic):
                    await self._apply([b.with_later_records() for b in group if b.owned.alive])

    async def _apply(self, batches: Sequence[FetchedBatch]) -> None:
        if not batches:
            return
        topic, started = batches[0].topic, monotonic()
        records = {
            batch.owned.lease: readable
            for batch in batches
            if (readable := {t: r for t, r in batch.records.items() if t in batch.owned.buffers})
        }
        with metrics.BATCH_SECONDS.labels(topic).time():
            failures = await asyncio.to_thread(self._agents_of(topic).apply_partitions, records)
        for batch in batches:
            if error := failures.get((owned := batch.owned).lease):
                self._fail(owned, error)
                continue
            if topic in topics.DEVICES:
                delay_s = min(self._delay_s, self._tuning.longest_delay_s)
                owned.wait_for_turn(started, delay_s, self._store.partitions)
            _pause_topics_with_problems(owned)
            # The next batch of these topics waits for this, which bounds the outbox. Others do not.
            self._start(self._publish_and_release(batch))
            if len(batch.records.get(topics.POSTS, ())) > 1:  # Some may have been queued.
                self._start_ticks(owned, topic)

    def _agents_of(self, topic: str) -> Pipeline | SampleProcess:
        return self._samples if topic in topics.DEVICES else self._pipeline

    def _start(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _publish_and_release(self, batch: FetchedBatch) -> None:
        owned = batch.owned
        with self._giving_up_on_failure(owned):
            # While posts trickle in, their scores can share the next tick's request to Kafka.
            can_wait = (
                owned.lease.output_topics <= {topics.SCORES}
                and batch.size < _SMALL_BATCH_BYTES
                and monotonic() - owned.published_at < _CHECK_EVERY_S * 1.5
            )
            if not can_wait:
                await self._publish(owned, min(some.timestamp for some in batch.records.values()))
            for topic in batch.records.keys() & owned.buffers.keys():
                owned.buffers[topic].handed_over = False
                if owned.buffers[topic].records or owned.participants_first:
                    self._app.end_poll()
            await self._beat([owned])

    async def _publish(self, owned: OwnedPartition, arrived_ms: int | None = None) -> None:
        async with owned.relay_lock:
            if owned.alive:
                await self._relay.drain(owned.lease, arrived_ms)
                owned.published_at = monotonic()

    async def _watch_owned_partitions(self) -> None:
        """Every second, check each lease, start the agents' ticks and publish the outbox.

        This is how an idle worker notices a lost lease, and how messages that the job or the
        console committed reach Kafka.
        """
        while True:
            self._samples.check()
            for topic in (topics.PHONE, topics.POSTS):
                async with self._turn(topic):
                    pass  # A batch that never ends must stop the heartbeats.
            partitions = list(self.owned_partitions.values())
            checks = await asyncio.to_thread(_check, [owned.lease for owned in partitions])
            for owned, found in zip(partitions, checks, strict=True):
                with self._giving_up_on_failure(owned):
                    await self._watch(owned, found)
            # A partition that fails on every batch is idle too, after each claim.
            await self._beat([each for each in partitions if each.alive and each.has_caught_up])
            metrics.OWNED_PARTITIONS.set(len(self.owned_partitions))
            is_working = all(owned.alive for owned in partitions)
            if is_working and (self.owned_partitions or self._app.unassigned):
                self.health.beat(self._problems())
            await asyncio.sleep(_CHECK_EVERY_S)

    async def _watch(self, owned: OwnedPartition, found: _Waiting | Exception) -> None:
        if isinstance(found, Exception):
            raise found
        awaits_archive = any(p.problem and p.archive_problem for p in owned.lease.progress.values())
        if awaits_archive and monotonic() - owned.claimed_at > _RETRY_ARCHIVE_S:
            self._give_up(owned)  # The next claim reads the stopped topic again.
        work, entries = found
        work[topics.PARTICIPANTS] += len(owned.skippable())
        for topic in +work:
            self._start_ticks(owned, topic)
        if entries:
            await self._publish(owned)

    def _start_ticks(self, owned: OwnedPartition, topic: str) -> None:
        if topic not in owned.ticking:
            owned.ticking.add(topic)
            self._start(self._tick_until_done(owned, topic))

    async def _tick_until_done(self, owned: OwnedPartition, topic: str) -> None:
        has_more = True
        with self._giving_up_on_failure(owned):
            while has_more:
                posts = owned.buffers.get(topics.POSTS)
                if topic == topics.POSTS and posts and (posts.is_behind or posts.is_full):
                    await asyncio.sleep(_TICK_PAUSE_S)  # A current post may be behind a flood.
                # Only one tick queues for the turn, so a batch never waits for more than one.
                async with self._tick_locks[topic], self._turn(topic):
                    if not owned.may_tick(topic):
                        break
                    positions = owned.skippable() if topic == topics.PARTICIPANTS else {}
                    tick = partial(self._tick, owned.lease, topic, positions)
                    is_rewound, has_more = await asyncio.to_thread(tick)
                    if is_rewound:
                        self._give_up(owned)  # The next claim seeks to the rewound offsets.
                    _pause_topics_with_problems(owned)
                await self._publish(owned)
        owned.ticking.discard(topic)

    def _tick(self, lease: Lease, topic: str, positions: Mapping[str, int]) -> Tick:
        for skipped, position in positions.items():
            self._pipeline.skip_to(lease, skipped, position)
        wanted = topics.DEVICES if topic in topics.DEVICES else [topic]
        return self._agents_of(topic).tick(lease, wanted)

    async def _beat(self, partitions: Sequence[OwnedPartition]) -> None:
        """Write their heartbeats for `lowtide status`, at most every few seconds."""
        numbers, now = [owned.lease.partition.number for owned in partitions], monotonic()
        if any(now >= self._next_beats.get(number, 0) for number in numbers):
            self._next_beats |= dict.fromkeys(numbers, now + _BEAT_EVERY_S)
            with suppress(RedisError):  # The check of the leases reports it.
                await asyncio.to_thread(self._store.beat, *numbers)

    def _problems(self) -> list[str]:
        return [
            f"Work has stopped on {topic}[{number}]. {progress.problem}"
            for number, owned in self.owned_partitions.items()
            for topic, progress in owned.lease.progress.items()
            if progress.problem
        ]

    async def _watch_waiters(self) -> None:
        """End every partition's delay whenever a command or a service says that it waits."""
        seen = None
        while True:
            await asyncio.sleep(_CHECK_AWAITED_EVERY_S)
            if any(max(owned.turns[:2]) > monotonic() for owned in self.owned_partitions.values()):
                with suppress(RedisError):  # The check of the leases reports it.
                    before, seen = seen, await asyncio.to_thread(self._store.awaited_at)
                    if seen != before:
                        self._end_delays()

    def _end_delays(self) -> None:
        for owned in self.owned_partitions.values():
            owned.turns = NO_DELAY
        self._app.end_poll()

    async def _watch_partitions(self) -> None:
        """Stop work when the partition count changes, which the group is slow to notice."""

        def check() -> None:
            with Cluster(self._connections) as cluster:
                self._check_study_fits(cluster)

        while True:
            await asyncio.sleep(_COUNT_PARTITIONS_EVERY_S)
            try:
                await asyncio.to_thread(check)
            except Exception as error:
                self.report("Cannot confirm that Kafka and Redis still fit the study", error)
                if isinstance(error, UnusableState):
                    self.give_up_all()

    def _check_study_fits(self, cluster: Cluster) -> None:
        """Raise UnusableState if Redis may evict keys, or the partition count has changed."""
        self._store.check_eviction()
        try:
            self._store.register(cluster.input_partitions(), cluster.has_results)
        except LostState:
            raise
        except ValueError as error:
            raise UnusableState(partition_problem(cluster, self._store) or str(error)) from None

    async def _watch_study(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            try:
                if not (study := self._study_watch.changed()):
                    continue
                pipeline = await asyncio.to_thread(self._build_pipeline, study, self._store)
            except (ValueError, OSError) as error:
                self.report("Keeping the earlier settings", error)
                continue
            earlier, self._pipeline = self._pipeline, pipeline
            self._delay_s = study.feature_delay_s
            self._end_delays()  # The turns that are set follow the earlier delay.
            if pipeline.settings_ids != earlier.settings_ids:
                logger.info("The text models have changed")
                self.give_up_all()

    @asynccontextmanager
    async def _turn(self, topic: str) -> AsyncIterator[None]:
        """Wait until a topic's batch may be applied.

        Posts and samples go side by side. The participants topic changes what both of them read.
        """
        async with (
            nullcontext() if topic == topics.POSTS else self._sensors_lock,
            nullcontext() if topic in topics.DEVICES else self._posts_lock,
        ):
            yield

    @contextmanager
    def _giving_up_on_failure(self, owned: OwnedPartition) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(owned, error)

    def _fail(self, owned: OwnedPartition, error: Exception) -> None:
        if owned.alive:
            number, is_lost = owned.lease.partition.number, isinstance(error, Conflict)
            self.report(f"{'Lost' if is_lost else 'Failed on'} partition {number}", error)
            if not is_lost:
                self._next_claims[number] = monotonic() + _PAUSE_AFTER_FAILURE_S
        self._give_up(owned)

    def _give_up(self, owned: OwnedPartition) -> None:
        owned.alive = False
        number = owned.lease.partition.number
        if self.owned_partitions.get(number) is owned:
            del self.owned_partitions[number]
            self._app.end_poll()

    def _claim(self, numbers: Sequence[int]) -> dict[int, OwnedPartition]:
        with Cluster(self._connections) as cluster:
            self._check_study_fits(cluster)
            owned_partitions = {number: self._claim_one(cluster, number) for number in numbers}
        logger.info("Claimed partitions %s", list(numbers))
        return owned_partitions

    def _claim_one(self, cluster: Cluster, number: int) -> OwnedPartition:
        read_logs = cache(partial(_read_logs, cluster, number))
        lease = self._pipeline.claim(number, read_logs)
        ends = {topic: log.end for topic, log in read_logs().items()}
        buffers = {topic: FetchBuffer(position=p.offset) for topic, p in lease.progress.items()}
        owned = OwnedPartition(lease, buffers, ends)
        _pause_topics_with_problems(owned)
        return owned


async def _return_free_memory() -> None:
    """glibc would otherwise keep all that the largest backlog took. Other allocators do not."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", int)
    while True:
        await asyncio.sleep(_TRIM_EVERY_S)
        trim(0)


def _check(leases: Sequence[Lease]) -> list[_Waiting | Exception]:
    """Return what waits in each partition, or why its lease cannot be used."""
    passed: set[Lease] = set()
    with suppress(RedisError):  # Each then meets its own fault.
        passed = quiet(leases)

    def waiting(lease: Lease) -> _Waiting | Exception:
        try:
            lease.check()
            return lease.partition.waiting()
        except Exception as error:
            return error

    return [(Counter(), 0) if lease in passed else waiting(lease) for lease in leases]


def _read_logs(cluster: Cluster, number: int) -> dict[str, LogRange]:
    ids, extents = cluster.log_ids(), cluster.extents(topics.INPUTS, only=number)
    return {topic: LogRange(ids[topic], *extents[topic, number]) for topic in topics.INPUTS}


def _pause_topics_with_problems(owned: OwnedPartition) -> None:
    for topic, progress in owned.lease.progress.items():
        if progress.problem and topic in owned.buffers:
            number = owned.lease.partition.number
            logger.error("Stopped on %s[%d]. %s", topic, number, progress.problem)
            owned.stop(topic)
