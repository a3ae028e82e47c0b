"""Writes the fixtures of the current format versions: `python -m tests.formats.write_fixtures`.

Run it once when a version is introduced. A released version's files must never be written again.
"""

from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide.admin.accounts import COMMAND_LINE, set_account
from lowtide.admin.reviews import decide
from lowtide.client import (
    Bluetooth,
    BluetoothSample,
    Call,
    CallSample,
    Label,
    Location,
    LocationSample,
    Screen,
    ScreenSample,
    Sleep,
    SleepSample,
    Steps,
    StepsSample,
    Timezone,
    Withdrawal,
)
from lowtide.config import Connections, Study
from lowtide.events.alerts import decode_alert
from lowtide.job import run_once
from lowtide.local.redis_server import LocalRedis
from lowtide.results.reader import ResultReader
from lowtide.ss3 import Model
from lowtide.ss3.contents import FORMAT_VERSION
from lowtide.ss3.policies import TaskSettings
from lowtide.store.keys import STATE_VERSION
from lowtide.store.reviews import Decision
from lowtide.store.study.audit import AuditLog
from tests.backups import back_up
from tests.samples import DAY, HOUR, MINUTE, at, posts
from tests.studies import Folded

PASSWORD = "only for this fixture"
FOLDER = Path(__file__).parent
SEALED_DAY, OPEN_DAY = at("2026-03-02T00:00+01:00"), at("2026-03-22T00:00+01:00")


def study_for(model):
    off = TaskSettings(enabled=False)
    depression = TaskSettings(model=str(model), policy="paper")
    text = {"depression": depression, "anorexia": off, "self_harm": off}
    return Study(text=text)


def one_day(midnight):
    noon = midnight + 12 * HOUR
    return [
        Screen("p", [ScreenSample(noon, "unlocked"), ScreenSample(noon + 7 * MINUTE, "off")]),
        Call("p", [CallSample(noon, "incoming", 90, "ann")]),
        Bluetooth("p", [BluetoothSample(noon + n, name) for n, name in enumerate("wwwx")]),
        Location("p", [LocationSample(midnight + n * 10 * MINUTE, 59.9, 10.7) for n in range(7)]),
        Steps("p", [StepsSample(noon, 120)]),
        Sleep("p", [SleepSample(midnight + HOUR, "deep", 1800)], log_id=midnight),
    ]


def write_model():
    path = FOLDER / f"model-v{FORMAT_VERSION}.ss3"
    if not path.exists():
        texts = [word + "!" * n for word in ("sad", "fine", "fine") for n in range(20)]
        labels = [label for label in ("low", "well", "busy") for _ in range(20)]
        Model.fit(texts, labels, negatives=["well", "busy"]).save(path)


def main():
    write_model()
    model = FOLDER / "model-v1.ss3"
    with TemporaryDirectory() as folder, LocalRedis(Path(folder)) as redis:
        study = Folded(Connections(redis=redis.url, archive=f"{folder}/archive"), study_for(model))
        study.send([Timezone("p", 0, "Europe/Oslo"), Label("p", "depression", 0, True)])
        study.send([Withdrawal("gone", 0), *posts("p", ["sad", "fine"])])
        for midnight in (SEALED_DAY, OPEN_DAY):
            study.log_time = midnight + DAY
            study.send(one_day(midnight))
        study.log_time = OPEN_DAY + 2 * DAY
        study.archive()  # The older day is now only in the archive, and the newer in Redis.
        run_once(study.store, study.study, date(2026, 3, 22))
        set_account(study.store, "ada", "reviewer", PASSWORD, COMMAND_LINE)
        decide(
            study.store,
            decode_alert(next(ResultReader(study.store).alerts())),
            Decision("escalated", "ada", "Rang.", OPEN_DAY),
            0,
        )
        AuditLog(study.store).record("ada", "viewed a participant", "p")
        back_up(study.store, FOLDER / f"state-v{STATE_VERSION}.backup")


if __name__ == "__main__":
    main()
