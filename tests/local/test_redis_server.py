import os
import shutil

import pytest
import redis

from lowtide.local.redis_server import LocalRedis
from lowtide.store.connection import rewrite_files


def program(folder, name, script=""):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def test_it_serves_on_loopback_never_evicts_and_leaves_only_a_log(tmp_path):
    folder = tmp_path / "a new folder"
    with LocalRedis(folder) as server, redis.from_url(server.url) as client:
        client.set("key", "value")
        assert client.config_get("bind") == {"bind": "127.0.0.1"}
        assert client.config_get("maxmemory-policy") == {"maxmemory-policy": "noeviction"}
        pid = client.info()["process_id"]
    assert [path.name for path in folder.iterdir()] == ["redis.log"]
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_with_a_password_it_reads_its_transactions_back_and_answers_nobody_else(tmp_path):
    with LocalRedis(tmp_path, durable=True, password="s3cret") as server:
        with redis.from_url(server.url) as client:
            client.pipeline().set("a", 1).set("b", 2).execute()
        server.process.kill()
        server.start()
        with redis.from_url(server.url) as client:
            assert client.mget("a", "b") == [b"1", b"2"]
        for stranger in ("", ":s3cret@", "lowtide:wrong@"):
            with pytest.raises(redis.AuthenticationError):
                redis.from_url(server.url.replace("lowtide:s3cret@", stranger)).get("a")


def test_a_deleted_value_is_in_no_file_after_a_rewrite(tmp_path):
    def holding(value):
        return {f.suffix for f in tmp_path.rglob("*") if f.is_file() and value in f.read_bytes()}

    (tmp_path / "temp-rewriteaof-bg-1.aof").write_bytes(b"taken back")
    with LocalRedis(tmp_path, durable=True) as server, redis.from_url(server.url) as client:
        client.config_set("save", "3600 1")
        client.mset({"a": "taken back", "b": "kept value"})
        client.save()
        client.config_set("rdb-key-save-delay", 100_000)
        client.bgrewriteaof()  # One that is under way still has the value.
        client.delete("a")
        assert holding(b"taken back") >= {".aof", ".rdb"}
        rewrite_files(client, lambda: None)
        assert not holding(b"taken back") and holding(b"kept value")


def test_a_redis_with_no_password_refuses_a_studys_user(tmp_path):
    with LocalRedis(tmp_path) as server, pytest.raises(redis.AuthenticationError):
        redis.from_url(server.url.replace("//", "//lowtide:s3cret@")).get("a")


def test_valkey_is_used_where_redis_is_missing(tmp_path, monkeypatch):
    installed = shutil.which("redis-server") or shutil.which("valkey-server")
    program(tmp_path, "valkey-server", f'exec "{installed}" "$@"')
    monkeypatch.setenv("PATH", str(tmp_path))
    with LocalRedis(tmp_path) as server, redis.from_url(server.url) as client:
        assert client.ping()


def test_a_missing_server_says_how_to_install_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    commands = "apt-get install redis-server.*brew install redis.*conda-forge redis-server"
    with pytest.raises(OSError, match=commands), LocalRedis(tmp_path):
        pass


def test_a_server_that_fails_is_quoted_despite_an_older_log(tmp_path, monkeypatch):
    (tmp_path / "redis.log").write_text("Ready to accept connections")
    program(tmp_path, "redis-server", "echo out of luck; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(OSError, match=r"did not start.*\nout of luck"), LocalRedis(tmp_path):
        pass
