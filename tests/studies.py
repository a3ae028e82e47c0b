"""Two ways to run a study in a test, both on real Redis under a prefix of their own.

`Folded` hands records straight to the agents' pipeline, so a test chooses the batches.
`Live` has topics on a broker and real worker processes.
"""

import os
import subprocess
import sys
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pandas as pd
import pytest
from msgspec.structs import replace

from lowtide.admin.backups.contents import write_snapshot
from lowtide.agents.runtime.claims import LogRange
from lowtide.agents.topology import build_pipeline
from lowtide.client import Producer
from lowtide.config import Connections, Study, load_study
from lowtide.events import topics
from lowtide.events.alerts import decode_alert
from lowtide.events.decoding import encode
from lowtide.events.outputs import decode_dead_letter
from lowtide.features.catalog import Catalog
from lowtide.kafka.admin import Cluster
from lowtide.kafka.reader import RecordReader
from lowtide.local.children import Child
from lowtide.results.reader import ResultReader
from lowtide.status.progress import ProgressTracker
from lowtide.store.archiving import Pass, archive_study, delete_unused
from lowtide.store.posts import NEW_POSTS, POSTS
from lowtide.store.study.archiver import ArchiverStore
from tests.backups import KEY
from tests.samples import DAY, at, indexed

LOWTIDE = [sys.executable, "-m", "lowtide.cli"]


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("LOWTIDE_")}


def lowtide(*arguments, cwd=None, env=None):
    command = [*LOWTIDE, *map(str, arguments)]
    env = env or clean_environment()
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)


@dataclass
class ConsumerRecord:
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: tuple = ()


class Stored:
    """What either kind of study has in Redis."""

    def features(self):
        return indexed(pd.concat(ResultReader(self.store).features(Catalog(self.study.features))))

    def text_scores(self):
        return {(s.participant, s.task): s for s in ResultReader(self.store).text_scores()}

    def behavior_scores(self):
        return {score.participant: score for score in ResultReader(self.store).behavior_scores()}

    def dump(self, outbox=True):
        """Every key's name and content, as one run of bytes."""
        redis, parts = self.store.redis, []
        for key in redis.scan_iter(f"{self.store.prefix}:*", count=1000):
            if key.endswith(b":outbox") and not outbox:
                continue
            read = {
                b"hash": lambda key: [*redis.hkeys(key), *redis.hvals(key)],
                b"set": redis.smembers,
                b"zset": lambda key: redis.zrange(key, 0, -1),
                b"stream": lambda key: [entry[b"messages"] for _, entry in redis.xrange(key)],
            }
            parts += [key, *read[redis.type(key)](key)]
        return b"\n".join(parts)


class Folded(Stored):
    def __init__(self, connections, study, partitions=1, offsets=None):
        self.store, self.study = connections.open_store(), study
        self.store.register(partitions)
        self.log_time = at("2026-06-01T00:00")
        self.log = {topic: [None] * (offsets or {}).get(topic, 0) for topic in topics.INPUTS}
        self.starts = dict(offsets or {})
        self._published = defaultdict(list)
        self.restart(study)

    def restart(self, study, **logs):
        self.study, self.pipeline = study, build_pipeline(study, self.store, lambda: self.log_time)
        self.lease = self.pipeline.claim(0, lambda: self.logs() | logs)
        return self

    def logs(self):
        return {
            topic: LogRange("log", self.starts.get(topic, 0), len(records))
            for topic, records in self.log.items()
        }

    def append(self, topic, values, key=None, headers=()):
        log = self.log[topic]
        for value in values:
            log.append(ConsumerRecord(topic, 0, len(log), self.log_time, key, value, headers))

    def catch_up(self, batch=10_000):
        for topic, log in self.log.items():
            for first in range(self.lease.progress[topic].offset, len(log), batch):
                if not self.lease.progress[topic].problem:
                    self.pipeline.apply(self.lease, topic, log[first : first + batch])
        while (tick := self.pipeline.tick(self.lease)).has_more:
            if tick.is_rewound:
                self.lease = self.pipeline.claim(0, self.logs)
                return self.catch_up(batch)
        return self

    def archive(self):
        """Archive as the daily pass does at `log_time`, and have Kafka forget everything."""
        number, today = ArchiverStore(self.store).begin_pass(), self.log_time // DAY
        before = (today - self.study.purge_after_days + 1) * DAY
        current = Pass(number, today, before, self.study.timezone)
        assert archive_study(self.store, current, lambda: None) == []
        delete_unused(self.store.archive, number, write_snapshot(self.store, number).files)
        self.starts = {topic: each.offset for topic, each in self.lease.progress.items()}
        return self

    def as_earlier_release(self):
        """Make the state that of a release with no archive, which left posts' texts in Kafka."""
        commit, earlier = self.lease.begin(), {"keeps_input": False, "versions": {}}
        for person in commit.roster():
            NEW_POSTS.delete(commit, person)
            stored = POSTS.all(commit, person).items()
            POSTS.put(commit, person, {id_: replace(post, has_text=False) for id_, post in stored})
        progress = {topic: replace(each, **earlier) for topic, each in self.lease.progress.items()}
        self.lease.finish(commit, progress)
        return self

    def send(self, events, batch=10_000):
        for event in events:
            self.append(topics.TOPIC_OF[type(event)], [encode(event)])
        self.catch_up(batch)
        return self

    def send_raw(self, topic, values, key=None):
        self.append(topic, values, key)
        self.catch_up()

    def published(self, topic):
        """All that has been put in the outbox for a topic."""
        entries, messages = self.lease.partition.unpublished(100_000)
        if entries:
            self.lease.partition.mark_published(entries)
        for message in messages:
            self._published[message.topic].append(message)
        return self._published[topic]

    def alerts(self, task=None):
        found = [decode_alert(m.value) for topic in topics.ALERTS for m in self.published(topic)]
        return [alert for alert in found if task in (None, alert.task)]

    def dead_letters(self):
        return [decode_dead_letter(m.value) for m in self.published(topics.DEAD_LETTERS)]


class Live(Stored):
    def __init__(self, connections, broker, folder, stack):
        self.connections, self.folder, self._stack = connections, folder, stack
        self.study = load_study(connections.study)
        self.environment = clean_environment() | connections.as_environment()
        self.environment["LOWTIDE_BACKUP_KEY"] = KEY
        for topic in topics.ALL if broker else ():
            broker.create_topic(connections.topics.full(topic), self.study.topics.partitions)
        self.cluster = stack.enter_context(Cluster(connections))
        self.cluster.create_topics(self.study.topics)
        self.store = connections.open_store()
        self.store.register(self.study.topics.partitions)
        self.tracker = ProgressTracker(self.cluster, self.store)

    def start(self, *arguments):
        child = Child([*LOWTIDE, *arguments], self.environment, self.folder / "log")
        return self._stack.enter_context(child)

    def run(self, *arguments):
        return lowtide(*arguments, cwd=self.folder, env=self.environment)

    def send(self, events):
        with Producer(self.connections.kafka, prefix=self.connections.prefix) as producer:
            for event in events:
                producer.send(event)

    def records(self, *wanted):
        reader = RecordReader(self.connections, wanted)
        try:
            return list(reader.read(follow=False))
        finally:
            reader.close()


@pytest.fixture(scope="session")
def new_connections(servers, tmp_path_factory):
    """Makes connections under fresh prefixes, and removes their keys afterwards."""
    made, archives = [], tmp_path_factory.mktemp("archives")

    def make(**settings):
        prefix = f"test-{uuid.uuid4().hex[:12]}"
        settings.setdefault("archive", str(archives / prefix))
        made.append(
            Connections(kafka=servers.kafka, redis=servers.redis, prefix=prefix, **settings)
        )
        return made[-1]

    yield make
    if made:
        redis, prefixes = made[0].open_store().redis, {each.prefix.encode() for each in made}
        for key in redis.scan_iter("test-*", count=10_000):
            if key.split(b":")[0] in prefixes:
                redis.delete(key)


@pytest.fixture(scope="session")
def folded(new_connections):
    def make(partitions=1, **study):
        return Folded(new_connections(), Study(**study), partitions)

    return make


@pytest.fixture
def live(new_connections, servers, tmp_path_factory):
    with live_studies(new_connections, servers, tmp_path_factory) as make:
        yield make


@contextmanager
def live_studies(new_connections, servers, tmp_path_factory):
    with ExitStack() as stack:

        def make(study_text="", partitions=3):
            folder = tmp_path_factory.mktemp("study")
            study_file = folder / "study.toml"
            study_file.write_text(f"{study_text}\n[topics]\npartitions = {partitions}\n")
            return Live(new_connections(study=study_file), servers.broker, folder, stack)

        yield make
