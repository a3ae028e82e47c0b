"""What a release stored must open whole in every later one. Never regenerate a file to pass."""

import pytest

from lowtide.admin.accounts import has_password
from lowtide.admin.rebuild import request_rebuild
from lowtide.client import BluetoothSample, Sleep, SleepSample, Steps, StepsSample
from lowtide.events import topics
from lowtide.events.alerts import decode_alert
from lowtide.events.inputs import Bluetooth, Call, CallSample, HeartRate, HeartRateSample
from lowtide.results.reader import ResultReader
from lowtide.results.text_scores import top_ranked
from lowtide.ss3 import Model
from lowtide.store.inbox import Inbox
from lowtide.store.reviews import Decision
from lowtide.store.sensors import SENSOR_STATE
from lowtide.store.study.accounts import AccountStore
from lowtide.store.study.audit import AuditLog
from tests.backups import restore
from tests.formats.write_fixtures import FOLDER, OPEN_DAY, PASSWORD, SEALED_DAY, one_day, study_for
from tests.samples import DAY, HOUR, posts
from tests.studies import Folded

MODEL = FOLDER / "model-v1.ss3"
EACH_DAY = {
    "screen_unlock_minutes": 7,
    "call_incoming_seconds": 90,
    "bluetooth_own_scan_count": 3,
    "location_home_minutes": 60,
    "steps_total": 120,
    "sleep_asleep_minutes": 30,
}


def opened(connections, backup, settings):
    store = connections.open_store()
    restore(store, backup)
    offsets = {topic: each.offset for topic, each in store.partition(0).progress().items()}
    study = Folded(connections, settings, offsets=offsets)
    study.log_time = OPEN_DAY + DAY
    return study


@pytest.fixture(params=sorted(FOLDER.glob("state-v*.backup")), ids=lambda path: path.stem)
def study(request, new_connections):
    return opened(new_connections(), request.param, study_for(MODEL))


def whole_days(study):
    return study.features().xs("day", level="epoch").loc["p", list(EACH_DAY)].to_dict("index")


def test_the_model_scores_as_it_did():
    # Each side's own word is its commonest and no other's, so it has the full value of 1.
    model = Model.load(MODEL)
    assert (model.categories, model.positive) == (("low", "well"), "low")
    assert model.vectors(["sad", "fine fine"]).round(6).tolist() == [[1, 0], [0, 2]]


def test_results_are_all_there(study):
    assert whole_days(study) == {"2026-03-02": EACH_DAY, "2026-03-22": EACH_DAY}
    (score,) = top_ranked(study.store, "depression", 5)
    assert (score.posts, score.positive, score.negative) == (2, pytest.approx(1), pytest.approx(1))
    (alert,) = map(decode_alert, ResultReader(study.store).alerts())
    assert alert.evidence.posts[0].text == "sad"
    assert study.behavior_scores()["p"].reason
    assert len(study.published(topics.TEXT_ALERTS)) == 1


def test_accounts_reviews_and_the_audit_log_are_there(study):
    assert has_password(AccountStore(study.store).account("ada"), PASSWORD)
    inbox = Inbox(study.store)
    (stored,) = inbox.read(*inbox.by_participant(lambda index: index.status == "escalated"), 9)
    assert stored.review.decisions == (Decision("escalated", "ada", "Rang.", OPEN_DAY),)
    log = AuditLog(study.store)
    assert next(log.pages())[1].participant == log.mark("p")


def test_new_events_merge_with_what_is_stored(study):
    is_sealed = bool(SENSOR_STATE.of(study.lease.partition, "p").sealed_days)  # Before format 3.
    older = EACH_DAY if is_sealed else EACH_DAY | {"steps_total": 125}
    study.send([*one_day(OPEN_DAY), *posts("p", ["sad", "fine"]), *posts("gone", ["sad"])])
    assert whole_days(study)["2026-03-22"] == EACH_DAY
    study.send(
        [
            Steps("p", [StepsSample(OPEN_DAY, 5), StepsSample(SEALED_DAY, 5)]),
            Bluetooth("p", [BluetoothSample(OPEN_DAY, "w")]),
            Sleep("p", [SleepSample(OPEN_DAY + 2 * HOUR, "rem", 600)], log_id=OPEN_DAY),
            *posts("p", ["sad"], first=-1),
        ]
    )
    changed = {"steps_total": 125, "bluetooth_own_scan_count": 4, "sleep_asleep_minutes": 10}
    assert whole_days(study) == {"2026-03-02": older, "2026-03-22": EACH_DAY | changed}
    assert study.dead_letters() == []
    assert {key: score.posts for key, score in study.text_scores().items()} == {
        ("p", "depression"): 3
    }
    assert len(study.alerts()) == 1


def test_an_old_day_keeps_its_values_and_takes_a_new_sensors_data(study):
    call = Call("p", [CallSample(SEALED_DAY + HOUR, "missed", 0)])
    study.send([HeartRate("p", [HeartRateSample(SEALED_DAY + HOUR, 61)]), call])
    assert study.features().heart_rate_mean_bpm["p", "2026-03-02", "day"] == 61
    assert whole_days(study)["2026-03-02"] == EACH_DAY


def test_everything_outlasts_the_archive_and_a_rebuild(study):
    study.log_time += 30 * DAY
    request_rebuild(study.catch_up().archive().store, 1)
    test_results_are_all_there(study.restart(study.study).catch_up())
