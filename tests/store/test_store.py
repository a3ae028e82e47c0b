import numpy as np
import pytest

from lowtide.features.participants import SensorState
from lowtide.store import Conflict, Outgoing, UnusableState
from lowtide.store.features import FeatureStore
from lowtide.store.posts import POSTS
from lowtide.store.sensors import SENSOR_STATE


@pytest.fixture
def store(new_connections):
    store = new_connections().open_store()
    store.register(2)
    return store


def test_a_failed_check_writes_nothing(store):
    partition = store.partition(0)
    commit = partition.begin()
    commit.add_to_roster(["p"])
    commit.publish(Outgoing("scores", "p", b"1"))
    commit.require(partition.keys.head, "owner", "someone")
    with pytest.raises(Conflict):
        commit.run()
    assert (partition.roster(), partition.outbox_depth()) == ([], 0)


def test_a_commit_takes_more_arguments_than_luas_stack_and_any_bytes(store):
    partition, fields = store.partition(0), {str(n): n.to_bytes(9, "big") for n in range(9000)}
    commit = partition.begin()
    commit.put(partition.keys.person("posts", "{a}:\n"), fields)
    commit.run()
    assert partition.read_all(partition.keys.person("posts", "{a}:\n")) == fields


def test_the_writes_to_a_hash_keep_their_order_among_those_to_others(store):
    partition = store.partition(0)
    one, other = (partition.keys.person("posts", person) for person in "ab")
    commit = partition.begin()
    store.redis.hset(one, mapping={"old": 1, "gone": 1})
    store.redis.hset(other, "old", 1)
    for key, fields in [(one, {"x": b"1", "y": b"1"}), (other, {"x": b"2"}), (one, {"x": None})]:
        commit.put(key, fields)
    commit.delete(other)
    for key, fields in [(one, {"x": b"3", "gone": None}), (other, {"y": b"4"}), (one, {"x": b"5"})]:
        commit.put(key, fields)
    for source in (commit, partition):  # The commit sees its own writes before it has run.
        for key, held in [(one, {"old": b"1", "x": b"5", "y": b"1"}), (other, {"y": b"4"})]:
            names = ["old", "gone", "x", "y"]
            assert list(source.read([(key, names)])) == [*map(held.get, names)]
            assert (source.read_all(key), sorted(source.fields(key))) == (held, sorted(held))
        if source is commit:
            commit.run()


def test_a_watched_field_must_stay_as_the_commit_first_read_it(store):
    partition = store.partition(0)
    key, commit = partition.keys.person("posts", "a"), partition.begin()
    assert commit.read_all(key) == {}
    store.redis.hset(key, "x", 1)
    commit.put(key, {"x": b"2"})
    commit.watch(key, "x")
    with pytest.raises(Conflict):
        commit.run()


def test_fetch_keeps_the_order_gaps_and_odd_names_of_any_number_of_fields(store):
    partition, odd = store.partition(0), ['"\\/\0\n', "é😀", "007", ""]
    many = {str(n): n.to_bytes(2, "big") for n in range(9000)}
    stored = {"{a}": many, "b": dict(zip(odd, [b"\xff", b"", b"1", b"2"], strict=True))}
    commit = partition.begin()
    for person, fields in stored.items():
        commit.put(partition.keys.person("posts", person), fields)
    commit.run()
    wanted = {"nobody": ["1"], "{a}": ["gap", *many], "idle": [], "b": [*odd, "7"]}
    assert list(POSTS.read(partition, wanted.items())) == [
        stored.get(person, {}).get(field) for person, fields in wanted.items() for field in fields
    ]


def test_days_stored_before_a_feature_was_added_are_read_by_name(store):
    partition, days = store.partition(0), np.array([20_000])
    old, commit = FeatureStore(partition, ["a", "b"]), partition.begin()
    old.declare(commit)
    old.write([(commit, "p")], days, np.float32([[[1, 2]] * 5]), [7])
    commit.run()
    table, revisions = FeatureStore(partition, ["b", "new", "a"]).read([(partition, "p")], days)
    np.testing.assert_array_equal(table, [[[2, np.nan, 1]] * 5])
    assert revisions == [7]


def test_another_partition_count_is_refused(store):
    with pytest.raises(UnusableState, match="3 partitions"):
        store.register(3)


def test_state_from_a_newer_release_is_refused_by_name(store):
    store.redis.hset(f"{store.prefix}:study", "version", 99)
    with pytest.raises(UnusableState, match="version 99"):
        store.register(2)


def test_a_given_hash_key_is_not_stored_and_no_other_will_do(new_connections):
    connections = new_connections(hash_key="a long and secret key")
    store = connections.open_store()
    store.register(1)
    assert b"secret" not in b"".join(store.redis.hvals(f"{store.prefix}:study"))
    with pytest.raises(UnusableState, match="LOWTIDE_HASH_KEY"):
        connections.model_copy(update={"hash_key": None}).open_store().check_hash_key()


def test_everyones_records_come_in_order_with_empty_ones_for_gaps(folded):
    partition = folded().store.partition(0)
    people = [f"p{number:04}" for number in range(2001)]
    expected = {
        person: SensorState(arrivals=number % 2 * number) for number, person in enumerate(people)
    }
    commit = partition.begin()
    commit.add_to_roster(people)
    SENSOR_STATE.save(commit, {person: expected[person] for person in people[1::2]})
    commit.run()
    assert list(SENSOR_STATE.everyones(partition)) == list(expected.items())
