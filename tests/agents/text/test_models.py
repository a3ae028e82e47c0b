"""The stream against the offline reader, through restarts and changes of model."""

import json
import random
import time
from datetime import date

import pytest

from lowtide.agents.runtime.claims import LogRange
from lowtide.config import Study, load_study
from lowtide.events import topics
from lowtide.job import run_once
from lowtide.results.text_scores import scored_with, top_ranked
from lowtide.ss3 import Model
from lowtide.ss3.histories import read_histories
from lowtide.ss3.policies import TaskSettings
from tests.samples import LOW_POST, PLAIN_POST, posts

_rng = random.Random(0)
WRITTEN = {
    f"p{number}": posts(
        f"p{number}", [LOW_POST if _rng.random() < number / 12 else PLAIN_POST for _ in range(30)]
    )
    for number in range(8)
}
POSTS = [post for round_ in zip(*WRITTEN.values(), strict=True) for post in round_]


@pytest.fixture(scope="module")
def other_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "other.ss3"
    Model.starter("self_harm").save(path)
    return str(path)


def assert_equals_offline(study, alerts, task="depression"):
    """The scores are the present model's, and each of its episodes has one alert by any model."""
    detector = study.study.detectors()[task]
    histories = {name: [(p.id, p.time, p.text) for p in some] for name, some in WRITTEN.items()}
    traces = read_histories(detector, histories)
    ranked = sorted(traces, key=lambda person: (-traces[person].reading.statistic, person))
    assert [
        (s.participant, s.model, s.posts, s.positive, s.negative, s.statistic)
        for s in top_ranked(study.store, task, 100)
    ] == [
        (person, detector.model.id, r.posts, r.positive, r.negative, r.statistic)
        for person in ranked
        for r in [traces[person].reading]
    ]
    expected = sorted((person, k) for person, trace in traces.items() for k in trace.alerts)
    raised = [a for a in alerts if a["task"] == task]
    earlier = [a["participant"] for a in raised if a["model"] != detector.model.id]
    own = [(a["participant"], a["posts_read"]) for a in raised if a["model"] == detector.model.id]
    assert expected and sorted(own) == [each for each in expected if each[0] not in earlier]


def published_alerts(study):
    return [json.loads(message.value) for message in study.published(topics.TEXT_ALERTS)]


@pytest.mark.parametrize("policy", ["sequential", "paper"])
def test_the_stream_equals_the_offline_reader_through_a_restart(folded, policy):
    study = folded(text={"depression": TaskSettings(policy=policy)}).send(POSTS[:100], batch=7)
    study.restart(study.study).send(POSTS[90:], batch=33)
    assert_equals_offline(study, published_alerts(study))


def test_a_new_model_rescores_everyone_and_repeats_no_alert_or_dead_letter(folded, other_model):
    study = folded().send(POSTS[:150])
    study.send_raw(topics.POSTS, [b"{"])
    off = TaskSettings(enabled=False)
    study.restart(Study(text={"depression": TaskSettings(model=other_model), "anorexia": off}))
    assert study.text_scores() == {}
    with pytest.raises(ValueError, match="models are changing"):
        top_ranked(study.store, "depression", 1)
    study.send(POSTS[150:], batch=40)

    for task in ("depression", "self_harm"):
        assert_equals_offline(study, published_alerts(study), task)
    assert top_ranked(study.store, "anorexia", 1) == []
    assert len(study.dead_letters()) == 1
    assert study.lease.progress[topics.POSTS].applied == len(POSTS)


def test_a_new_model_waits_for_consent_when_the_topic_has_lost_its_start(folded, other_model):
    study = folded().send(POSTS).as_earlier_release()
    before, changed = (
        study.text_scores(),
        Study(text={"depression": TaskSettings(model=other_model)}),
    )
    shortened = LogRange("log", 80, len(POSTS))

    problem = study.restart(changed, posts=shortened).lease.progress[topics.POSTS].problem
    assert "cannot be scored again" in problem
    assert study.text_scores() == before

    assert study.store.partition(0).accept_loss() == {topics.POSTS: problem}
    study.restart(changed, posts=shortened).catch_up()
    assert {score.posts for score in study.text_scores().values()} == {20}
    assert not study.lease.progress[topics.POSTS].loss_accepted


def test_running_workers_take_up_a_model_that_the_study_file_names(live, other_model):
    study = live()
    study.start("worker")
    study.send(POSTS[:120])
    study.tracker.settle()
    earlier = scored_with(study.store)
    with study.connections.study.open("a") as file:
        file.write(f"[text.depression]\nmodel = {json.dumps(other_model)}\n")
    study.send(POSTS[120:])
    deadline = time.monotonic() + 60
    while scored_with(study.store) in (earlier, None) and time.monotonic() < deadline:
        time.sleep(0.05)
    study.tracker.settle()

    study.study = load_study(study.connections.study)
    alerts = {(a := json.loads(r.value))["id"]: a for r in study.records(topics.TEXT_ALERTS)}
    assert_equals_offline(study, alerts.values())
    first = json.loads(study.run("text", "rank", "--top", "1", "--json").stdout)
    assert first["participant"] == top_ranked(study.store, "depression", 1)[0].participant


def test_the_job_runs_the_cohort_policy_once_per_episode(folded):
    study = folded(text={"depression": TaskSettings(policy="cohort", quiet_days=5)})
    for number in range(7):
        study.send(posts(f"plain{number}", [PLAIN_POST] * 3))

    def alerts_after(day, *texts, first):
        study.send(posts("low", texts, first=first))
        run_once(study.store, study.study, date(2026, 4, day))
        return [(alert.participant, alert.episode) for alert in study.alerts("depression")]

    assert alerts_after(1, LOW_POST, LOW_POST, first=0) == []
    assert alerts_after(1, LOW_POST, first=2) == [("low", 1)]
    assert alerts_after(2, LOW_POST, first=3) == [("low", 1)]
    (alert,) = study.alerts("depression")
    # Seven of eight people are alike, so the median is theirs and the deviation 0.
    assert alert.threshold == study.text_scores()["plain0", "depression"].score
    assert alert.evidence.posts[0].text == LOW_POST
    assert alerts_after(3, *[PLAIN_POST] * 50, first=10) == [("low", 1)]
    assert alerts_after(9, *[LOW_POST] * 200, first=100) == [("low", 1), ("low", 2)]


def test_a_new_model_scores_the_archived_posts_and_those_that_come_meanwhile(folded, other_model):
    changed = {"depression": TaskSettings(model=other_model)}
    study = folded().send(POSTS[:-3]).archive().restart(Study(text=changed)).send(POSTS[-3:])
    assert study.text_scores() == folded(text=changed).send(POSTS).text_scores()
