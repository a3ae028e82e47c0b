"""What `lowtide status` calls a problem."""

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

from lowtide.client import Steps, StepsSample
from lowtide.config import Connections, Study
from lowtide.events import topics
from lowtide.kafka.admin import Cluster, _corrections
from lowtide.local.redis_server import LocalRedis
from lowtide.status.processes import Processes
from lowtide.status.summary import read_status
from lowtide.store import UnusableState
from lowtide.store.study.archiver import ArchiverStore
from lowtide.store.study.services import NotifierStore
from tests.samples import at

STEPS = [Steps("p", [StepsSample(at("2026-03-02T12:00"), 1)])]


@pytest.fixture
def own_redis(live, tmp_path):
    """A study's topics, and its store on a Redis whose settings a test may change."""
    study = live()
    with LocalRedis(tmp_path) as redis:
        store = Connections(redis=redis.url, prefix=study.connections.prefix).open_store()
        store.register(3)
        assert read_status(study.cluster, store).problems == []
        yield study.cluster, store


def test_a_full_redis_is_a_problem(own_redis):
    cluster, store = own_redis
    store.redis.config_set("maxmemory", 1)
    (problem,) = read_status(cluster, store).problems
    assert "Redis is full" in problem


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl"])
def test_a_redis_that_may_evict_is_refused(own_redis, policy):
    cluster, store = own_redis
    store.redis.config_set("maxmemory-policy", policy)
    with pytest.raises(UnusableState, match=f"maxmemory-policy is {policy}"):
        store.register(3)
    (problem,) = read_status(cluster, store).problems
    assert "noeviction" in problem


def test_a_partition_without_a_heartbeat_is_a_problem(live):
    study = live()
    study.send(STEPS)
    assert "keeping 1 of 3 partitions" in read_status(study.cluster, study.store).problems[0]
    for number in range(3):
        study.store.beat(number)
    assert read_status(study.cluster, study.store).problems == []
    long_ago = study.store.now_ms() - 46_000
    study.store.redis.hset(study.store.keys.heartbeats, mapping={0: long_ago, 2: long_ago})
    status = study.run("status")
    assert (status.returncode, "keeping 2 of 3 partitions" in status.stdout) == (1, True)


def test_recipients_page_nobody_until_a_notifier_has_read_them(live):
    def warnings(given):
        return " ".join(read_status(study.cluster, study.store, study=given).warnings)

    study = live('[notify.recipients]\nann = "env:ANN"', partitions=1)
    assert "pages nobody, because the study has no recipients" in warnings(None)
    assert "pages nobody, because no notifier has read" in warnings(study.study)
    NotifierStore(study.store).turn_on()
    assert "pages nobody" not in warnings(None) + warnings(study.study)


def test_an_archiver_that_is_missing_or_failing_is_named(folded):
    def told():
        processes = Processes(store, None, None)
        return [
            [each for each in found if "rchive" in each or "pass" in each]
            for found in (processes.problems(), processes.warnings(Study()))
        ]

    store = folded().store
    for minutes, counts in ((0, [0, 0]), (1, [0, 1]), (3 * 24 * 60, [1, 1])):
        store.redis.hset(store.keys.process_heartbeats, "since", store.now_ms() - minutes * 60_000)
        assert [*map(len, told())] == counts
    assert Processes(store, None, None, is_in_memory=True).by_name["archiver"].state == "off"
    store.beat_as("archiver")
    assert told() == [[], []]
    ArchiverStore(store).update(problems=("It is a drill.",))
    assert told() == [["The last daily pass was incomplete. It is a drill."], []]


def test_init_corrects_topics_that_someone_else_created(live, servers):
    if servers.broker:
        pytest.skip("the mock cluster has no topic settings")
    study = live()
    name = study.connections.topics.full(topics.PHONE)
    theirs = {"message.timestamp.type": "CreateTime", "cleanup.policy": "compact"}
    with KafkaAdminClient(bootstrap_servers=servers.kafka) as admin:
        admin.alter_configs([ConfigResource("topic", name, theirs)])
    assert f"{name} needs message.timestamp.type=LogAppendTime" in study.run("status").stdout
    assert "cleanup.policy=delete" in study.run("init").stdout
    with Cluster(study.connections) as cluster:
        assert cluster.wrong_configs() == {}


@pytest.mark.parametrize(
    ("replicas", "in_sync", "needed"), [(1, 1, None), (3, 1, "2"), (3, 3, None)]
)
def test_replicas_need_two_in_sync(replicas, in_sync, needed):
    values = {"min.insync.replicas": str(in_sync)}
    assert _corrections(topics.SCORES, values, replicas).get("min.insync.replicas") == needed
