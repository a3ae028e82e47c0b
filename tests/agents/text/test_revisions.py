"""Edits and deletions give the history that would always have been so."""

import random

import pytest
from msgspec.structs import replace

from lowtide.admin.rebuild import request_rebuild
from lowtide.agents.runtime.claims import LogRange
from lowtide.client import PostDeleted, Withdrawal
from lowtide.config import Study
from lowtide.events import topics
from lowtide.events.alerts import decode_alert
from lowtide.events.decoding import encode
from lowtide.export.files import stored_details
from lowtide.importers.histories import load_histories
from lowtide.results.reader import ResultReader, current_version
from lowtide.results.text_scores import top_ranked
from lowtide.web.report import write_report
from lowtide.wording.alerts import describe_alert
from tests.backups import back_up, restore
from tests.samples import HOUR, LOW_POST, PLAIN_POST, posts
from tests.web.staff import visible

SECRET = "marzipan"
WRITTEN = posts("p", [f"{LOW_POST} I left the {SECRET}.", *[LOW_POST] * 19])
EDITS = [
    replace(WRITTEN[1], text="An earlier edit.", revised_at=1),
    replace(WRITTEN[1], text=PLAIN_POST, revised_at=2),
    replace(WRITTEN[2], time=WRITTEN[-1].time + HOUR, revised_at=1),
    replace(WRITTEN[0], revised_at=5),
    PostDeleted("p", WRITTEN[0].id),
    PostDeleted("p", "never sent"),
]
FINAL = [EDITS[1], EDITS[2], *WRITTEN[3:]]


def stored_alert(study):
    alerts = map(decode_alert, ResultReader(study.store).alerts())
    return next(alert for alert in alerts if alert.task == "depression")


@pytest.mark.parametrize("seed", range(6))
def test_scores_are_those_of_a_history_that_was_always_so(folded, seed):
    events = random.Random(seed).sample([*WRITTEN, *EDITS] * 2, 52)
    study = folded().send(events, batch=(1, 5, 100)[seed % 3])
    assert study.text_scores() == folded().send(FINAL).text_scores()
    assert len(study.alerts("depression")) == 1
    assert SECRET.encode() not in study.dump(outbox=False)


def test_the_offline_commands_read_the_same_history(tmp_path):
    (path := tmp_path / "posts.jsonl").write_bytes(b"\n".join(map(encode, [*WRITTEN, *EDITS])))
    expected = sorted((post.time, post.id, post.text) for post in FINAL)
    assert [(p.time, p.id, p.text) for p in load_histories([path], Study(), print)["p"]] == expected


def test_a_repeat_with_other_text_is_ignored(folded):
    study = folded().send(WRITTEN).send([replace(WRITTEN[0], text=PLAIN_POST)])
    assert study.text_scores() == folded().send(WRITTEN).text_scores()


@pytest.mark.parametrize(
    ("event", "said"),
    [
        (PostDeleted("p", "post-0"), "deleted"),
        (replace(WRITTEN[0], text="I feel worthless.", revised_at=1), "edited"),
    ],
)
def test_text_that_is_taken_back_leaves_the_alert_which_says_so(folded, tmp_path, event, said):
    study = folded().send(WRITTEN)
    (published,) = study.alerts("depression")
    assert SECRET in encode(published).decode()
    alert = stored_alert(study.send([event]))
    assert SECRET.encode() not in study.dump()
    assert [post.change for post in alert.evidence.posts if post.change] == [said]
    assert (b"post-0" in study.dump()) == (said == "edited")
    assert sum(post.step for post in alert.evidence.posts) == pytest.approx(alert.score)
    assert current_version(study.store, published) == alert
    write_report(study.store, study.study, report := tmp_path / "report.html")
    assert f"The writer has {said} this post" in visible(report.read_text())
    assert SECRET not in report.read_text() + describe_alert(alert)


def test_deleting_every_post_leaves_no_score(folded):
    study = folded().send(WRITTEN[:2]).send([PostDeleted("p", post.id) for post in WRITTEN[:2]])
    assert study.text_scores() == {} and top_ranked(study.store, "depression", 5) == []
    assert {m.key: m.value for m in study.published(topics.SCORES)}["p/text/depression"] is None


def test_a_deletion_outlasts_kafka_a_rebuild_and_a_restore_but_not_a_withdrawal(folded, tmp_path):
    study = folded().send([PostDeleted("p", "post-0")])
    back_up(study.store, tmp_path / "backup")
    study.store.redis.delete(*study.store.redis.keys(f"{study.store.prefix}:*"))
    restore(study.store, tmp_path / "backup")
    request_rebuild(study.store, 1)
    study.restart(study.study, posts=LogRange("log", 1, 1)).send(WRITTEN[:2])
    assert study.text_scores()["p", "depression"].posts == 1
    assert len(stored_details(study.store, study.study, "p")["deleted_posts"]) == 1
    assert b"post-0" not in study.send([Withdrawal("p")]).dump(outbox=False)
