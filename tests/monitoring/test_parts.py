import json
import subprocess
import sys
from datetime import timedelta

from prometheus_client import generate_latest

from lowtide.cli.status import describe_status
from lowtide.client import Screen, ScreenSample, Steps, StepsSample
from lowtide.config import Connections
from lowtide.events.inputs import moment
from lowtide.monitoring import status_poller
from lowtide.monitoring.health import Health
from lowtide.monitoring.metrics import StudyCollector
from lowtide.status.completeness import Census
from lowtide.status.summary import Silence, Status, TopicStatus, silences
from tests.samples import HOUR

INDISCREET = """
import logging, sys, threading, warnings
from lowtide.monitoring.logs import describe, log_as_json

log_as_json()
post = sys.argv[1]
logging.getLogger("faust").error(f"Cannot read {post}")
logging.getLogger("aiokafka").error("Failed: %r", KeyError(post))
warnings.warn(post)
thread = threading.Thread(target=int, args=[post])
thread.start()
thread.join()
try:
    float(post)
except ValueError as error:
    logging.getLogger("lowtide.test").warning("Failed: %s", describe(error), exc_info=True)
    raise
"""


def test_no_library_gets_a_record_into_the_log():
    command = [sys.executable, "-c", INDISCREET, "private words"]
    log = subprocess.run(command, capture_output=True, text=True).stderr
    assert "private" not in log
    errors = [json.loads(line).get("error") for line in log.splitlines()]
    assert errors == [None, "KeyError", None, "ValueError", "ValueError", "ValueError"]


def test_a_process_that_stops_reporting_is_not_ready():
    now = 0
    health = Health(lambda: now)
    assert health.ready().code == 503
    health.beat(["Stopped."])
    assert (health.ready().code, health.healthy().problems) == (200, ["Stopped."])
    now = 61
    assert health.ready().code == 503


def test_each_silent_device_is_listed(folded):
    study = folded()
    study.log_time = now = study.store.now_ms()
    old = now - 50 * HOUR
    study.send([Screen("a", [ScreenSample(now, "on")]), Steps("a", [StepsSample(old, 1)])])
    assert silences(Census(study.store, study.study, timedelta(hours=48))) == [
        Silence("a", "fitbit", moment(old))
    ]
    assert silences(Census(study.store, study.study, timedelta(hours=51))) == []


def test_a_silent_id_stays_text():
    counts = dict.fromkeys(("participants", "alerts", "dead_letters", "outbox"), 0)
    silent = [Silence("\x1b[2J", "phone", moment(0))]
    status = Status(
        **counts, job_ran_at=None, topics={}, unused_rows={}, problems=[], silent=silent
    )
    assert r"the phone of \x1b[2J" in describe_status(status, Connections())


def test_input_that_waits_a_minute_unread_is_a_stall(live, monkeypatch):
    study, now = live(), 0
    monkeypatch.setattr(status_poller, "monotonic", lambda: now)
    watcher = status_poller.StatusPoller(study.connections)

    def is_stalled_at(seconds):
        nonlocal now
        now = seconds
        watcher._poll()
        return watcher.is_stalled()

    assert [is_stalled_at(0), is_stalled_at(100)] == [False, False]
    study.send([Steps("a", [StepsSample(study.store.now_ms(), 1)])])
    assert [is_stalled_at(150), is_stalled_at(161)] == [False, True]
    study.start("worker")
    study.tracker.settle()
    assert not is_stalled_at(170)


def test_only_stopped_work_is_a_stall_at_once_and_a_busy_topic_hides_none(live, monkeypatch):
    counts = dict.fromkeys(("participants", "alerts", "dead_letters", "outbox"), 0)
    now = 0
    monkeypatch.setattr(status_poller, "monotonic", lambda: now)
    watcher = status_poller.StatusPoller(live(partitions=1).connections)

    def look(**topics):
        problems = ["A rebuild is due."]
        status = Status(
            **counts, job_ran_at=None, topics=topics, unused_rows={}, problems=problems, silent=[]
        )
        monkeypatch.setattr(status_poller, "read_status", lambda *_, **__: status)
        watcher._poll()
        return watcher.is_stalled()

    assert not look(phone=TopicStatus(), posts=TopicStatus())
    assert look(phone=TopicStatus(stopped=1), posts=TopicStatus())
    now = 90
    assert look(phone=TopicStatus(applied=7), posts=TopicStatus(waiting=1))
    shown = generate_latest(StudyCollector(watcher.latest, watcher.stall_seconds)).decode()
    assert 'lowtide_stall_seconds{topic="posts"} 90.0' in shown
    assert 'lowtide_stall_seconds{topic="phone"} 0.0' in shown
    assert "lowtide_problems 1.0" in shown
