"""The loop that the notifier, the poller and the job share, on real Redis."""

import pytest

from lowtide.config import load_study
from lowtide.connectors.poller import Poller
from lowtide.job.run import Job
from lowtide.notify.notifier import Notifier

STUDY = """
[connect.mastodon]
[notify]
console_url = "https://study.example"
recipients.ann = "env:NO_SUCH_URL"
"""


@pytest.mark.parametrize("kind", [Notifier, Poller, lambda *given: Job(*given, None)])
def test_a_failure_of_redis_is_logged_once_and_waited_out_beside_a_bad_file(live, kind, caplog):
    study = live(STUDY, partitions=1)
    service = kind(study.connections, load_study(study.connections.study))
    redis, key = study.store.redis, study.store.keys.study
    registered = redis.hgetall(key)
    redis.set(key, "every command on this key fails")
    for _ in range(3):
        service.step()
        assert "The log says why" in service.health.ready().problems[0]
    assert [each.levelname for each in caplog.records if each.name == "lowtide.service"] == [
        "ERROR"
    ]

    redis.delete(key)
    redis.hset(key, mapping=registered)
    study.connections.study.write_text("not TOML")
    service.step()
    assert service.health.ready().problems == []
    assert "Keeping the study file's earlier settings" in caplog.text
    service.stop()
