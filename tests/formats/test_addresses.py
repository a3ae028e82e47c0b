"""Posts that earlier releases stored under ids that lead to their writer."""

from datetime import date

import pytest
from msgspec.structs import replace

from lowtide.agents.runtime.claims import LogRange
from lowtide.client import Enrolment, PostDeleted, Withdrawal
from lowtide.events import topics
from lowtide.events.alerts import decode_alert
from lowtide.events.decoding import encode
from lowtide.results.reader import ResultReader
from lowtide.store import lifecycle
from lowtide.store.posts import POSTS, TEXTS
from tests.backups import restore
from tests.formats.write_addresses import FOLDER, NAMES, NOON, REFUSED, TOOT, URGENT, events
from tests.formats.write_addresses import POSTS as SENT
from tests.formats.write_fixtures import study_for
from tests.studies import ConsumerRecord, Folded

STUDY = study_for(FOLDER / "model-v1.ss3")
SAD = [0, 2, 3, 4, 0, 1, 5, 6, 7, 8, 9]


@pytest.fixture
def upgraded(new_connections, monkeypatch):
    def make(release, *, in_place=True, has_log=False, taken_back=()):
        connections = new_connections()
        with monkeypatch.context() as patch:
            if in_place:  # Leave Redis just as that release did.
                patch.setattr(lifecycle, "migrate_posts_of", lambda *_: None)
            restore(
                store := connections.open_store(),
                FOLDER / f"addresses-{release}.backup",
                taken_back,
            )
        assert (b"annika" in b"".join(ResultReader(store).alerts())) == in_place
        offsets = {topic: each.offset for topic, each in store.partition(0).progress().items()}
        with monkeypatch.context() as patch:
            patch.setattr(Folded, "restart", lambda *_: None)
            study = Folded(connections, STUDY, offsets=offsets)
        if has_log:
            values = enumerate([*map(encode, events(release)), REFUSED])
            log = [ConsumerRecord(topics.POSTS, 0, n, study.log_time, None, v) for n, v in values]
            study.log[topics.POSTS], study.starts[topics.POSTS] = log, 0
        return study

    return make


def names_in(study):
    return [name for name in NAMES if name.encode() in study.dump()]


def sad_words(study):
    return [round(post.vectors[0][0]) for post in POSTS.history(study.lease.partition, "p")]


def stored_alerts(study):
    return {alert.id: alert for alert in map(decode_alert, ResultReader(study.store).alerts())}


def quoted(study, person="p"):
    alerts = (a.evidence for a in stored_alerts(study).values() if a.participant == person)
    return [post for each in alerts for post in getattr(each, "events", None) or each.posts]


@pytest.mark.parametrize("has_log", [False, True])
@pytest.mark.parametrize("release", ["cc22348", "3b75fbb"])
def test_the_first_claim_replaces_them_and_changes_no_result(upgraded, release, has_log):
    study = upgraded(release, has_log=has_log)
    scores, alerts = study.text_scores(), {i: a.score for i, a in stored_alerts(study).items()}
    waiting = [(m.topic, m.key, m.headers) for m in study.store.partition(0).unpublished(None)[1]]
    study.restart(STUDY)
    assert names_in(study) == []
    assert [
        (m.topic, m.key, m.headers) for m in study.lease.partition.unpublished(None)[1]
    ] == waiting
    assert study.text_scores() == scores and sad_words(study) == SAD
    ids = {*POSTS.fields(study.lease.partition, "p")}
    assert "post-1" in ids and {*TEXTS.fields(study.lease.partition, "p")} <= ids
    assert {post.id for post in quoted(study) if not post.change} <= ids

    # The first release had no urgent alerts, so there that post would rightly raise its first.
    study.catch_up().send(p for p in SENT if release != "cc22348" or URGENT not in p.text)
    assert names_in(study) == [] and sad_words(study) == SAD
    score = study.text_scores()["p", "depression"]
    assert (score.posts, score.positive, score.negative) == pytest.approx((11, 45, 3))
    assert {i: a.score for i, a in stored_alerts(study).items()} == alerts
    assert len(study.alerts()) == sum(topic in topics.ALERTS for topic, _, _ in waiting)


def test_edits_deletions_and_a_withdrawal_still_find_an_old_post(upgraded):
    study = upgraded("3b75fbb").restart(STUDY)
    alerts = stored_alerts(study).keys()
    edited = replace(SENT[1], text="sad " * 10, revised_at=NOON)
    gone = [PostDeleted("p", post.id) for post in (SENT[0], SENT[2], SENT[-1])]
    study.send([edited, *gone, *events("3b75fbb")[:-2]])  # The last was deleted long ago.
    assert sad_words(study) == [10, 4, 0, 1, 5, 6, 7, 8]
    assert b"kill" not in b"".join(map(encode, quoted(study)))
    assert "edited" in {post.change for post in quoted(study)}

    assert {post.change for post in quoted(study, "q")} == {"erased"}
    study.send([Enrolment("q", NOON + 1, date(2026, 5, 1))]).send(events("3b75fbb")[-1:])
    assert stored_alerts(study).keys() == alerts and names_in(study) == []
    study.send([Withdrawal("p", 0), Withdrawal("q", 0)])
    assert study.store.redis.hlen(study.lease.partition.keys.alert_index) == 0


def test_a_restore_replaces_them_and_keeps_out_what_was_deleted_since(upgraded):
    study = upgraded("3b75fbb", in_place=False, taken_back=[PostDeleted("p", f"{TOOT}2")])
    assert b"kill" not in b"".join(map(encode, quoted(study)))
    study.restart(STUDY).send(SENT)
    assert sad_words(study) == [n for n in SAD if n != 3] and names_in(study) == []


def test_they_are_replaced_even_while_a_loss_holds_the_upgrade_up(upgraded):
    study = upgraded("3b75fbb").restart(STUDY, **{topics.POSTS: LogRange("log", 99, 99)})
    assert study.lease.progress[topics.POSTS].problem and names_in(study) == []
