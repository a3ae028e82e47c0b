"""A real Redis that wants TLS, a client certificate and a user."""

import pytest
from redis import RedisError
from redis.exceptions import NoPermissionError

from lowtide.config import Connections
from lowtide.store.connection import explain
from tests.security.secured import as_variables
from tests.studies import clean_environment, lowtide


def test_the_documented_acl_allows_a_backup_and_nothing_outside_the_study(redis_settings):
    store = Connections(**redis_settings).open_store()
    store.register(1)
    redis = store.redis
    (key,) = redis.scan_iter("lowtide:*")
    assert redis.restore(key, 0, redis.dump(key), replace=True)
    assert "s3cret" not in repr([redis, vars(store)])
    for command in (["HGETALL", "other:study"], ["FLUSHALL"], ["CONFIG", "GET", "dir"]):
        with pytest.raises(NoPermissionError) as refusal:
            redis.execute_command(*command)
        assert "ACL" in explain(refusal.value)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("password", "refused the user or password"),
        ("no user", "refused the user or password"),
        ("ca", "certificate is not trusted"),
        ("host", "certificate is not trusted"),
        ("client certificate", "LOWTIDE_REDIS_CERT"),
        ("no tls", "rediss://"),
    ],
)
def test_a_refusal_names_its_cause(redis_settings, stranger, mistake, message):
    url = redis_settings["redis"]
    wrong = {
        "password": {"redis_password": "wrong s3cret"},
        "no user": {"redis_user": None, "redis_password": None},
        "ca": {"redis_ca": stranger.ca},
        "host": {"redis": url.replace("127.0.0.1", "localhost")},
        "client certificate": {"redis_cert": stranger.cert, "redis_key": stranger.key},
        "no tls": dict.fromkeys(stranger.settings("redis")) | {"redis": url.replace("ss:", "s:")},
    }[mistake]
    with pytest.raises(RedisError) as refusal:
        Connections(**redis_settings | wrong).open_store().now_ms()
    assert message in explain(refusal.value)
    assert "s3cret" not in str(refusal.value)


def test_a_command_says_that_the_password_is_wrong(redis_settings, tmp_path):
    variables = as_variables(redis_settings | {"redis_password": "wrong s3cret"}, tmp_path)
    done = lowtide("export", env=clean_environment() | variables)
    assert done.returncode == 2
    assert done.stderr.startswith("lowtide: Redis refused the user or password.")
