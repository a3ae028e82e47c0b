"""Writes the kinds of state that version 3 added: `python -m tests.formats.write_additions`."""

from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide.admin import accounts
from lowtide.client import DailyFeatures, Enrolment, Label, Post, Steps, StepsSample, Timezone
from lowtide.config import Connections
from lowtide.events.inputs import TakeBack
from lowtide.local.redis_server import LocalRedis
from lowtide.store.senders import sender_marker
from tests.backups import back_up
from tests.formats.write_fixtures import FOLDER, OPEN_DAY, PASSWORD, SEALED_DAY, study_for
from tests.samples import DAY, HOUR
from tests.studies import Folded

BACKUP, STUDY = FOLDER / "additions-v3.backup", study_for(FOLDER / "model-v1.ss3")
OWN, WRONG, GONE = "device:own", "device:wrong", "device:gone"
STAY = SEALED_DAY + 5 * DAY, "Asia/Tokyo", SEALED_DAY + 6 * DAY
CODE_SECRET = "A" * 32
URGENT = Post("p", "https://example.org/@ann/1", OPEN_DAY, "I am going to kill myself.")


def steps(sender, hour, count):
    samples = [StepsSample(day + hour * HOUR, count) for day in (SEALED_DAY, OPEN_DAY)]
    return Steps("p", samples, sender=sender)


def take_back(study, sender):
    study.send([TakeBack("p", study.log_time, [sender_marker(study.lease.partition, sender)])])


def main():
    with TemporaryDirectory() as folder, LocalRedis(Path(folder)) as redis:
        study = Folded(Connections(redis=redis.url, archive=f"{folder}/archive"), STUDY)
        study.log_time = OPEN_DAY + DAY
        study.send([Enrolment("p", 0, date(2026, 3, 1), None, "north")])
        study.send([Timezone("p", 0, "Europe/Oslo"), Timezone("p", *STAY), URGENT])
        study.send([steps(OWN, 10, 100), steps(WRONG, 12, 20), steps(GONE, 14, 3)])
        study.send([DailyFeatures("p", date(2026, 3, 2), {"hrv": 40})])
        for day, total in ((8, 2), (15, 3), (22, 20)):
            noon = SEALED_DAY + (day - 2) * DAY + 12 * HOUR
            label = Label("p", "depression", noon, None, "PHQ-9", total, date=date(2026, 3, day))
            study.send([label])
        take_back(study, GONE)
        study.log_time += DAY
        study.archive()
        by = accounts.COMMAND_LINE
        accounts.set_account(study.store, "ray", "reviewer", PASSWORD, by, groups=("north",))
        accounts.set_codes(study.store, "ray", CODE_SECRET, by)
        accounts.require_codes_of_everyone(study.store, True, by)
        back_up(study.store, BACKUP)


if __name__ == "__main__":
    main()
