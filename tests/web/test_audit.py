import csv
import io
import json
import re
from contextlib import suppress
from datetime import date
from types import SimpleNamespace
from zipfile import ZipFile

import pytest

from lowtide.admin.audit import AuditFilter, AuditReader
from lowtide.client import Label, Withdrawal
from lowtide.config import Study
from lowtide.store.participants import AUDIT_DETAILS
from lowtide.store.study.audit import AuditEntry, AuditLog
from lowtide.web.console import participants
from lowtide.web.console.requests import UserRequest
from lowtide.web.views.study import StudyView
from tests.backups import back_up, restore
from tests.samples import LOW_POST, at, posts
from tests.web.staff import signed_in, visible

pytestmark = pytest.mark.xdist_group("audit")


def shown(console, **query):
    """The rows of the page, newest first, less the views of the log itself."""
    rows = map(visible, re.findall("<tr>(.*?)</tr>", console.admin.page("/audit", **query), re.S))
    return [row for row in rows if "the audit log" not in row][1:]


def saved(console, **query):
    text = console.admin.page("/audit.csv", **query).removeprefix("\ufeff")
    return list(csv.DictReader(io.StringIO(text)))


def join(console, *people):
    console.send([Label(person, "depression", at("2026-03-02T12:00"), True) for person in people])


def test_a_person_is_found_in_each_list_and_export_that_held_them(console, tmp_path):
    console.send(posts("listed", [LOW_POST] * 4))
    join(console, "calm")
    console.reviewer.page("/")
    console.reviewer.page("/participants")
    console.reviewer.page("/participants", search="LIST")
    console.reviewer.page("/completeness")
    console.admin.post("/export")
    for command in (
        ("export", "--person", "calm", "--out", tmp_path / "export"),
        ("report", "--out", tmp_path / "report.html"),
        ("alerts",),
    ):
        assert console.study.run(*command).returncode == 0
    join(console, "latecomer")

    def actions(person):
        rows = "\n".join(shown(console, participant=person))
        return set(re.findall(r"(?:viewed|searched|exported|wrote|printed) the \w+", rows))

    both = {"viewed the participants", "exported the study", "wrote the report"}
    alerts = {"viewed the inbox", "printed the alerts"}
    assert actions("listed") == both | alerts | {"searched the participants"}
    assert actions("calm") == both and actions("latecomer") == set()
    assert any("completeness" in row for row in shown(console, participant="calm"))
    for person, exports in (("calm", 1), ("listed", 0)):
        rows = shown(console, participant=person, user="(command line)")
        assert sum("exported" in row for row in rows) == exports


def test_a_mistyped_id_is_no_such_participant(console, tmp_path):
    console.reviewer.page("/", participant="nobdy")
    assert "no such participant" in console.admin.words("/audit", participant="nobdy")
    assert console.admin.http.get("/audit.csv?participant=nobdy").status_code == 404
    done = console.study.run("audit", "--participant", "nobdy", "--out", tmp_path / "log.csv")
    assert done.returncode == 2 and "no such participant" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_labels_value_is_logged_copied_and_erased_with_its_person(console, tmp_path):
    join(console, "=scored")
    fields = {"task": "depression", "answer": "PHQ-9", "score": 17, "date": "2026-03-05"}
    console.admin.post("/participant/label", participant="=scored", **fields)
    value = "depression: PHQ-9 17, dated 2026-03-05"
    assert value in shown(console, participant="=scored")[0]
    copy = ZipFile(io.BytesIO(console.admin.post("/export", participant="=scored").content))
    assert list(json.loads(copy.read("stored.json"))["audit_details"].values()) == [value]
    (row,) = (r for r in saved(console, participant="=scored") if r["details"] == value)
    assert (row["participant"], row["outcome"], row["address"]) == ("'=scored", "done", "127.0.0.1")

    assert console.study.run("withdraw", "=scored").returncode == 0
    console.study.tracker.settle()
    assert value.encode() not in console.study.dump()
    done = console.study.run("audit", "--participant", "=scored", "--out", tmp_path / "log.csv")
    assert done.returncode == 0, done.stderr
    rows = csv.DictReader((tmp_path / "log.csv").read_text("utf-8-sig").splitlines())
    assert [(r["action"], r["outcome"], r["details"]) for r in rows if r["outcome"]] == [
        ("withdrew a participant", "done", ""),
        ("downloaded the audit log", "done", ""),
        ("exported a participant", "done", ""),
        ("labelled a participant", "done", ""),
    ]


def test_a_decision_says_which_alert(console):
    console.send(posts("judged", [LOW_POST] * 4))
    (link,) = console.reviewer.alert_links(participant="judged", task="depression")
    console.reviewer.post(link, decision="dismissed", decisions_seen=0)
    assert "text alert on depression" in shown(console, participant="judged")[0]
    (row,) = (r for r in saved(console, participant="judged") if "dismissed" in r["action"])
    assert link == f"/alerts/{row['alert']}"


def test_a_refresh_is_no_view_but_hides_nobody(console):
    tab = signed_in(console.store, console.address, "idle", "reviewer")

    def refresh():
        assert tab.http.get("/", headers={"X-Lowtide-Refresh": "1"}).status_code == 200

    tab.page("/")
    before, sessions = shown(console, user="idle"), console.store.redis.keys("*:v1:session:*")
    ends = list(map(console.store.redis.pexpiretime, sessions))
    refresh()
    assert shown(console, user="idle") == before
    assert list(map(console.store.redis.pexpiretime, sessions)) == ends
    console.send(posts("arrived", [LOW_POST] * 4))
    refresh()
    refresh()
    (row,) = shown(console, user="idle", participant="arrived")
    assert "refreshed itself" in row and shown(console, user="idle")[1:] == before


@pytest.mark.parametrize(
    ("error", "outcome"), [(ConnectionError, "failed"), (None, "waiting"), (SystemExit, "failed")]
)
def test_what_kafka_or_the_workers_did_not_do_is_not_done(folded, monkeypatch, error, outcome):
    study = folded()
    study.send(posts("p", ["fine"]))
    log, meanwhile = AuditLog(study.store), []

    def write(records):
        meanwhile.extend(next(log.pages()))  # What a crash at this point would leave.
        if error:
            raise error

    monkeypatch.setattr("lowtide.web.console.requests._PATIENCE_S", 0)
    asked = UserRequest(
        SimpleNamespace(client=None),
        SimpleNamespace(writer=SimpleNamespace(write_or_give_up=write)),
        StudyView(study.store, study.study),
        SimpleNamespace(name="ada"),
        "token",
    )
    with suppress(ConnectionError, SystemExit):
        participants.withdraw(asked, "p", "p")
    assert [entry.outcome for entry in meanwhile] == ["unfinished"]
    log.add(meanwhile)  # As the restore of a backup from that moment would.
    assert [entry.outcome for entry in next(log.pages())] == [outcome]


def test_dates_are_the_studys_and_include_both_ends(folded):
    store = folded().store
    # Oslo moves from UTC+1 to UTC+2 on 29 March 2026.
    first, after = at("2026-03-28T23:00") * 1000, at("2026-03-29T22:00") * 1000
    AuditLog(store).add(AuditEntry(t, "u", "looked") for t in (first - 1, first, after - 1, after))
    day = date(2026, 3, 29)
    reader = AuditReader(store, Study(timezone="Europe/Oslo"), AuditFilter(start=day, end=day))
    assert [line.entry.time_us for line in reader.lines()] == [after - 1, first]


def test_the_page_and_the_download_take_dates_and_read_old_entries(console):
    join(console, "veteran")
    time_us = at("2026-02-03T12:00") * 1000
    old = f'{{"time_us":{time_us},"user":"old","action":"exported the study"}}'
    console.store.redis.zadd(f"{console.store.prefix}:v1:audit", {old: time_us})
    day = {"from": "2026-02-03", "until": "2026-02-03"}
    (row,) = shown(console, participant="veteran", **day)
    assert "old exported the study" in row and "not recorded" in row
    assert [row["time"] for row in saved(console, **day)] == ["2026-02-03T12:00:00.000000+00:00"]
    assert console.admin.http.get("/audit?from=2026-02-04&until=2026-02-03").status_code == 422
    console.store.redis.zrem(f"{console.store.prefix}:v1:audit", old)


def test_backups_keep_who_was_listed_and_a_restore_keeps_later_values(folded, tmp_path):
    study, elsewhere = folded(), folded()
    study.send([*posts("p", ["fine"]), *posts("gone", ["fine"])])
    log = AuditLog(study.store)

    def label(person, value):
        entry = log.record("ada", "labelled", person)
        AUDIT_DETAILS.add(study.store.partition(0), person, {str(entry.time_us): value})

    log.record("ada", "listed", people=["p", "gone"])
    for person in ("p", "gone"):
        label(person, f"early value of {person}")
    back_up(study.store, tmp_path / "backup")
    label("p", "late")
    study.send([Withdrawal("gone", at("2026-05-01T00:00"))])
    for each, later in ((study, ["late"]), (elsewhere, [])):
        restore(each.store, tmp_path / "backup", [Withdrawal("gone")], replace=True)
        lines = AuditReader(each.store, each.study, AuditFilter(participant="p")).lines()
        assert [line.details for line in lines] == [
            *later,
            "early value of p",
            "Held the data of 2 participants",
        ]
        assert b"value of gone" not in each.dump()


def test_a_report_without_the_hash_key_works_and_may_have_held_anyone(folded, monkeypatch):
    study = folded()
    study.send(posts("p", ["fine"]))
    with monkeypatch.context() as patch:
        patch.setattr(study.store, "_given_key", "not the key of this study")
        with AuditLog(study.store).attempt("ada", "wrote the report", people=["p"]):
            pass
    (line,) = AuditReader(study.store, study.study, AuditFilter(participant="p")).lines()
    assert (line.entry.outcome, line.details) == ("done", "Whose data it held was not recorded")
