"""The comparison must see any change, and the input must hold all that the soak claims."""

import json
from ast import literal_eval
from itertools import pairwise

import pytest

from lowtide.config import Connections
from lowtide.events import topics
from lowtide.events.consent import SOURCES
from lowtide.local.redis_server import LocalRedis
from tests.faults.inputs import NARROWED, REFUSED_POST, STUDY, draw, withdrawals
from tests.faults.outcome import IRREPLACEABLE, differences, irreplaceable, losses, outcome
from tests.faults.reference import expected_outcomes
from tests.faults.runs import KEEPING_STAGES

pytestmark = pytest.mark.xdist_group("outcome")


@pytest.fixture(scope="module")
def connections(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    (folder / "study.toml").write_text(STUDY)
    with LocalRedis(folder) as redis:
        yield Connections(
            redis=redis.url,
            study=folder / "study.toml",
            hash_key="k" * 16,
            archive=f"{folder}/archive",
        )


@pytest.fixture(scope="module")
def expected(connections):
    return expected_outcomes(connections, draw(0))


def test_a_seed_fixes_its_input_and_no_other_seed_has_it():
    assert draw(1) == draw(1)
    assert len({tuple(draw(seed)["first"]) for seed in range(10)}) == 10


def test_the_input_has_every_effect_that_the_soak_claims(expected):
    state = expected["job"]["Redis"]
    progress = [
        literal_eval(v) for (_, field), v in state.items() if field.startswith(b"progress:")
    ]
    for count in ("applied", "refused", "forwarded", "dropped"):
        assert any(each[count] for each in progress), count
    sensing = [literal_eval(value) for (_, field), value in state.items() if field == b"sensing"]
    assert any(each["zones"] and each["stays"] for each in sensing)
    archived = {name.partition("/")[0] for name in expected["archive"]["The archive"]}
    assert archived == {*SOURCES, "senders"} - {"daily_features"}  # Those are in Redis's copy.
    assert expected["eviction"]["The archive"] != expected["late"]["The archive"]
    assert expected["changes"]["Kafka's input"] and not expected["archive"]["Kafka's input"]
    codes = {literal_eval(letter[-1])["code"] for letter in expected["job"][topics.DEAD_LETTERS]}
    assert {"outside_enrolment", "wrong_topic", "impossible_score"} < codes
    assert all(expected["job"][topic] for topic in (*topics.ALERTS, *topics.COMPACTED))
    reviews = [literal_eval(value) for (key, _), value in state.items() if b":cases:" in key]
    assert any(each["worsenings"] for each in reviews)
    assert all(any(name in key for key, _ in state) for name in (b":deliveries:", b":openings:"))

    withdrawal = next(r for r in draw(0)["changes"] if json.loads(r.value)["type"] == "withdrawal")
    for stage, is_stored in (("first", True), ("job", False)):
        assert (
            any(k.endswith(b":" + withdrawal.key) for k, _ in expected[stage]["Redis"]) == is_stored
        )


def stored(found, kind):
    """Return the values in everyone's hash of one kind."""
    return [literal_eval(v) for (key, _), v in found["Redis"].items() if b"}:%b:" % kind in key]


def test_urgent_alerts_are_joined_corrected_and_escalated(expected):
    updates = {
        (update["change"], update["adds_risk"])
        for review in stored(expected["changes"], b"cases")
        for update in review["updates"]
    }
    assert updates == {("joined", True), ("corrected", True), ("corrected", False)}
    decisions = [json.loads(value) for *_, value in expected["changes"][topics.REVIEWS]]
    (escalation,) = (each for each in decisions if each["decision"] == "escalated")
    (alert,) = (
        a for a in stored(expected["first"], b"alerts") if a["id"] == escalation["alert_id"]
    )
    assert [event["id"] for event in alert["evidence"]["events"]] == [REFUSED_POST]
    letters = expected["first"][topics.DEAD_LETTERS]
    assert alert["participant"].encode() in {key for _, key, *_ in letters}


def test_an_enrolment_narrows_and_widens_over_a_behaviour_alert(expected):
    def alert(stage):
        (own,) = (a for a in stored(expected[stage], b"alerts") if a["participant"] == NARROWED)
        return own

    def history(stage):
        kept = irreplaceable(expected[stage]).items()
        return [score for place, score in kept if place[:2] == ("behavior-history", NARROWED)]

    def days(stage):
        return sum(
            key.startswith(f"{NARROWED}/".encode()) for _, key in expected[stage]["features"]
        )

    assert (alert("job")["evidence"]["erased"], len(history("job"))) == (False, 1)
    assert (alert("restore")["evidence"]["erased"], history("restore")) == (True, [])
    for stage in ("widening", "repartition"):
        assert (alert(stage), history(stage)) == (alert("job"), history("job"))
    # They have steps from 15 to 29 March, and the narrow enrolment starts on the 22nd.
    assert [days(stage) for stage in ("job", "restore", "widening")] == [15, 8, 15]


@pytest.mark.parametrize("stage", KEEPING_STAGES)
def test_what_kafka_cannot_give_again_is_kept(expected, stage):
    before = {later: earlier for earlier, later in pairwise(expected)}[stage]
    assert not losses(expected[before], expected[stage], withdrawals(draw(0)[stage]))


def test_the_loss_of_any_irreplaceable_kind_is_seen(expected):
    before = expected["backup"]
    nothing_left = losses(before, {"Redis": {}}, set())
    assert {place for _, place in nothing_left} == set(irreplaceable(before))
    assert {kind for _, (kind, *_) in nothing_left} == set(IRREPLACEABLE)


def test_stored_bytes_do_not_depend_on_the_batching(connections, expected):
    in_small_batches = expected_outcomes(connections, draw(0), batch=20)
    assert not any(differences(in_small_batches[stage], expected[stage]) for stage in expected)


def test_a_changed_an_added_and_a_missing_item_are_all_differences():
    found, expected = {"part": {"same": 1, "a": 2, "b": 3}}, {"part": {"same": 1, "a": 0, "c": 4}}
    assert differences(found, expected) == {
        ("part", "a"): (2, 0),
        ("part", "b"): (3, None),
        ("part", "c"): (None, 4),
    }


@pytest.mark.parametrize(
    "command",
    ["SET new 1", "HSET new a 1", "SADD new a", "ZADD new 1 a", "RPUSH new a", "XADD new * a 1"],
)
def test_a_key_that_the_harness_has_never_heard_of_is_compared(connections, command):
    with connections.open_store().redis as redis:
        before = outcome(redis, connections.topics, {})
        redis.execute_command(*command.split())
        after = outcome(redis, connections.topics, {})
        redis.delete("new")
    assert [key for _, (key, _) in differences(after, before)] == [b"new"]
