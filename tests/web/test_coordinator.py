"""A coordinator's way on `up --data`, from an enrolment to the analysis files."""

import signal
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from playwright.sync_api import expect

from lowtide.client import Producer, Steps, StepsSample
from tests.studies import lowtide
from tests.up import eventually, running_up
from tests.web.browser import new_page, sign_in


@pytest.mark.slow
def test_a_corrected_answer_reaches_the_analysis_files_after_a_restart(apache_kafka, tmp_path):
    noon = datetime.now(UTC).replace(hour=12) - timedelta(days=1)
    (tmp_path / "study.toml").write_text("[topics]\npartitions = 1\n")
    with running_up(tmp_path, "--study", "study.toml") as up, new_page() as page:
        sign_in(page, f"{up.console}/participants", "admin", up.printed.split()[-1])
        page.get_by_text("Enrol someone").click()
        page.get_by_label("Participant’s id").fill("p7")
        page.get_by_label("First day").fill(f"{noon - timedelta(days=2):%F}")
        page.get_by_label("Group").fill("A")
        page.get_by_role("button", name="Enrol").click()
        eventually(lambda: page.goto(f"{up.console}/participant?id=p7").ok)
        expect(page.get_by_role("main")).to_contain_text("Active: from")
        with Producer(up["KAFKA"]) as producer:
            days = [StepsSample(noon - timedelta(days=n), 1000 * n) for n in (0, 1, 2, 3)]
            producer.send(Steps("p7", days))

        page.get_by_role("combobox", name="Label").select_option("PHQ-9")
        page.get_by_label("Score, for a questionnaire").fill("4")
        page.get_by_label("Answered on").fill(f"{noon:%F}")
        page.get_by_role("button", name="Add the label").click()
        page.get_by_text("Correct or remove").click()
        page.get_by_role("spinbutton", name="Corrected total").fill("14")
        page.get_by_role("button", name="Save the correction").click()
        page.get_by_role("button", name="Save the answer").click()
        expect(page.get_by_role("main")).to_contain_text("PHQ-9: 14")
        up.process.send_signal(signal.SIGTERM)
        up.process.wait(90)

    def windows():
        assert lowtide("export", "--out", "out", cwd=tmp_path).returncode == 0
        table = pd.read_csv(tmp_path / "out/windows.csv")
        return table.days.all() and table[["score", "days", "steps_total"]].to_numpy().tolist()

    with running_up(tmp_path):
        # The answer's own day is left out, and so is the day before the enrolment.
        assert eventually(windows) == [[14, 2, 1500]]
    labels = pd.read_csv(tmp_path / "out/labels.csv")
    columns = ["participant", "date", "instrument", "score"]
    assert labels[columns].to_numpy().tolist() == [["p7", f"{noon:%F}", "PHQ-9", 14]]
