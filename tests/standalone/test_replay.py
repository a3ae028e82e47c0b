import gzip
import json
import re
import socket
from datetime import date

import numpy as np
import pandas as pd
import psutil
import pytest

from lowtide.admin.sending import send_items
from lowtide.agents.runtime import ownership
from lowtide.client import Enrolment, Label, Steps, StepsSample
from lowtide.config.study import EnrolmentSettings, Study
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.inputs import TASKS
from lowtide.ss3 import Model
from lowtide.ss3.model import Scorer
from lowtide.standalone.replay import replay_into
from tests.samples import DAY, LOW_POST, at, posts, random_events, scrambled
from tests.studies import lowtide

# Which way the simulator's strain moves each measure.
STRAIN = {
    "steps_total:day": -1,
    "screen_unlock_minutes:day": 1,
    "sleep_asleep_minutes:day": -1,
    "location_home_minutes:day": 1,
    "location_distance_m:day": -1,
    "call_outgoing_count:day": -1,
    "bluetooth_other_device_count:day": -1,
}


def replay(folder, events, *options, extra=b""):
    folder.mkdir()
    (folder / "in.jsonl").write_bytes(b"\n".join(map(encode, events)) + extra)
    result = lowtide("replay", "in.jsonl", "--out", "out", *options, cwd=folder)
    assert result.returncode == 0, result.stderr
    return result.stdout


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    result = lowtide("demo", cwd=folder)
    assert result.returncode == 0, result.stderr
    return folder, result.stdout, lines(folder / "lowtide-demo" / "alerts.jsonl")


@pytest.mark.xdist_group("demo")
def test_the_demo_prints_each_kind_of_alert(demo):
    tmp_path, said, alerts = demo
    assert all(words in said for words in ("(text)", "(behavior)", "(change)", "simulated"))
    assert {alert["kind"] for alert in alerts if alert["participant"] == "sim-10"} == {
        "text",
        "behavior",
    }
    report = (tmp_path / "lowtide-demo" / "report.html").read_text()
    assert "Simulated study" in report
    assert [path.name for path in tmp_path.iterdir()] == ["lowtide-demo"]
    assert all(f'id="alert-{alert["id"]}"' in report for alert in alerts)
    assert report.count('<img src="data:image/png') >= sum(a["kind"] != "urgent" for a in alerts)
    assert not re.search(r'(src|href)="(?!data:|#)', report)


@pytest.mark.xdist_group("demo")
def test_the_demos_alerts_open_with_what_was_simulated_in_the_exports_numbers(demo):
    folder, said, alerts = demo
    table = pd.read_csv(folder / "lowtide-demo" / "features.csv", parse_dates=["date"])
    of_days = [alert for alert in alerts if alert["kind"] in ("behavior", "change")]
    planted = {(f"sim-{n:02}", "behavior") for n in (2, 6, 10, 14, 18, 22)}
    planted |= {("sim-07", "change"), ("sim-20", "change")}
    assert planted <= {(alert["participant"], alert["kind"]) for alert in of_days}
    for alert in of_days:
        findings, own = (
            alert["evidence"]["findings"],
            table[table.participant == alert["participant"]],
        )
        for found in findings:
            feature, epoch = found["column"].split(":")
            days = np.where(own.date.dt.day_of_week < 5, "weekdays", "weekends")
            rows = own[(own.epoch == epoch) & (days == (found["days"] or days))]
            recent = rows[rows.date.between(found["since"], found["until"])]
            assert found["value"] == pytest.approx(recent[feature].median(), rel=1e-4)
            if found["against"] == "own_past":
                usual = rows[rows.date < found["since"]][feature].median()
                assert found["usual"] == pytest.approx(usual, rel=1e-4)
            assert found["sentence"] in said
        if (alert["participant"], alert["kind"]) in planted:
            moved = [(each["column"], np.sign(each["value"] - each["usual"])) for each in findings]
            assert len(moved) >= 3 and set(moved[:3]) <= STRAIN.items(), alert["participant"]


def test_a_replay_finds_the_changes_that_its_export_has(tmp_path):
    """The last busy day is the 20th, long before the only change."""

    def walk(person, days):
        noon = at("2026-01-05T12:00")
        return Steps(person, [StepsSample(noon + d * DAY, 9000 if d < 40 else 3000) for d in days])

    replay(tmp_path / "one", [walk("a", range(20)), walk("b", range(20)), walk("c", range(55))])
    (alert,) = lines(tmp_path / "one/out/alerts.jsonl")
    offline = lowtide("behavior", "changes", "one/out/features.csv", "--json", cwd=tmp_path)
    (found,) = map(json.loads, offline.stdout.splitlines())
    assert (found["participant"], found["date"]) == ("c", alert["evidence"]["last_date"])
    assert alert["evidence"]["since"] == "2026-02-14"


def test_shuffled_and_repeated_events_give_the_same_files(tmp_path):
    hostile = Steps("=1+1\x1b[2J", [StepsSample(at("2026-03-07T12:00"), 5)])
    events = [*random_events(0), *posts("a", [LOW_POST] * 4), hostile]
    replay(tmp_path / "one", events, "--timezone", "Asia/Kathmandu")
    said = replay(
        tmp_path / "two", scrambled(events, 0), "--timezone", "Asia/Kathmandu", extra=b"\n{"
    )
    for name in ("features.csv", "text_scores.csv", "behavior_scores.csv"):
        assert (tmp_path / "one/out" / name).read_text() == (
            tmp_path / "two/out" / name
        ).read_text()
    assert "refused 1" in said
    (letter,) = lines(tmp_path / "two/out/dead_letters.jsonl")
    assert letter["origin"] == {"file": "in.jsonl", "line": len(scrambled(events, 0)) + 1}
    assert set(pd.read_csv(tmp_path / "two/out/text_scores.csv").posts) == {4}
    assert (
        "\n'=1+1\\x1b[2J,2026-03-07,afternoon," in (tmp_path / "two/out/features.csv").read_text()
    )


def test_a_replay_opens_no_port(tmp_path):
    def send(log):
        log.write(topics.POSTS, "a", encode(posts("a", [LOW_POST])[0]))
        (redis,) = {*psutil.Process().children()} - before
        sockets.extend(redis.net_connections("all"))

    before, sockets = {*psutil.Process().children()}, []
    replay_into(tmp_path / "out", Study(), send, None)
    assert {each.family for each in sockets} == {socket.AF_UNIX}
    assert set(pd.read_csv(tmp_path / "out/text_scores.csv").posts) == {1}


def test_a_label_counts_though_its_enrolment_comes_a_batch_later(tmp_path, monkeypatch):
    monkeypatch.setattr(ownership, "MOST_RECORDS", 20)
    labels = [Label("a", "depression", at("2026-03-02T12:00") + n, True) for n in range(30)]
    study = Study(enrolment=EnrolmentSettings(required=True))
    events = [*labels, Enrolment("a", 1, date(2026, 3, 1))]
    replay_into(tmp_path / "out", study, lambda log: send_items(log, "in", events), None)
    assert len(pd.read_csv(tmp_path / "out/labels.csv")) == 30


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.csv"], "absent.csv"),
        (["odd.csv"], "odd.csv"),
        (["odd.csv", "--timezone", "CEST"], "IANA"),
    ],
)
def test_what_cannot_be_read_exits_2_without_a_traceback(tmp_path, arguments, cause):
    (tmp_path / "odd.csv").write_text("a,b\n1,2\n")
    result = lowtide("replay", *arguments, "--out", "out", cwd=tmp_path)
    assert result.returncode == 2
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.slow
def test_studentlife_loses_no_sighting(reference_data, tmp_path):
    folder, zone = reference_data / "studentlife", "America/New_York"
    result = lowtide("replay", *folder.glob("*.csv*"), "--timezone", zone, "--out", tmp_path)
    assert result.returncode == 0, result.stderr

    rows = pd.read_csv(
        folder / "bluetooth.csv.gz", usecols=["device_id", "timestamp", "bt_address"]
    )
    rows = rows.drop_duplicates()
    dates = pd.to_datetime(rows.timestamp, unit="ms", utc=True).dt.tz_convert(zone).dt.date
    expected = rows.groupby([rows.device_id, dates]).bt_address.agg(["size", "nunique"])
    features = pd.read_csv(tmp_path / "features.csv")
    days = features[features.epoch == "day"].dropna(subset="bluetooth_scan_count")
    assert features.participant.nunique() == 49
    assert days.date.tolist() == [str(date) for _, date in expected.index]
    np.testing.assert_array_equal(
        days[["bluetooth_scan_count", "bluetooth_device_count"]], expected
    )
    scores = pd.read_csv(tmp_path / "behavior_scores.csv")
    assert scores.participant.nunique() == 49
    assert scores.score.notna().sum() >= 35
    assert (scores.score.isna() == scores.reason.notna()).all()


@pytest.mark.slow
def test_cssrs_vectors_equal_the_offline_ones(reference_data, tmp_path):
    path = reference_data / "cssrs" / "posts.jsonl.gz"
    assert lowtide("replay", path, "--out", tmp_path).returncode == 0
    with gzip.open(path) as file:
        written = pd.DataFrame(map(json.loads, file))
    scores = pd.read_csv(tmp_path / "text_scores.csv")
    assert len(scores) == 350 * 3
    for task in TASKS:
        vectors = Scorer([Model.starter(task)]).rows(written.text.tolist())[:, 0, :2]
        expected = pd.DataFrame(vectors).groupby(written.participant).sum()
        streamed = scores.loc[scores.task == task, ["positive", "negative"]]
        np.testing.assert_allclose(streamed, expected, rtol=1e-12)


@pytest.mark.slow
def test_studentlife_has_plausible_places_for_everyone_with_fixes(reference_data, tmp_path):
    folder, study = reference_data / "studentlife", tmp_path / "study.toml"
    campus = json.dumps(str(folder / "campus.geojson"))
    study.write_text(f'timezone = "America/New_York"\n[features]\ncampus_map = {campus}\n')
    result = lowtide("replay", folder / "locations.csv.gz", "--study", study, "--out", tmp_path)
    assert result.returncode == 0, result.stderr

    days = pd.read_csv(tmp_path / "features.csv").query("epoch == 'day'")
    wanted = ["location_distance_m", "location_home_minutes", "campus_residence_minutes"]
    students = pd.read_csv(folder / "locations.csv.gz", usecols=["device_id"]).device_id
    assert set(days.dropna(subset=wanted).participant) == set(students)
    # Students on a small campus sleep at home and walk a few kilometres.
    assert 6 * 60 < days.location_home_minutes.median() < 18 * 60
    assert 1_000 < days.location_distance_m.median() < 10_000
    assert days.location_home_minutes.max() <= 24 * 60
