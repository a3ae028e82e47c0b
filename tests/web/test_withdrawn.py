"""What senders do with the data of someone who has withdrawn, and what staff are told."""

import json
import re
import socket
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from redis import RedisError

from lowtide.admin.sending import resend
from lowtide.admin.withdrawal_summary import erasure_schedule
from lowtide.client import Steps, StepsSample, Timezone, Withdrawal
from lowtide.config.study import BackupSettings, Study
from lowtide.connectors.connector import Page
from lowtide.connectors.polling import send_page
from lowtide.events import topics
from lowtide.events.decoding import InvalidRecord, encode
from lowtide.events.outputs import Origin
from lowtide.kafka.withdrawals import Withdrawals
from lowtide.kafka.writer import SharedWriter, refusal_records
from lowtide.status.refusals import RefusalIndex
from lowtide.store import Store
from lowtide.store.connection import RedisServer
from tests.samples import DAY, PLAIN_POST, at, posts
from tests.web.phones import BEARER, STUDY, android, ios
from tests.web.staff import visible

pytestmark = pytest.mark.xdist_group("withdrawn")
NOON = at("2026-03-02T12:00")


def withdrawn(console, person):
    console.send([Withdrawal(person, NOON)])
    return person


def mentions(console, person):
    """Count the records that name them in the topics that senders write."""
    records = console.study.records(*topics.INPUTS, topics.DEAD_LETTERS)
    return sum(person.encode() in (each.key or b"") + each.value for each in records)


def lines(person):
    """A post, a post that is refused, one that is not JSON, and another withdrawal."""
    post = {"type": "post", "participant": person, "id": "1", "time": NOON, "text": "hello"}
    refused, broken = json.dumps(post | {"time": "soon"}), json.dumps(post)[:-1]
    return [json.dumps(post), refused, broken, encode(Withdrawal(person, NOON)).decode()]


def in_two_weeks():
    return f"00:00 UTC on {datetime.now(UTC) + timedelta(14):%F}"


def test_the_gateway_answers_as_usual_and_sends_nothing_of_theirs(console):
    person, http = withdrawn(console, "gone-by-http"), console.admin.http
    body = "\n".join([*lines(person), lines("stays-by-http")[0]])
    answer = http.post("/v1/events", content=body, headers=BEARER)
    assert (answer.status_code, answer.json()["refused"]) == (200, 2)
    screen = [{"timestamp": NOON, "screen_status": 3}, {"timestamp": 5, "screen_status": 3}]
    call = [{"timestamp": NOON, "call_type": 1, "call_duration": 0, "trace": "t"}]
    for table, upload in [("screen", android(person, screen)), ("calls", ios(person, call))]:
        assert http.post(f"{STUDY}/{table}/insert", **upload).status_code == 200
    assert (mentions(console, person), mentions(console, "stays-by-http")) == (1, 1)


def test_send_leaves_theirs_out_and_says_how_many(console):
    person, file = withdrawn(console, "gone-by-file"), console.study.folder / "events.jsonl"
    file.write_text("\n".join([*lines(person), lines("stays-by-file")[0]]))
    said = console.study.run("send", file).stdout
    assert "accepted 1 post; refused 0.\n  Left out 4 messages of participants who" in said
    assert (mentions(console, person), mentions(console, "stays-by-file")) == (1, 1)


def test_a_poll_and_a_resend_leave_theirs_out(console):
    study, person = console.study, "gone-by-poll"
    (post,) = posts(person, ["hello"])
    refusal = InvalidRecord("invalid_row", "Mended since.", encode(post), person)
    with closing(SharedWriter(study.connections, needs_redis=True)) as writer:
        writer.write([*refusal_records(refusal, Origin(file="diary"))])
        chosen = RefusalIndex(study.connections).update(study.cluster, study.store)
        (letter,) = chosen.select(None, person)
        withdrawn(console, person)
        send_page(writer, "diary", Page([post], b"", refused=[refusal]), NOON)
    assert resend(study.connections, [letter], with_wrong_topic=False) == []
    assert mentions(console, person) == 2


def test_withdraw_says_when_the_rest_goes_and_sends_no_second_withdrawal(console):
    for _ in range(2):
        said = console.study.run("withdraw", "gone-twice").stdout
        assert "gone-twice is withdrawn.\nErased now: " in said
        assert f"Erased by {in_two_weeks()}: their messages and alerts in Kafka" in said
    assert mentions(console, "gone-twice") == 1
    page = console.admin.words("/participants", withdrawal="applied")
    assert f"Erased by {in_two_weeks()}: their messages and alerts in Kafka" in page


def test_backups_are_named_only_if_the_study_has_them():
    assert "backup" not in " ".join(erasure_schedule(Study(), NOON))
    study = Study(purge_after_days=5, backup=BackupSettings(folder="elsewhere", keep_days=3))
    _, rest, backups = erasure_schedule(study, NOON)
    assert "by 00:00 UTC on 2026-03-07" in rest and backups.startswith("Erased within 3 days")


def test_without_the_hash_key_nobody_is_known_to_have_withdrawn(console, caplog):
    person, connections = withdrawn(console, "gone-unknown"), console.study.connections
    assert Withdrawals(connections).among([person, "other", None]) == {person}
    keyless = type(connections)(**connections.model_dump() | {"hash_key": "not the study's key"})
    assert Withdrawals(keyless).among([person]) == set()
    assert "Redis cannot say who has withdrawn" in caplog.text and person not in caplog.text


def test_a_redis_that_does_not_answer_is_waited_for_once(console, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = RedisServer(f"redis://127.0.0.1:{silent.getsockname()[1]}", timeout_s=0.2)
        connect, tries = RedisServer.connect, []
        monkeypatch.setattr(RedisServer, "connect", lambda it: tries.append(it) or connect(it))
        lenient = Withdrawals(console.study.connections)
        strict = Withdrawals(console.study.connections, needs_redis=True)
        lenient._store = strict._store = Store(server, "silent")
        assert not any(lenient.includes(f"p{number}") for number in range(100))
        assert len(tries) == 1
        with pytest.raises(RedisError):
            strict.includes("p")


def test_an_enrolment_that_excludes_stored_data_says_how_much_and_asks(console):
    person, admin = "narrowed", console.admin
    steps = [StepsSample(NOON - 10 * 3_600_000 + day * DAY, 100) for day in range(5)]
    # In Tokyo the steps are at 11:00 on 2 to 6 March, and the last three posts are on the 5th.
    late = posts(person, [PLAIN_POST] * 3, "2026-03-04T16:00", first=2)
    console.send([Timezone(person, at("2026-01-01T00:00"), "Asia/Tokyo")])
    console.send([Steps(person, steps), *posts(person, [PLAIN_POST] * 2), *late])
    form = {"participant": person, "start": "2026-03-02", "sources": ["steps", "posts"]}
    assert admin.post("/participant/enrol", **form).status_code == 303

    asked = admin.post("/participant/enrol", **form | {"sources": ["posts"]})
    assert "Steps: 5 days of features, between 2026-03-02 and 2026-03-06 It" in visible(asked.text)
    asked = admin.post("/participant/enrol", **form | {"end": "2026-03-04", "group": '"A"'})
    assert asked.status_code == 409
    assert (
        "Steps: 2 days of features, between 2026-03-05 and 2026-03-06 Posts: 3 posts, on 2026-03-05"
    ) in visible(asked.text)
    assert f"widen the enrolment before {in_two_weeks()}, it comes back" in visible(asked.text)
    assert "with no end date" in admin.words("/participant", id=person)

    fields = {}
    shown = asked.text.partition('action="/participant/enrol"')[2]
    for name, value in re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', shown):
        fields.setdefault(name, []).append(visible(value))
    assert admin.http.post("/participant/enrol", data=fields).status_code == 303
    page = admin.words("/participant", id=person)
    assert 'from 2026-03-02 to 2026-03-04, in group "A". Consent: steps, posts.' in page
