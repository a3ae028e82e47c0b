import os
import pty
import subprocess
from datetime import date

from lowtide.admin.withdrawal_summary import withdrawal_summary
from lowtide.events.inputs import Enrolment, Label, Steps, StepsSample
from tests.samples import DAY, at
from tests.studies import LOWTIDE

NOON = at("2026-03-02T12:00")


def test_the_summary_names_what_is_held(folded):
    study = folded().send(
        [
            Enrolment("p", NOON, date(2026, 3, 1), group="A"),
            Steps("p", [StepsSample(NOON, 5), StepsSample(NOON + DAY, 5)]),
            Label("p", "depression", NOON, positive=True),
        ]
    )
    assert withdrawal_summary(study.store, "p") == [
        "Their enrolment from 2026-03-01, in group A",
        "2 days of features, from 2026-03-02 to 2026-03-03",
        "Their phone's and wearable's samples",
        "1 label, questionnaires included",
    ]
    assert withdrawal_summary(study.store, "q") == []


def test_a_mistyped_id_at_a_terminal_is_warned_of_and_nothing_is_sent(live):
    study = live(partitions=1)
    partition = study.store.partition(0)
    (commit := partition.begin()).add_to_roster(["p017", "zed"])
    commit.run()
    ours, theirs = pty.openpty()
    os.write(ours, b"\n")
    command = [*LOWTIDE, "withdraw", "P017"]
    done = subprocess.run(command, env=study.environment, stdin=theirs, stdout=theirs, timeout=60)
    shown = os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert "holds nothing on P017" in shown and "Did you mean p017?" in shown
    assert done.returncode == 1 and not any(study.tracker.ends().values())
