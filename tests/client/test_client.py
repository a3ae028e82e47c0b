from datetime import UTC, datetime

import pytest

from lowtide.client import Producer, Steps, StepsSample, Subscriber, TextAlert
from lowtide.events import topics
from tests.samples import LOW_POST, posts


def test_typed_events_go_in_and_a_group_reads_each_typed_alert_once(live):
    study = live("[text.anorexia]\nenabled = false\n[text.self_harm]\nenabled = false")
    study.start("worker")
    study.send(posts("p", [LOW_POST] * 5))
    study.tracker.settle()

    def read(group):
        kafka, prefix = study.connections.kafka, study.connections.prefix
        with Subscriber(kafka, prefix=prefix, group=group, follow=False) as alerts:
            return [(type(alert), alert.kind, alert.participant) for alert in alerts]

    assert read(None) == read(study.connections.prefix) == [(TextAlert, "text", "p")]
    assert read(study.connections.prefix) == []


def test_an_event_that_would_be_refused_is_not_sent(live):
    study = live()
    samples = [
        StepsSample(datetime(2026, 3, 2, tzinfo=UTC), 1),
        StepsSample(datetime(2026, 3, 2), 1),
    ]
    with pytest.raises(ValueError, match=r"Sample 2.*a time with its offset"):
        study.send([Steps("p", samples)])
    assert study.records(topics.FITBIT) == []


def test_a_study_that_was_never_created_is_named(servers):
    with pytest.raises(OSError, match="lowtide init"):
        Subscriber(servers.kafka, prefix="never-created")


def test_a_broker_that_has_gone_is_named():
    from lowtide.local.broker import LocalBroker

    with LocalBroker() as broker:
        address = broker.address
    with pytest.raises(ConnectionError, match="No Kafka broker answers"):
        Producer(address)
