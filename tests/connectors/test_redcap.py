import tomllib
from collections import defaultdict
from datetime import date, datetime

import msgspec
import pytest

from lowtide.config import Connections
from lowtide.config.study import Study
from lowtide.connectors.connector import NeedsAttention, RateLimited, ServiceDown
from lowtide.connectors.redcap import api, polling
from lowtide.connectors.redcap.polling import Redcap
from lowtide.events.decoding import decode, encode
from lowtide.events.inputs import DAY_MS, Enrolment, Label, LabelRemoved
from lowtide.results.labels import apply_label
from lowtide.store.participants import Labels

from .stand_ins.redcap import PHQ9, ROSTER_TOML, TOKEN, RedcapStandIn, listed


def ms(text):
    return int(datetime.fromisoformat(text).timestamp() * 1000)


NOW = ms("2026-06-15T09:00Z")
NOON = ms("2026-06-01T12:00Z")
ONES, TWOS = [1] * 8 + [0], [2] * 8 + [0]


class Fingerprints(dict):
    def scan(self, cursor, count):
        items = list(self.items())
        return (cursor + 2) * (cursor + 2 < len(items)), dict(items[cursor : cursor + 2])


class Poller:
    """Keeps what the poller would, and applies labels by the agent's own rules."""

    def __init__(self, project, toml=None):
        self.study = msgspec.convert(tomllib.loads(toml or project.study_toml), Study)
        self.connector = Redcap(self.study, Connections(redcap_token=TOKEN))
        self.sent, self.labels = defaultdict(Fingerprints), defaultdict(Labels)
        self.cursor, self.refused = None, []

    def poll(self, pages=None, now=NOW):
        events, self.refused, self.legible = [], [], []
        for count, page in enumerate(
            self.connector.poll(self.cursor, now, self.sent.__getitem__), 1
        ):
            self.cursor = page.cursor
            self.refused += [each.reason for each in page.refused]
            self.legible += [label for each in page.refused for label in each.legible]
            for event in page.events:
                assert decode(encode(event), now) == (event, [])
                events.append(event)
                self.apply(event)
            for person, items in page.sent.items():
                merged = self.sent[person] | items
                self.sent[person] = Fingerprints({k: v for k, v in merged.items() if v is not None})
            if count == pages:
                break
        return events

    def apply(self, event):
        if not (isinstance(event, Label) and self.study.labels.fault(event, NOW)):
            apply_label(self.labels[event.participant], event, self.study.labels)

    def scores(self, person):
        return [each.score for each in self.labels[person].answers.get("depression", [])]


@pytest.fixture
def project():
    with RedcapStandIn() as stand_in:
        yield stand_in


def with_setting(project, line):
    return project.study_toml.replace("[connect.redcap]\n", f"[connect.redcap]\n{line}\n")


def test_answers_are_sent_once_and_only_named_fields_are_asked_for(project):
    project.answer("007", ONES, "2026-06-01", full_name="A Name")
    project.answer("untouched", [None] * 9)
    poller = Poller(project)
    day = date(2026, 6, 1)
    assert poller.poll() == [Label("007", "depression", NOON, None, "PHQ-9", None, ONES, date=day)]
    assert poller.poll() == []
    asked = [listed(form, "fields") for form in project.requests if form["content"] == "record"]
    assert all(asked)
    assert {name for each in asked for name in each} == {
        *("record_id", "phq9_date", "phq9_total", "phq9_complete", *PHQ9)
    }


def test_the_forms_are_those_that_pycap_sends(project):
    client = api.Api(project.url, TOKEN)
    client.dictionary()
    client.records(["record_id", "phq9_1"], ["a"], timestamps=True)
    client.deleted_records()
    records = {"records[0]": "a", "fields[0]": "record_id", "fields[1]": "phq9_1"}
    records |= {"type": "flat", "rawOrLabel": "raw", "rawOrLabelHeaders": "raw"}
    records |= {"eventName": "unique", "exportSurveyFields": "True"}
    forms = {"metadata": {}, "record": records, "log": {"logtype": "record_delete"}}
    assert project.requests == [
        {"token": TOKEN, "content": content, "format": "json", **form}
        for content, form in forms.items()
    ]


def test_events_and_repeats_belong_to_the_id_on_the_first_form(project):
    project.save("1", "baseline_arm_1", study_id="p1")
    project.answer("1", ONES, "2026-05-01", "baseline_arm_1")
    project.answer("1", TWOS, "2026-05-08", "weekly_arm_1", 1)
    project.answer("1", [0] * 9, "2026-05-15", "weekly_arm_1", 2)
    project.answer("2", ONES, "2026-05-01", "baseline_arm_1")
    poller = Poller(project, with_setting(project, 'participant = "study_id"'))
    poller.poll()
    assert poller.scores("p1") == [8, 16, 0]
    assert poller.refused == [
        "REDCap's record '2' has no one readable id in `study_id`, so it was not read."
    ]
    project.delete_form("1", "weekly_arm_1", 1)
    poller.poll()
    assert (poller.scores("p1"), poller.refused) == ([8, 0], [])


def test_a_timestamp_is_in_the_servers_zone_and_a_date_in_the_studys(project):
    project.answer("a", ONES, phq9_timestamp="2026-06-01 00:00:00")
    project.answer("b", ONES, "2026-06-01", phq9_timestamp="2026-06-03 10:00:00")
    toml = 'timezone = "Europe/Oslo"' + with_setting(project, 'timezone = "America/Chicago"')
    times = [event.time for event in Poller(project, toml).poll()]
    assert times == [ms("2026-06-01T05:00Z"), ms("2026-06-01T10:00Z")]


def test_the_stored_answer_follows_every_change_and_every_change_back(project):
    poller = Poller(project)
    for items, day, scores in [
        (ONES, "2026-06-01", [8]),
        (TWOS, "2026-06-01", [16]),
        (ONES, "2026-06-01", [8]),
        (ONES, "2026-05-01", [8]),
        (ONES, "2026-06-01", [8]),
        ([None, *ONES[1:]], "2026-06-01", []),
        (ONES, "2026-06-01", [8]),
        ([None] * 9, "2026-06-01", []),
        (ONES, "2026-06-01", [8]),
    ]:
        project.answer("a", items, day)
        poller.poll()
        assert poller.scores("a") == scores
    assert 0 <= poller.labels["a"].answers["depression"][0].time - NOON < 10


def test_an_unfinished_survey_is_sent_undated_with_its_ninth_item_and_no_total(project):
    partial = [None] * 8 + [2]
    project.answer("a", partial, phq9_timestamp="[not completed]", phq9_complete="0")
    poller = Poller(project)
    assert poller.poll() == [Label("a", "depression", 0, None, "PHQ-9", None, partial)]
    assert (poller.scores("a"), poller.refused) == ([], [])
    project.answer("a", [1] * 8 + [2], phq9_timestamp="2026-06-01 12:00:00")
    assert [event.time for event in poller.poll()] == [NOON]


@pytest.mark.parametrize("day", ["soon", "0226-06-01", "01/02/2026"])
def test_a_bad_date_or_item_hides_no_ninth_item_and_is_reported_once(project, day):
    project.answer("a", [1] * 9, day)
    project.save("a", phq9_2="UNK")
    poller = Poller(project)
    assert (poller.poll(), len(poller.refused)) == ([], 2)
    assert [label.items for label in poller.legible] == [[1, None, *[1] * 7]]
    assert (poller.poll(), poller.refused) == ([], [])
    project.save("a", phq9_9="3")
    poller.poll()
    assert [label.items[8] for label in poller.legible] == [3]


def test_a_record_is_deleted_only_if_the_log_says_so(project):
    for record in "abc":
        project.answer(record, ONES, "2026-06-01")
    poller = Poller(project)
    poller.poll()
    del project.rows["b", "", ""]
    project.delete_record("a")
    project.may_read_log = False
    assert poller.poll() == []
    assert "Logging right" in poller.connector.check()
    project.may_read_log = True
    assert poller.poll() == [LabelRemoved("a", "depression", NOON, "PHQ-9")]
    project.answer("a", ONES, "2026-06-01")
    poller.poll()
    assert poller.poll() == []
    assert [poller.scores(each) for each in "abc"] == [[8]] * 3


@pytest.mark.parametrize("after", [0, 1, 2])
@pytest.mark.parametrize(
    ("status", "body", "headers", "error"),
    [
        (200, "<html>Down for maintenance</html>", {}, ServiceDown),
        (200, "", {}, ServiceDown),
        (200, '{"error": "REDCap is offline"}', {}, ServiceDown),
        (200, '[{"record_id": "a"', {"Content-Length": 99}, ServiceDown),
        (503, "[]", {}, ServiceDown),
        (429, "", {"Retry-After": "30"}, RateLimited),
        (403, '{"error": "no"}', {}, NeedsAttention),
        (302, "", {"Location": "/login"}, NeedsAttention),
    ],
)
def test_a_bad_reply_is_an_error_and_removes_nothing(project, after, status, body, headers, error):
    project.answer("a", ONES, "2026-06-01")
    poller = Poller(project)
    poller.poll()
    project.fail(status, body, headers, after)
    with pytest.raises(error) as raised:
        poller.poll()
    assert getattr(raised.value, "seconds", 30) == 30
    assert (poller.poll(), poller.scores("a")) == ([], [8])


def test_an_empty_list_or_a_withheld_field_removes_nothing(project):
    project.answer("a", ONES, "2026-06-01")
    poller = Poller(project)
    poller.poll()
    project.fail(200, "[]", after=1)
    assert poller.poll() == []
    project.fail(200, "[]", after=2)
    with pytest.raises(ServiceDown, match="left out"):
        poller.poll()
    project.hidden_fields = {"phq9_date"}
    with pytest.raises(NeedsAttention, match="did not send `phq9_date`"):
        poller.poll()
    assert poller.scores("a") == [8]


def test_a_huge_reply_and_a_revoked_token_need_attention(project, monkeypatch):
    connector = Poller(project).connector
    monkeypatch.setattr(api, "MAX_REPLY_BYTES", 100)
    with pytest.raises(NeedsAttention, match="over 100 bytes"):
        connector.check()
    project.token = "F" * 32
    with pytest.raises(NeedsAttention, match="refused the token"):
        connector.check()


def test_stopping_after_every_page_loses_and_repeats_nothing(project, monkeypatch):
    monkeypatch.setattr(polling, "PEOPLE_PER_PAGE", 2)
    for record in "abcde":
        project.answer(record, ONES, "2026-06-01")
    poller = Poller(project)
    turns = ["".join(event.participant for event in poller.poll(pages=1)) for _ in range(4)]
    assert turns == ["ab", "cd", "e", ""]
    project.answer("a", TWOS, "2026-06-01")
    project.fail(500, after=5)  # The log, which is read last.
    with pytest.raises(ServiceDown):
        poller.poll()
    project.answer("a", [0] * 9, "2026-06-01")
    poller.poll()
    assert poller.scores("a") == [0]


def test_people_of_whom_nothing_may_be_kept_hold_nobody_up(project, monkeypatch):
    monkeypatch.setattr(polling, "PEOPLE_PER_PAGE", 1)
    for record in "abc":
        project.answer(record, ONES, "2026-06-01")
    poller, seen = Poller(project), []
    for _ in range(3):
        seen += [event.participant for event in poller.poll(pages=1)]
        poller.sent.clear()  # As for those who have withdrawn.
    assert seen == ["a", "b", "c"]


def test_choices_coded_from_one_are_refused_until_the_map_says_so(project):
    project.first_code = 1
    project.answer("a", [1] * 9, "2026-06-01")
    with pytest.raises(NeedsAttention, match="first_code = 1"):
        Poller(project).poll()
    assert Poller(project, project.study_toml + "first_code = 1").poll()[0].items == [0] * 9


@pytest.mark.parametrize(
    ("old", "new", "error", "words"),
    [
        ('"phq9_date"', '"phq_day"', NeedsAttention, "no field `phq_day`"),
        ('"phq9_1", ', "", ValueError, "9 scored items"),
        ('"PHQ-9"', '"PHQ-99"', ValueError, "which the study lacks"),
        ("/api/", "/", ValueError, "end with /api/"),
        ("http://", "ftp://", ValueError, "begin with https"),
    ],
)
def test_settings_that_cannot_work_are_named(project, old, new, error, words):
    with pytest.raises(error, match=words):
        Poller(project, project.study_toml.replace(old, new)).connector.check()


@pytest.fixture
def enrolled(project):
    project.save("a", start_date="2026-03-02", arm="2", posts_ok="1")
    poller = Poller(project, project.study_toml + ROSTER_TOML)
    (first,) = poller.poll()
    assert first == Enrolment("a", first.time, date(2026, 3, 2), None, "treatment")
    assert first.time < ms("2020-01-01T00:00Z"), "it must not outrank one made in the console"
    return poller


def test_an_enrolment_is_sent_again_only_when_it_changes(project, enrolled):
    project.save("a", full_name="Another Name")
    assert enrolled.poll() == []
    project.save("a", start_date="2026-03-01", end_date="2026-07-01", posts_ok="0")
    (event,) = enrolled.poll()
    assert (event.time, event.start, event.end) == (NOW, date(2026, 3, 1), date(2026, 7, 1))
    assert "posts" not in event.sources
    assert "steps" in event.sources


@pytest.mark.parametrize(
    ("fields", "reports"),
    [
        ({"start_date": ""}, 0),
        ({"start_date": "", "end_date": "2026-07-01"}, 1),
        ({"start_date": "2062-03-02"}, 1),
        ({"start_date": "2026-05-02"}, 1),
        ({"start_date": "2026-02-30"}, 1),
        ({"start_date": "01/02/2026"}, 1),
        ({"end_date": "2025-07-01"}, 1),
        ({"end_date": "July"}, 1),
        ({"posts_ok": ""}, 1),
    ],
    ids=str,
)
def test_a_blank_or_mistyped_roster_field_sends_no_enrolment(project, enrolled, fields, reports):
    project.save("a", **fields)
    assert (enrolled.poll(), len(enrolled.refused)) == ([], reports)
    assert (enrolled.poll(), enrolled.refused) == ([], [])


def test_an_end_in_the_past_stops_collection_today_and_erases_nothing(project, enrolled):
    project.save("a", end_date="2026-04-01")
    assert [event.end for event in enrolled.poll()] == [date(2026, 6, 15)]
    assert "enter them in the console" in enrolled.refused[0]
    assert enrolled.poll(now=NOW + DAY_MS) == []


@pytest.mark.parametrize(("status", "body"), [(400, "Droits insuffisants"), (403, "")])
def test_a_refused_log_fails_no_poll(project, status, body):
    project.answer("a", ONES, "2026-06-01")
    poller = Poller(project)
    project.fail(status, body, after=3)
    poller.poll()
    assert (project.requests[3]["content"], poller.scores("a")) == ("log", [8])


def test_a_missing_right_is_named(project):
    project.fail(400, "<hash><error>Insufficient user privileges</error></hash>")
    with pytest.raises(NeedsAttention, match="lacks a right"):
        Poller(project).poll()
