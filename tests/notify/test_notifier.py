"""The notifier, with real Redis, a real SMTP server and an HTTPS webhook."""

import threading

import pytest

from lowtide.config import load_study
from lowtide.config.notifications import NotifySettings
from lowtide.export.files import stored_details
from lowtide.monitoring.status_poller import StatusPoller
from lowtide.notify import notices
from lowtide.notify.messages import Message
from lowtide.notify.notices import Watchdog
from lowtide.notify.notifier import Notifier
from lowtide.status.summary import read_status
from lowtide.store import lifecycle
from lowtide.store.notifications import DELIVERIES
from lowtide.store.reviews import REVIEWS, AlertReview, Decision
from lowtide.store.study.services import NotifierStore
from tests.mailbox import mailbox
from tests.monitoring.services import Service, eventually
from tests.webhook import https_webhook

PERSON = "private-id"


@pytest.fixture
def mail():
    with mailbox() as box:
        yield box


@pytest.fixture
def hooks(tmp_path, monkeypatch):
    with https_webhook(tmp_path) as server:
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", server.ca_file)
        yield server


def table(settings="", **recipients):
    lines = "\n".join(f'{name} = "{url}"' for name, url in recipients.items())
    return (
        f'[notify]\nconsole_url = "https://study.example"\n{settings}\n[notify.recipients]\n{lines}'
    )


def keep(study, alert_id, kind="text", minutes_ago=0, verdict=None, person=PERSON):
    partition, now = study.store.partition(0), study.store.now_ms()
    decisions = (Decision(verdict, "rev", "", now),) if verdict else ()
    review = AlertReview(kind, "depression", now - minutes_ago * 60_000, decisions)
    commit = partition.begin()
    REVIEWS.save(commit, person, alert_id, review)
    commit.run()


def notifier_of(study):
    return Notifier(study.connections, load_study(study.connections.study))


def run(notifier, until):
    eventually(lambda: notifier.step() or until())


def is_idle(notifier):
    return not notifier._dispatcher.under_way and not any(notifier._dispatcher._queues.values())


def delivered(study, alert_id):
    found = DELIVERIES.all(study.store.partition(0), PERSON).get(alert_id, [])
    return sorted((each.recipient, each.reason) for each in found if each.delivered_at)


def problems(study):
    return read_status(study.cluster, study.store).problems


def test_a_failing_or_hanging_recipient_delays_nobody_and_repeats_nothing(live, mail, hooks):
    urls = {name: hooks.url(name) for name in ("moved", "hung")}
    study = live(table(ann=mail.url("ann"), unset="env:NO_SUCH_URL", **urls), partitions=1)
    hooks.answers = {"moved": 302, "hung": (release := threading.Event())}
    keep(study, "t1"), keep(study, "t2"), keep(study, "u1", "urgent")
    keep(study, "old", verdict="dismissed")
    first = notifier_of(study)
    run(first, lambda: len(mail.emails) == 3)
    assert not hooks.taken
    assert mail.emails[0].subject.endswith(": an urgent alert")
    assert "https://study.example/alerts/u1" in mail.emails[0].text
    release.set()
    run(first, lambda: len(problems(study)) == 2)
    assert "NO_SUCH_URL is not set" in problems(study)[0]
    assert "moved: HTTP status 302" in problems(study)[1]
    first.stop()

    hooks.answers.clear()
    ids = ("t1", "t2", "u1")
    run(notifier_of(study), lambda: all(len(delivered(study, each)) == 3 for each in ids))
    assert len(mail.emails) == len(hooks.of("moved")) == 3 and len(problems(study)) == 1
    own_copy = stored_details(study.store, study.study, PERSON)["deliveries"]
    (moved,) = (each for each in own_copy["u1"] if each["recipient"] == "moved")
    assert moved["failures"] and "302" in moved["problem"] and "old" not in own_copy
    assert b"s3cret" not in study.dump() and PERSON not in str([mail.emails, hooks.taken])


def test_one_persons_many_alerts_hold_up_nobody_elses(live, hooks):
    study = live(table(pager=hooks.url("pager")))
    for number in range(20):
        keep(study, f"a{number}", "urgent")
    keep(study, "z", "urgent", person="other")
    run(notifier_of(study), lambda: len(hooks.taken) >= 2)
    assert "/alerts/z" in hooks.of("pager")[1]["message"]


def test_the_chain_goes_on_past_a_refusal_and_a_closed_alert_ends_it(live, mail):
    settings = 'chain = ["ann", "bo", "cy"]\nafter_minutes = 10\nroutes.escalated = "pi"'
    study = live(table(settings, **{n: mail.url(n) for n in ("ann", "bo", "cy", "pi")}), 1)
    mail.refusing.add("ann")
    keep(study, "u1", "urgent", minutes_ago=21)
    run(notifier := notifier_of(study), lambda: delivered(study, "u1"))
    keep(study, "u1", "urgent", minutes_ago=99, verdict="escalated")
    partition = study.store.partition(0)
    run(notifier, lambda: not partition.redis.exists(partition.keys.due_alerts))
    assert delivered(study, "u1") == [("bo", "next in line"), ("pi", "escalated")]
    assert [email.to for email in mail.emails] == ["bo", "pi"]


def test_a_withdrawal_during_a_try_leaves_nothing_and_ends_the_messages(live, hooks):
    study = live(table(hook=hooks.url("hook")), partitions=1)
    hooks.answers["hook"] = release = threading.Event()
    keep(study, "alert-1"), keep(study, "alert-2")
    run(notifier := notifier_of(study), lambda: hooks.tried)
    partition = study.store.partition(0)
    lifecycle.withdraw(commit := partition.begin(), PERSON)
    commit.run()
    release.set()
    run(notifier, lambda: is_idle(notifier))
    assert len(hooks.tried) == 1
    entries, messages = partition.unpublished(None)
    assert {message.value for message in messages} == {None}  # Tombstones, whose keys hold the id.
    partition.mark_published(entries)
    assert PERSON.encode() not in study.dump() and b"alert-1" not in study.dump()


def test_recipients_are_picked_up_while_it_runs_and_a_second_notifier_stands_by(live, mail):
    study = live(partitions=1)
    keep(study, "u1", "urgent")
    first, second = notifier_of(study), notifier_of(study)
    first.step()
    assert problems(study) == []
    study.connections.study.write_text(table(ann=mail.url("ann")))
    first.step()
    second.step()
    assert is_idle(second)
    run(first, lambda: delivered(study, "u1"))
    study.connections.study.write_text(table('chain = ["nobody"]', ann=mail.url("ann")))
    keep(study, "t1")
    run(first, lambda: delivered(study, "t1") and problems(study))
    assert "keeps its earlier recipients" in problems(study)[0] and len(mail.emails) == 2


def test_a_notifier_that_never_started_is_made_known_and_so_is_its_return(live, mail, monkeypatch):
    monkeypatch.setattr(notices, "STEADY_S", 0)
    study = live(table(ann=mail.url("ann")), partitions=1)
    watchdog = Watchdog(study.connections, study.study)
    watchdog.step()
    study.store.redis.hincrby(study.store.keys.notifier, "on_since", -46_000)
    assert "The notifier is down" in problems(study)[0]
    eventually(lambda: watchdog.step() or NotifierStore(study.store).told("notifier"))
    notifier_of(study).step()
    restarted = Watchdog(study.connections, study.study)
    eventually(lambda: restarted.step() or len(mail.emails) == 2)
    titles = [email.subject.partition(": ")[2] for email in mail.emails]
    assert titles == ["the notifier is down", "the notifier is running again"]
    assert problems(study) == []


def test_a_stopped_stream_is_told_and_so_is_its_end(live, mail, monkeypatch):
    monkeypatch.setattr(notices, "STEADY_S", 0)
    study = live(table(ann=mail.url("ann")), partitions=1)
    notifier, poller = notifier_of(study), StatusPoller(study.connections)
    study.store.redis.hset(study.store.keys.heartbeats, 0, 1)
    poller._poll()
    eventually(lambda: notifier._report_stream(poller) or mail.emails)
    study.store.beat(0)
    poller._poll()
    eventually(lambda: notifier._report_stream(poller) or len(mail.emails) == 2)
    assert "A worker is stopped" in mail.emails[0].text and "again" in mail.emails[1].subject


def test_the_others_are_told_of_a_failing_recipient_and_of_its_return(live, mail, monkeypatch):
    monkeypatch.setattr(notices, "STEADY_S", 0)
    study = live(table(ann=mail.url("ann"), bo=mail.url("bo")), partitions=1)
    notifier = notifier_of(study)
    mail.refusing.add("ann")
    keep(study, "a", "urgent")
    run(notifier, lambda: len(mail.of("bo")) == 2)
    assert "someone is not told of alerts" in mail.of("bo")[1].subject
    mail.refusing.clear()
    run(notifier, lambda: "everyone is told again" in mail.of("bo")[-1].subject)


def test_a_notice_waits_for_a_lasting_trouble_and_needs_no_redis(mail, new_connections):
    connections = new_connections()
    store, now = connections.open_store(), 0
    store.redis.set(store.keys.notifier, "every command on this key fails")
    told = notices.Notices("stream", NotifierStore(store), lambda: now)
    told.set_recipients(NotifySettings(recipients={"ann": mail.url("ann")}))
    for at, is_present in ((0, True), (29, True), (30, False), (31, True)):
        now = at
        told.report(is_present, Message("too early", "text"))
    now = 61
    eventually(lambda: told.report(True, Message("in time", "text")))
    told.report(True, Message("again", "text"))
    assert [email.subject for email in mail.emails] == ["in time"]
    assert not told._recipients["ann"].is_busy


def test_the_command_tests_every_recipient_and_reports_each(live, mail, hooks):
    urls = {"desk": "env:DESK", "ann": mail.url("ann"), "bo": mail.url("bo")}
    study = live(table('chain = ["bo", "ann"]', **urls), partitions=1)
    study.environment["DESK"], hooks.answers["desk"] = hooks.url("desk"), 302
    NotifierStore(study.store).turn_on()
    NotifierStore(study.store).set_failing("ann", "no connection")
    done = study.run("notify", "test")
    bo, ann, desk = done.stdout.splitlines()
    assert done.returncode == 1 and "s3cret" not in done.stdout + done.stderr
    assert bo.startswith("bo (number 1 of 2") and ann.endswith(": sent")
    assert "FAILED: HTTP status 302" in desk and problems(study) == []
    assert [(e.to, "TEST" in e.subject) for e in mail.emails] == [("bo", True), ("ann", True)]


def test_the_service_sends_answers_for_its_health_and_stops(live, mail):
    study = live(table(ann=mail.url("ann")), partitions=1)
    keep(study, "u1", "urgent")
    with Service(study, "notify") as notifier:
        notifier.says("/metrics", 'lowtide_notifications_total{outcome="delivered"} 1.0')
        assert notifier.get("/healthz").is_success and notifier.stop() == 0
    assert delivered(study, "u1") == [("ann", "raised")]
