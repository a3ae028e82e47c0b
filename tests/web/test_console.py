import io
import json
from zipfile import ZipFile

import pandas as pd
import pytest

from lowtide.client import Label, Steps, StepsSample
from lowtide.events import topics
from lowtide.events.inputs import moment
from lowtide.results.reader import partition_for
from lowtide.store.participants import LABELS
from lowtide.store.study.audit import AuditLog
from tests.samples import LOW_POST, PLAIN_POST, at, posts
from tests.web.phones import serving
from tests.web.staff import Staffer, visible

pytestmark = pytest.mark.xdist_group("console")


def alert_of(console, person):
    console.send(posts(person, [LOW_POST] * 4))
    (link,) = console.reviewer.alert_links(participant=person, task="depression")
    return link


def decide(staffer, link, decision, note="", seen=0):
    return staffer.post(link, decision=decision, note=note, decisions_seen=seen)


def test_decisions_go_to_their_topic_and_survive_a_restart(console, tmp_path):
    link = alert_of(console, "decided")
    assert decide(console.reviewer, link, "escalated", "Rang\r\ntwice.").status_code == 303
    assert decide(console.admin, link, "dismissed", seen=1).status_code == 303
    console.study.tracker.settle()
    reviews = [json.loads(record.value) for record in console.study.records(topics.REVIEWS)]
    assert [
        (each["number"], each["decision"], each["reviewer"], each["note"])
        for each in reviews
        if link.endswith(each["alert_id"])
    ] == [(1, "escalated", "ray", "Rang\ntwice."), (2, "dismissed", "ada", "")]

    with serving(console.study.environment, tmp_path / "log") as restarted:
        staffer = Staffer(restarted.base_url)
        staffer.sign_in("ray")
        assert "Rang twice. Dismissed by ada" in staffer.words(link)
        found = {
            s: link in staffer.alert_links(status=s) for s in ("open", "escalated", "dismissed")
        }
        assert found == {"open": False, "escalated": False, "dismissed": True}


def test_a_refused_decision_keeps_its_note(console):
    link = alert_of(console, "contested")
    decide(console.admin, link, "escalated")
    late = decide(console.reviewer, link, "dismissed", "Seems fine.")
    assert late.status_code == 409 and ">Seems fine.</textarea>" in late.text
    long = decide(console.reviewer, link, "dismissed", "x" * 4001, seen=1)
    assert long.status_code == 422 and "x" * 4001 in long.text
    assert link in console.reviewer.alert_links(status="escalated")


def test_a_withdrawal_erases_alerts_and_notes_and_leaves_a_hash_in_the_log(console):
    link = alert_of(console, "leaver")
    alerts = len(console.reviewer.alert_links(participant="leaver"))
    decide(console.reviewer, link, "acknowledged", "a telling note")
    assert "leaver" in console.admin.people("/audit")
    page = console.admin.http.get("/participant", params={"id": "leaver"})
    assert f"<li>4 posts</li><li>{alerts} alert" in page.text
    withdraw = {"participant": "leaver", "confirmation": "Leaver"}
    assert console.admin.post("/participant/withdraw", **withdraw).status_code == 422
    done = console.admin.post("/participant/withdraw", **withdraw | {"confirmation": "leaver"})
    assert done.headers["location"] == "/participants?withdrawal=applied"
    console.study.tracker.settle()

    held = console.study.dump()
    assert not any(each.encode() in held for each in ("leaver", "a telling note", link[-32:]))
    assert console.admin.http.get(link).status_code == 404
    assert decide(console.reviewer, link, "dismissed", seen=1).status_code == 404
    log = console.admin.words("/audit")
    mark = AuditLog(console.store).mark("leaver")[:12]
    assert f"ray acknowledged an alert Not in the study: {mark}" in log and "leaver" not in log


def test_labels_are_checked_and_then_applied(console):
    console.send([Steps("asked", [StepsSample(at("2026-03-02T12:00"), 7)])])

    def label(**fields):
        return console.admin.post(
            "/participant/label", participant="asked", task="depression", **fields
        )

    for wrong in [
        ("PHQ-9", ""),
        ("PHQ-9", "nan"),
        ("PHQ-9", -1),
        ("PHQ-9", 28),
        ("PHQ-9", 9.5),
        ("GAD-7", 3),
        ("mine", 3),
        ("positive", 3),
    ]:
        assert label(answer=wrong[0], score=wrong[1]).status_code == 422, wrong
    assert label(answer="PHQ-9", score=10).headers["location"].endswith("label=applied")
    label(answer="negative", score="")
    page = console.reviewer.words("/participant", id="asked")
    assert page.index("Depression: Negative") < page.index("Depression: Positive (PHQ-9: 10)")


def test_an_answer_is_dated_corrected_and_removed(console):
    now = moment(console.store.now_ms())
    today, later_today = now.date(), now.replace(hour=23, minute=59)
    mistyped = Label("mended", "depression", later_today, None, "phq9", 2)
    console.send([mistyped])

    def post(path="", **fields):
        fields |= {"participant": "mended", "task": "depression"}
        return console.admin.post(f"/participant/label{path}", **fields).status_code

    def answers():
        stored = LABELS.of(partition_for(console.store, "mended"), "mended")
        return stored.answers["depression"]

    assert post(answer="PHQ-9", score=12) == 303
    assert post(answer="PHQ-2", items="1 3", date="2026-02-03") == 303
    assert post(answer="PHQ-2", score=1, date="2062-02-03") == 422
    console.send([mistyped])  # The file is read again.
    assert [each.score for each in answers()] == [4, 12]
    first = answers()[0].digest("depression")
    assert post(answer="PHQ-2", score=2, date="2026-02-01", corrects=first) == 303
    assert post("/remove", label=first) == 409
    page = console.reviewer.words("/participant", id="mended")
    assert f"(PHQ-9: 12) {today}" in page
    assert "(PHQ-2: 2) 2026-02-01" in page
    assert "Label: self-harm" in console.reviewer.words("/participants", order="self_harm")
    assert post("/remove", label=answers()[-1].digest("depression")) == 303
    assert [each.score for each in answers()] == [2]


def test_an_export_holds_one_person_and_no_formula(console):
    decide(console.reviewer, alert_of(console, "copied"), "dismissed", "=1+1")
    console.send([Label("not-copied", "depression", 0, True)])
    files = ZipFile(io.BytesIO(console.admin.post("/export", participant="copied").content))
    assert pd.read_csv(files.open("reviews.csv")).note.tolist() == ["'=1+1"]
    assert len(files.read("messages.jsonl").splitlines()) == 4
    assert not any(b"not-copied" in files.read(name) for name in files.namelist())
    everyone = ZipFile(io.BytesIO(console.admin.post("/export").content))
    assert b"copied" in everyone.read("text_scores.csv")
    assert "ada exported a participant copied" in console.admin.words("/audit")


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("/?page=0", 422, "page"),
        ("/?status=closed", 422, "status"),
        ("/completeness?sensor=nose", 422, "screen"),
        ("/completeness?until=0001-01-01", 422, "until"),
        ("/participant?id=absent", 404, "no such participant"),
        ("/alerts/absent", 404, "no such alert"),
        ("/?page=99999999999999999999999", 200, "Alerts"),
        ("/completeness?until=", 200, "Completeness"),
    ],
)
def test_a_bad_address_gets_a_page_that_says_why(console, url, status, cause):
    response = console.reviewer.http.get(url)
    assert response.status_code == status and cause in visible(response.text)


def test_a_note_outlives_its_session(console):
    link, stranger = alert_of(console, "slow"), Staffer(console.address)
    form = {"decision": "escalated", "note": "<a long note>", "csrf": stranger.csrf()}
    response = stranger.http.post(link, data=form, headers={"Sec-Fetch-Site": "same-origin"})
    assert response.status_code == 401 and "&lt;a long note&gt;</textarea>" in response.text


def test_a_mistyped_id_does_not_read_as_no_alerts(console):
    assert alert_of(console, "pasted") in console.reviewer.alert_links(participant=" pasted ")
    assert "no participant with that id" in console.reviewer.words("/", participant="Pasted")


def test_posts_that_no_model_can_read_do_not_look_like_no_risk(console):
    console.send(posts("abroad", ["Мне очень плохо"] * 5))
    assert "is not being read" in console.reviewer.words("/participant", id="abroad")
    assert "abroad 0 Not being read" in console.reviewer.words("/participants")


def test_a_bilingual_writers_page_gives_the_share_that_no_model_reads(console):
    spanish = "Hoy fuimos al mercado a comprar fruta para la semana"
    console.send(posts("bilingual", [*[spanish] * 7, *[PLAIN_POST] * 13]))
    page = console.reviewer.words("/participant", id="bilingual")
    assert "(35% not read)" in page and "says nothing about those posts" in page
    assert "bilingual 0 0.0 (35% not read)" in console.reviewer.words("/participants")


def test_an_enrolment_is_checked_saved_and_changed(console):
    def enrol(**changes):
        form = {"participant": " joiner ", "start": "2026-03-02", "end": "", "sources": ["steps"]}
        return console.admin.post("/participant/enrol", **form | changes)

    for wrong in (
        {"end": "2026-03-01"},
        {"start": "2 March"},
        {"sources": ["nose"]},
        {"participant": " "},
    ):
        assert enrol(**wrong).status_code == 422, wrong
    saved = enrol(is_new="true", group="<b>", end="2099-01-01")
    assert saved.headers["location"].endswith("enrolment=applied")
    assert "joiner Active, <b>" in console.reviewer.words("/participants")
    assert enrol(is_new="true").status_code == 409
    enrol(end="2026-03-09")
    page = console.reviewer.words("/participant", id="joiner")
    assert "Finished : from 2026-03-02 to 2026-03-09. Consent: steps." in page
