"""One step of a commit at a time, on real Redis. docs/testing.md cites some by name."""

import pytest
from redis import ConnectionError as RedisConnectionError
from redis import OutOfMemoryError, ResponseError

from lowtide.client import Withdrawal
from lowtide.config import Connections, Study
from lowtide.events import topics
from lowtide.local.redis_server import LocalRedis
from lowtide.store import Commit, Conflict, Outgoing
from lowtide.store.reader import Reader
from tests.samples import LOW_POST, posts, random_events
from tests.studies import Folded

POSTS = posts("p", [LOW_POST] * 6)


def posts_read(study):
    return study.text_scores()["p", "depression"].posts


def lose_connection(*_):
    raise RedisConnectionError


def test_a_failed_read_refuses_no_record(folded, monkeypatch):
    study = folded()
    with monkeypatch.context() as patch, pytest.raises(RedisConnectionError):
        patch.setattr(Reader, "read", lose_connection)
        study.send(POSTS)
    study.restart(study.study).catch_up()
    assert (posts_read(study), study.dead_letters()) == (6, [])


def test_the_owner_check_stops_a_former_owner(folded):
    study = folded().send(POSTS[:3])
    study.store.partition(0).claim()
    before = study.dump()
    with pytest.raises(Conflict):
        study.send(POSTS[3:])
    assert sorted(study.dump().split(b"\n")) == sorted(before.split(b"\n"))


def test_the_offset_check_stops_an_owner_who_is_ahead_of_redis(folded):
    study = folded().send(POSTS[:2])
    redis = study.store.redis
    snapshot = {key: redis.dump(key) for key in redis.scan_iter(f"{study.store.prefix}:*")}
    study.send(POSTS[2:4])
    for key, value in snapshot.items():
        redis.restore(key, 0, value, replace=True)
    with pytest.raises(Conflict):
        study.send(POSTS[4:])
    study.restart(study.study).catch_up()
    assert posts_read(study) == 6


def test_a_commit_whose_answer_is_lost_counts_once(folded, monkeypatch):
    study, run = folded(), Commit.run
    with monkeypatch.context() as patch, pytest.raises(RedisConnectionError):
        patch.setattr(Commit, "run", lambda commit: lose_connection(run(commit)))
        study.send(POSTS)
    with pytest.raises(Conflict):
        study.catch_up()
    study.restart(study.study).catch_up()
    assert study.lease.progress[topics.POSTS].applied == posts_read(study) == 6


def test_a_commit_without_memory_writes_nothing(tmp_path):
    with LocalRedis(tmp_path) as redis:
        study = Folded(Connections(redis=redis.url), Study()).send(POSTS[:3])
        before = sorted(study.dump().splitlines())
        study.store.redis.config_set("maxmemory", 1)
        with pytest.raises(OutOfMemoryError):
            study.send(POSTS[3:])
        assert sorted(study.dump().splitlines()) == before


def test_an_exempt_commit_runs_whole_without_memory(tmp_path):
    with LocalRedis(tmp_path) as redis:
        store = Connections(redis=redis.url).open_store()
        store.register(1)
        store.redis.config_set("maxmemory", 1)
        partition = store.partition(0)
        commit = partition.begin()
        commit.exempt_from_maxmemory()
        commit.add_to_roster(["p"])
        commit.publish(Outgoing("scores", "p", b"1"))
        commit.run()
        assert (partition.roster(), partition.outbox_depth()) == (["p"], 1)


def test_a_key_to_republish_gets_its_current_value_or_a_tombstone(folded):
    study = folded().send([*random_events(1, ["p", "gone"], count=20), *POSTS])
    study.send([*posts("gone", [LOW_POST]), Withdrawal("gone", 0)])
    last = {(t, m.key): m.value for t in topics.COMPACTED for m in study.published(t)}
    assert {value is None for value in last.values()} == {True, False}
    for topic in topics.COMPACTED:
        study.published(topic).clear()

    study.lease.partition.request_republish(last)
    study.pipeline.tick(study.lease)
    assert {(t, m.key): m.value for t in topics.COMPACTED for m in study.published(t)} == last
    assert b"gone" not in study.dump()


@pytest.mark.parametrize("fault", ["outbox", "ranking:depression", "-xadd", "-zadd"])
def test_a_write_that_would_fail_leaves_nothing_half_done(tmp_path, fault):
    """A key has the wrong type, or the user may not run a command."""
    with LocalRedis(tmp_path) as server:
        study = Folded(Connections(redis=server.url), Study())
        redis, key = study.store.redis, study.lease.partition.keys.head.replace("head", fault)
        if fault.startswith("-"):
            redis.execute_command("ACL SETUSER default", fault)
        else:
            redis.sadd(key, "wrong")
        before = study.dump()
        with pytest.raises(ResponseError):
            study.send(POSTS)
        assert sorted(study.dump().split(b"\n")) == sorted(before.split(b"\n"))

        redis.execute_command("ACL SETUSER default +@all")
        redis.delete(key)
        study.restart(study.study).catch_up()
        assert (posts_read(study), len(study.alerts("depression"))) == (6, 1)
