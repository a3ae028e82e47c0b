"""What a participant's page, System and Models say is wrong, and when they stop saying it."""

import re
from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from lowtide.client import Label, Steps, StepsSample, Withdrawal
from lowtide.config.study import UrgentSettings
from lowtide.events import topics
from lowtide.events.decoding import Excluded
from lowtide.events.inputs import Enrolment, LabelRemoved
from lowtide.features.timeline import date_of
from lowtide.job.run import run_once
from lowtide.kafka.writer import ProducerRecord, SharedWriter
from lowtide.results import tally
from lowtide.status import completeness
from lowtide.status.refusals import Refusal
from lowtide.store.job import JOB_STATE
from lowtide.web.views.gaps import gaps
from lowtide.web.views.models import models
from lowtide.web.views.ranking import ranking
from lowtide.web.views.study import StudyView
from tests.samples import DAY, posts
from tests.studies import Folded, live_studies
from tests.up import eventually
from tests.web.phones import serving
from tests.web.staff import Staffer, quick_account

pytestmark = pytest.mark.xdist_group("warnings")

DEVICES = "devices are sending"
STUDY = '[urgent]\nenabled = false\n[behavior]\nmodels = ["no_such_module:make"]'


@pytest.fixture(scope="module")
def site(new_connections, servers, tmp_path_factory):
    with live_studies(new_connections, servers, tmp_path_factory) as make:
        study = make(STUDY, 1)
        worker, writer = Folded(study.connections, study.study), SharedWriter(study.connections)
        now = worker.log_time = study.store.now_ms()

        def send(*events):
            """Apply events, and relay their dead letters."""
            letters = worker.send(events).published(topics.DEAD_LETTERS)
            writer.write([ProducerRecord(*each[:3]) for each in letters])
            letters.clear()

        with serving(study.environment, study.folder / "serve.log") as client:
            quick_account(study.store, "ada", "administrator")
            admin = Staffer(str(client.base_url))
            admin.sign_in("ada")
            yield SimpleNamespace(
                send=send, admin=admin, worker=worker, now=now, today=date_of(now // DAY)
            )
        writer.close()


def steps(site, person, days_ago):
    return Steps(person, [StepsSample(site.now - days_ago * DAY, 9)])


def saying(site, words, path="/participant", **query):
    eventually(lambda: words in site.admin.words(path, **query), 15)
    return site.admin.words(path, **query)


def test_a_persons_page_says_that_they_are_silent_or_have_never_started(site):
    start = site.today - timedelta(9)
    site.send(*(Enrolment(who, site.now, start) for who in ("silent", "never", "fine")))
    site.send(steps(site, "silent", 5), steps(site, "fine", 0))
    page = site.admin.words("/participant", id="silent")
    assert f"Silent since {site.today - timedelta(5)} : steps" in page and DEVICES in page
    page = site.admin.words("/participant", id="never")
    assert "No data ever" in page and DEVICES in page
    assert not re.search("Silent|No data ever|refused", site.admin.words("/participant", id="fine"))


def test_a_mistyped_year_is_named_and_its_refusals_end_as_the_data_comes_back(site):
    site.send(Enrolment("typo", site.now, site.today + timedelta(355)))
    site.send(*(steps(site, "typo", days) for days in (1, 2, 20)))
    page = saying(site, "3 messages were refused", id="typo")
    assert f"from {site.today - timedelta(20)} to {site.today - timedelta(1)}" in page
    assert "year is mistyped" in page and DEVICES not in page
    saying(site, "3 refusals are unresolved", "/system")

    site.send(Enrolment("typo", site.now + 1, site.today - timedelta(10)))
    saying(site, "1 refusal is unresolved", "/system")
    assert "1 message was refused" in site.admin.words("/participant", id="typo")
    site.send(Enrolment("typo", site.now + 2, site.today - timedelta(20)))
    assert "in no result" not in saying(site, "No refusal is unresolved", "/system")
    assert "refused" not in site.admin.words("/participant", id="typo")


def test_refusals_that_were_counted_before_a_correction_are_judged_by_the_new_enrolment(site):
    start, day = site.today - timedelta(5), timedelta(1)
    site.send(Enrolment("mended", site.now, start))
    counted = [
        Refusal("", 0, 0, 0, "worker", "", "outside_enrolment", "", "mended", Excluded("steps", ds))
        for ds in ((start - day, start), (start + day, start + day))
    ]
    found = gaps(StudyView(site.worker.store, site.worker.study), "mended", counted)
    assert [(each.cause, each.days) for each in found.refused] == [
        ("dates", [start - day]),
        ("mended", []),
    ]
    assert found.is_explained


def test_a_source_without_consent_and_other_dead_letters_get_their_own_advice(site):
    site.send(Enrolment("other", site.now, site.today - timedelta(9), sources=["screen"]))
    site.send(steps(site, "other", 1), Label("other", "depression", 0, instrument="X", score=2))
    page = saying(site, "unknown instrument", id="other")
    assert "no consent to steps" in page and "mistyped" not in page


def test_models_promises_nothing_that_will_not_happen(site):
    store, study = site.worker.store, site.worker.study
    site.send(Label("m", "anxiety", 0, True), Label("m", "depression", 0, True))
    run_once(store, study)
    page = site.admin.words("/models")
    assert "cannot be loaded" in page and "Scores are still published" not in page
    assert "Text:" not in page and "starter model" not in page

    site.send(LabelRemoved("m", "anxiety", 0))
    for _ in range(2):
        page = site.admin.words("/models").partition("Behaviour: anxiety")[2]
        page = page.partition("Behaviour:")[0]
        assert "Nobody has a label for anxiety" in page and "next run" not in page
        run_once(store, study, date(2026, 3, 2))
    outcomes = JOB_STATE.of(store.partition(0), "m").outcomes
    assert {each.as_of for each in outcomes.values()} == {date(2026, 3, 2)}


def test_a_list_reads_everyone_only_when_the_study_may_have_finished(folded, monkeypatch):
    study = folded()
    now, read, zone_at = study.store.now_ms(), [], completeness.zone_at
    monkeypatch.setattr(completeness, "zone_at", lambda *given: read.append(1) or zone_at(*given))
    study.log_time, view = now, StudyView(study.store, study.study)
    study.send([Enrolment(who, now, date(2026, 1, 1), date(2026, 1, 2)) for who in "abc"])
    for _ in range(2):
        assert {row.status for row in ranking(view, "", "", 1).page.rows} == {"finished"}
    assert len(read) == 3
    assert view.has_finished()
    study.send([Enrolment("a", now + 1, date_of(now // DAY))])
    assert not view.has_finished()


def test_a_large_study_counts_its_posts_once_and_leaves_out_who_has_withdrawn(folded, monkeypatch):
    monkeypatch.setattr(tally, "LARGE", 1)
    study = folded(urgent=UrgentSettings(enabled=False))
    study.send([*posts("a", ["A fine day."]), *posts("b", ["A fine day.", "A wet day."])])
    view = StudyView(study.store, study.study)
    assert models(view).text[0].rate.posts == 3
    study.send([Withdrawal("b"), *posts("c", ["A fine day."])])
    assert models(view).text[0].rate.posts == 1
    view.tallies.no_older_than(0)
    assert models(view).text[0].rate.posts == 2
