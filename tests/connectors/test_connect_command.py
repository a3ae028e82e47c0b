"""The real command and connector, against the stand-in for Google Health."""

import time

from lowtide.client import Enrolment, Withdrawal
from lowtide.connectors.linking import link
from lowtide.events.inputs import DAY_MS, moment
from lowtide.status.links import links_of
from tests.connectors.polling import KEY, Gate
from tests.connectors.stand_ins.google_health import GoogleHealthStandIn
from tests.up import eventually


class Stalling(GoogleHealthStandIn):
    """Holds back its answer to one request: in the middle of the third day's pages."""

    def __init__(self):
        super().__init__(page_size=2)
        self.gate = Gate()

    def answer(self, method, path, fields, bearer):
        if len(self.requests) == 7 and not self.gate.waiting:
            assert "pageToken" in fields
            self.gate()
        return super().answer(method, path, fields, bearer)


def test_a_poller_that_is_killed_in_mid_page_loses_nothing(live):
    first = (int(time.time()) * 1000 // DAY_MS - 5) * DAY_MS
    with Stalling() as google:
        study = live(google.study_toml, partitions=1)
        study.environment |= google.environment | {"LOWTIDE_TOKEN_KEY": KEY.get_secret_value()}
        for day in range(5):
            for hour in range(6):
                google.add_steps("u1", first + day * DAY_MS + hour * 3_600_000, day + 1)
        study.start("worker")
        study.send([Enrolment("ann", first, moment(first).date(), sources=["steps"])])
        study.tracker.settle()
        account = google.account("u1")
        connections = study.connections.model_copy(update={"token_key": KEY})
        link(study.store, connections, "ann", "google_health", account)

        def daily_steps():
            study.tracker.settle()
            return study.features().steps_total.xs("day", level="epoch").dropna().tolist()

        poller = study.start("connect")
        eventually(lambda: google.gate.waiting)
        poller.kill()
        assert daily_steps() == [6, 12]

        study.store.redis.hset(study.store.keys.poller, "heartbeat", 0)  # The lease ends.
        assert "The poller is down" in study.run("status").stdout
        study.start("connect")
        eventually(lambda: links_of(study.store, "ann")[0].succeeded_at)
        google.gate.open()
        assert daily_steps() == [6, 12, 18, 24, 30]
        assert all("/steps/" in path for path, _ in google.requests)

        study.environment["LOWTIDE_TOKEN_KEY"] = "w" * 32
        checked = study.run("connect", "check")
        assert checked.returncode == 1 and "google_health: Google accepts" in checked.stdout
        assert "FAILED: 1 link cannot be polled. LOWTIDE_TOKEN_KEY is not the key" in checked.stdout

        study.send([Withdrawal("ann", first)])
        assert eventually(lambda: google.revoked) == ["u1"]
        eventually(lambda: b"revocations" not in study.dump())
        assert account.token not in (study.folder / "log").read_text()
