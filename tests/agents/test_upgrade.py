"""The first claim after an upgrade from a release that had no archive."""

from datetime import date

import pytest
from pandas.testing import assert_frame_equal

from lowtide.admin.backups.contents import write_snapshot
from lowtide.admin.rebuild import request_rebuild
from lowtide.client import Enrolment, PostDeleted
from lowtide.events import topics
from lowtide.features.timeline import day_of
from lowtide.store.posts import DELETED_POSTS, kept_posts
from lowtide.store.sensors import SAMPLES, SENSOR_STATE
from lowtide.store.study.archiver import ArchiverStore
from tests.samples import LOW_POST, offline, posts, random_events

EVENTS = random_events(4, ["p"], days=12, count=200)
SEALED = day_of(date(2026, 3, 6)), day_of(date(2026, 3, 12))


def earlier(folded):
    """As 3b75fbb left a study: its first week is sealed, and only Kafka has those samples."""
    study = folded().send([*EVENTS, *posts("p", [LOW_POST] * 8)]).as_earlier_release()
    commit = study.store.partition(0).begin()
    state = SENSOR_STATE.of(commit, "p")
    for sensor, days in SAMPLES.days_by_sensor(commit, "p").items():
        state.add_sealed(sensor, range(SEALED[0], SEALED[1] + 1))
        SAMPLES.put(commit, "p", {f"{sensor}/{day}": None for day in days[days < SEALED[1] - 1]})
    SENSOR_STATE.save(commit, {"p": state})
    commit.run()
    return study


def rebuilt(study):
    request_rebuild(study.store, 1)
    return study.restart(study.study).catch_up()


def test_kafkas_history_is_archived_before_any_of_it_may_be_purged(folded):
    study = earlier(folded)
    scores, alerts = study.text_scores(), study.alerts()
    assert write_snapshot(study.store, ArchiverStore(study.store).begin_pass()).offsets == {}
    study.restart(study.study)
    assert set(
        write_snapshot(study.store, ArchiverStore(study.store).begin_pass()).offsets.values()
    ) == {0}

    study.catch_up(batch=2).archive()
    assert SENSOR_STATE.of(study.lease.partition, "p").sealed_days == {}
    assert len(kept_posts(study.lease.partition, "p")) == 8
    assert_frame_equal(rebuilt(study).features(), offline(EVENTS))
    assert (study.text_scores(), study.alerts(), study.dead_letters()) == (scores, alerts, [])


@pytest.mark.parametrize("sources", [None, ["steps"]])
def test_sealed_days_whose_input_is_gone_keep_their_values_even_through_a_slip(folded, sources):
    study = earlier(folded)
    before, scores = study.features(), study.text_scores()
    study.starts = {topic: len(study.log[topic]) for topic in (*topics.DEVICES, topics.POSTS)}
    rebuilt(study.restart(study.study).catch_up().archive())
    assert_frame_equal(study.features(), before)
    assert study.text_scores() == scores

    study.send([Enrolment("p", 1, date(2026, 3, 15), sources=sources)])
    assert study.features().index.get_level_values("date").min() == "2026-03-15"
    study.archive().send([Enrolment("p", 2, date(2026, 3, 1))])
    sealed = slice(None, ("p", "2026-03-12"))
    assert_frame_equal(study.features().sort_index().loc[sealed], before.sort_index().loc[sealed])
    assert study.text_scores() == scores


def test_a_deleted_posts_id_becomes_a_marker_and_still_keeps_the_post_out(folded):
    study = folded().send([PostDeleted("p", "other")]).as_earlier_release()
    study.store.redis.hset(DELETED_POSTS.key(study.lease.partition, "p"), "post-0", "1")
    study.restart(study.study).send(posts("p", [LOW_POST] * 2))
    assert study.text_scores()["p", "depression"].posts == 1 and b"post-0" not in study.dump()
