"""A forwarded record counts once, however often the relay sends it."""

import pytest

from lowtide.client import Label, Steps, StepsSample
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.topics import partition_of
from lowtide.store.participants import LABELS
from tests.samples import at
from tests.studies import ConsumerRecord

NOON = at("2026-03-02T12:00")
PERSON = next(name for name in "abcdefgh" if partition_of(name, 2) == 0)


def forwarded(study, events, first=0, timestamp=NOON):
    """What partition 1 forwards when it reads these events of a person of partition 0."""
    topic = topics.TOPIC_OF[type(events[0])]
    lease = study.pipeline.claim(1, study.logs)
    records = [
        ConsumerRecord(topic, 1, n, timestamp, None, encode(e)) for n, e in enumerate(events, first)
    ]
    study.pipeline.apply(lease, topic, records)
    entries, messages = lease.partition.unpublished(None)
    lease.partition.mark_published(entries)
    return messages


def deliver(study, messages, batch=10):
    for message in messages:
        study.append(message.topic, [message.value], headers=message.headers)
    study.catch_up(batch)


def steps(count):
    return Steps(PERSON, [StepsSample(NOON, count)])


def total(study):
    return study.features().steps_total[PERSON, "2026-03-02", "day"]


@pytest.mark.parametrize("batch", [1, 10])
def test_a_repeat_does_not_undo_a_corrected_step_count(folded, batch):
    study = folded(partitions=2)
    wrong, right = forwarded(study, [steps(900), steps(90)])
    deliver(study, [wrong, right, wrong], batch)
    assert total(study) == 90
    progress = study.lease.progress[topics.FITBIT]
    assert (progress.applied, progress.repeats) == (2, 1)


def test_a_repeat_does_not_undo_a_label_that_was_corrected_on_its_own_partition(folded):
    study = folded(partitions=2)
    wrong = forwarded(study, [Label(PERSON, "depression", NOON, True)])
    deliver(study, wrong)
    study.send([Label(PERSON, "depression", NOON, False)])
    deliver(study.restart(study.study), wrong)
    (answer,) = LABELS.of(study.lease.partition, PERSON).answers["depression"]
    assert answer.positive is False


def test_a_rebuild_applies_forwarded_records_again(folded):
    study = folded(partitions=2)
    wrong, right = forwarded(study, [steps(900), steps(90)])
    deliver(study, [wrong, right, wrong])
    study.lease.partition.request_rebuild()
    study.restart(study.study).catch_up()
    assert total(study) == 90


def test_a_new_record_at_an_offset_that_the_log_lost_is_no_repeat(folded):
    study = folded(partitions=2)
    deliver(study, forwarded(study, [steps(1)], first=5))
    deliver(study, forwarded(study, [steps(2)], first=3, timestamp=NOON + 1))
    assert total(study) == 2


def test_a_header_that_lowtide_did_not_write_is_ignored(folded):
    study = folded(partitions=2)
    study.append(topics.FITBIT, [encode(steps(7))], headers=[("lowtide_origin", b"\xff{")])
    study.catch_up()
    assert total(study) == 7
