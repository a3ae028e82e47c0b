"""A real `lowtide serve`, with a real worker behind it or a broker that fails."""

import json

import httpx
import pytest

from lowtide.config import Connections
from lowtide.kafka.reader import RecordReader
from lowtide.local.redis_server import LocalRedis
from tests.faulty_servers import FaultyBroker
from tests.samples import MINUTE, at
from tests.studies import clean_environment
from tests.web.phones import BEARER, KEY, SECRETS, STUDY, TOKEN, android, ios, serving

NOON = at("2026-03-02T12:00")
UNLOCKED_5_MINUTES = [
    {"timestamp": NOON, "screen_status": 3},
    {"timestamp": NOON + 5 * MINUTE, "screen_status": 0},
]


def test_phones_join_and_their_uploads_appear_in_the_features(live, tmp_path):
    study, devices, log = live(), tmp_path / "devices.csv", tmp_path / "log"
    study.start("worker")
    devices.write_text("device_id,participant\ndroid,ann\niphone,bo\n")
    trace = "6F9619FF-8B86-D011-B42D-00C04FC964FF"
    states = [
        {"timestamp": NOON + s * 1000, "call_type": code, "call_duration": d, "trace": trace}
        for s, code, d in [(0, 1, 0), (5, 2, 5), (65, 4, 60)]
    ]
    call = {"timestamp": NOON, "call_type": 2, "call_duration": 90, "trace": None}
    with serving(study.environment | SECRETS | {"LOWTIDE_DEVICES": str(devices)}, log) as client:
        assert client.get(f"/index.php/webservice/client_get_study_info/{KEY}").json()["study_name"]
        joined = client.post(f"/index.php/webservice/index/1/{KEY}", data={"device_id": "droid"})
        url = {s["setting"]: s["value"] for s in joined.json()[0]["sensors"]}["webservice_server"]
        assert client.post(f"{url}/screen/create_table").status_code == 200
        assert client.post(f"{url}/screen/latest").text == "[]"
        for table, upload in [
            ("screen", android("droid", UNLOCKED_5_MINUTES)),
            ("calls", android("droid", [call])),
            ("light", android("droid", [{"timestamp": NOON, "double_light_lux": 7}] * 3)),
            *(("calls", ios("iphone", part)) for part in (states[:1], states[1:], states[1:])),
        ]:
            assert client.post(f"{url}/{table}/insert", **upload).status_code == 200

        wrong = client.post(
            "/index.php/1/no/screen/insert", **android("iphone", UNLOCKED_5_MINUTES)
        )
        assert wrong.status_code == 403
        new_phone = android("new", UNLOCKED_5_MINUTES)
        assert client.post(f"{url}/screen/insert", **new_phone).status_code == 409
        devices.write_text(devices.read_text() + "new,cy\n")
        assert client.post(f"{url}/screen/insert", **new_phone).status_code == 200

    study.tracker.settle()
    day = study.features().xs(("2026-03-02", "afternoon"), level=("date", "epoch"))
    assert day.screen_unlock_minutes.dropna().to_dict() == {"ann": 5, "cy": 5}
    assert day.call_outgoing_seconds["ann"] == 90
    calls = day.loc["bo", ["call_incoming_count", "call_incoming_seconds", "call_missed_count"]]
    assert list(calls) == [1, 5 + 60, 0]
    assert "3 rows of light" in study.run("status").stdout
    assert KEY not in log.read_text() and TOKEN not in log.read_text()

    assert trace.encode() in study.dump()
    assert study.run("withdraw", "bo").returncode == 0
    assert trace.encode() not in study.dump()


def test_senders_are_told_to_retry_while_kafka_is_down(servers, tmp_path):
    event = {"type": "timezone", "participant": "p", "time": 0, "zone": "UTC"}
    upload = android("d", UNLOCKED_5_MINUTES)
    with FaultyBroker() as broker:
        connections = Connections(kafka=broker.address, redis=servers.redis)
        for topic in ("phone", "participants"):
            broker.create_topic(connections.topics.full(topic), 1)
        environment = clean_environment() | connections.as_environment() | SECRETS

        def post_until_taken(path, **request):
            statuses = (client.post(path, **request).status_code for _ in range(2000))
            assert next(status for status in statuses if status != 503) == 200

        with serving(environment, tmp_path / "log") as client:
            with broker.outage():  # It has never been reached.
                assert client.post("/v1/events", json=event, headers=BEARER).status_code == 503
                with pytest.raises(httpx.RemoteProtocolError):
                    client.post(f"{STUDY}/screen/insert", **ios("d", UNLOCKED_5_MINUTES))
            post_until_taken("/v1/events", json=event, headers=BEARER)
            post_until_taken(f"{STUDY}/screen/insert", **upload)
            with broker.outage():  # The topic is known now, so the records are queued.
                assert client.post(f"{STUDY}/screen/insert", **upload).status_code == 503
            post_until_taken(f"{STUDY}/screen/insert", **upload)

        reader = RecordReader(connections, ["phone", "participants"])
        kinds = {json.loads(record.value)["type"] for record in reader.read(follow=False)}
        reader.close()
    assert kinds == {"timezone", "screen"}


def test_the_console_says_so_when_redis_is_down(servers, tmp_path):
    with LocalRedis(tmp_path) as redis:
        connections = Connections(kafka=servers.kafka, redis=redis.url)
    with serving(clean_environment() | connections.as_environment(), tmp_path / "log") as client:
        client.cookies["lowtide_session"] = "earlier"
        response = client.get("/")
    assert response.status_code == 503 and "New alerts may be waiting" in response.text
