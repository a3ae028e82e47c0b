"""The kinds of state that version 3 added must open whole in every later release."""

from datetime import date

import pytest

from lowtide.events.alerts import decode_alert
from lowtide.results.reader import ResultReader
from lowtide.store.imported import IMPORTED
from lowtide.store.participants import LABELS
from lowtide.store.sensors import SENSOR_STATE
from lowtide.store.study.accounts import AccountStore
from tests.formats.test_stored_formats import opened
from tests.formats.write_additions import (
    BACKUP,
    CODE_SECRET,
    GONE,
    STAY,
    STUDY,
    URGENT,
    WRONG,
    steps,
    take_back,
)


@pytest.fixture
def study(new_connections):
    return opened(new_connections(), BACKUP, STUDY)


def totals(study):
    return study.features().xs("day", level="epoch").steps_total.dropna().tolist()


def test_stays_imported_features_dates_and_accounts_are_there(study):
    partition, accounts = study.lease.partition, AccountStore(study.store)
    assert SENSOR_STATE.of(partition, "p").stays == [STAY]
    assert IMPORTED.days(partition, "p").tolist() == [(date(2026, 3, 2) - date(1970, 1, 1)).days]
    answers = LABELS.of(partition, "p").answers["depression"]
    assert [(each.date.day, each.score) for each in answers] == [(8, 2), (15, 3), (22, 20)]
    ray = accounts.account("ray")
    assert (ray.limit, ray.code_secret) == (("north",), CODE_SECRET)
    assert accounts.everyone_needs_codes()


def test_a_repeated_post_finds_its_replaced_id_and_raises_nothing(study):
    alerts = map(decode_alert, ResultReader(study.send([URGENT]).store).alerts())
    assert sorted(each.kind for each in alerts) == ["urgent", "worsening"]
    assert [score.posts for score in study.text_scores().values()] == [1]


def test_a_sender_stays_out_and_another_can_be_taken_back(study):
    assert totals(study.send([steps(GONE, 15, 3)])) == [120, 120]
    take_back(study, WRONG)
    assert totals(study) == [100, 100]
