"""`lowtide up --data`, as a study's staff would use it on a machine that crashes."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import stat
from contextlib import ExitStack, chdir

import httpx
import msgspec
import pandas as pd
import pytest
import redis
from pandas.testing import assert_frame_equal

from lowtide.admin.accounts import COMMAND_LINE, remove_account
from lowtide.admin.backups import contents
from lowtide.admin.backups.belongings import Belongings
from lowtide.admin.reviews import decide
from lowtide.client import Producer, Screen, Steps, Subscriber, read_features
from lowtide.config import Connections, load_study
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.kafka.reader import RecordReader
from lowtide.local.apache_kafka import KafkaBroker
from lowtide.local.children import free_ports
from lowtide.local.durable import Settings, opened
from lowtide.local.redis_server import LocalRedis
from lowtide.results.reader import ResultReader
from lowtide.standalone.recovery import Recovery
from lowtide.standalone.up import settle_settings
from lowtide.store.reviews import Decision
from lowtide.store.study.accounts import AccountStore
from lowtide.store.study.archiver import ArchiverStore
from tests.backups import KEY, back_up
from tests.docs.test_manual import blocks, run
from tests.samples import LOW_POST, at, posts, random_events
from tests.security.closed import (
    answers_strangers,
    assert_closed,
    assert_kept_secret,
    listening_ports,
)
from tests.studies import Live, clean_environment, lowtide
from tests.up import eventually, read_until, running_up
from tests.web.staff import Staffer, logged, quick_account
from tests.web.tls_proxy import tls_proxy


@pytest.fixture(autouse=True)
def no_settings(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)


@pytest.fixture
def to_the_end():
    with ExitStack() as stack:
        yield stack.enter_context


def listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.rpartition(":")[2]))) == 0


def assert_stopped(command):
    for use in (Connections().kafka_options, Connections().open_store):
        with pytest.raises(ConnectionError, match=f"is stopped. Start it with `{command}`"):
            use()


def guess_until_blocked(guesser, store):
    """Use up an address's 50 failures, five to a name, claiming a new address each time."""
    names = [quick_account(store, f"u{number}").name for number in range(11)]
    for number, name in enumerate(sorted(names * 5)):
        guesser.http.headers["X-Forwarded-For"] = f"127.0.1.{number}"
        assert guesser.sign_in(name, "wrong").status_code == (401 if number < 50 else 429)


@pytest.mark.slow
def test_a_study_survives_the_death_of_every_process(apache_kafka, tmp_path, to_the_end):
    """Its staff reach it through a TLS proxy, and its second start restores a backup."""
    data, elsewhere = tmp_path / "my study", tmp_path / "elsewhere"
    elsewhere.mkdir()
    (tmp_path / "study.toml").write_text(
        'timezone = "Asia/Tokyo"\n[topics]\npartitions = 2\n'
        "[text.anorexia]\nenabled = false\n[text.self_harm]\nenabled = false\n"
    )
    # What a kill during the very first start leaves.
    with opened(data) as folder:
        folder.write(settle_settings(None, False, tmp_path / "study.toml", None)[0])
    (data / "kafka/data.draft").mkdir(parents=True)
    (data / "kafka/data.draft/meta.properties").write_text("version=")

    with running_up(tmp_path, "--study", "study.toml") as first:
        assert "An urgent alert pages nobody" in first.printed
        assert "The study has no backups" in first.printed
        password = first.printed.split()[-1]
        first.send("p1")
        (alert,) = eventually(first.alerts)
        assert first.alerts("notify") == [alert]
        store = Connections().open_store()
        hash_key = store.hash_key

        coming_from = to_the_end(tls_proxy(first.console))
        admin = coming_from("127.0.0.2")
        assert admin.sign_in("admin", password).headers["location"] == "/"
        assert [cookie.secure for cookie in admin.http.cookies.jar] == [True, True]
        back_up(store, tmp_path / "backup")
        decide(store, alert, Decision("dismissed", "admin", "Too late.", store.now_ms()), 0)
        guess_until_blocked(coming_from("127.0.0.3"), store)
        assert coming_from("127.0.0.4").sign_in("u9").status_code == 303
        assert admin.post("/accounts/remove", name="u9").status_code == 303
        log = logged(store)
        assert "admin signed in (127.0.0.2)" in log
        assert log[-1] == "admin removed the account of u9 (127.0.0.2)"
        assert len(logged(store, "gave a wrong password (127.0.0.3)")) == 50
        assert logged(store, "blocked") == [
            "u9 was blocked after too many attempts from this address (127.0.0.3)"
        ]

        with redis.from_url(first["REDIS"]) as client:
            assert client.config_get("appendfsync") == {"appendfsync": "always"}
        assert f"already running on {data}" in lowtide("up", "--data", data, cwd=elsewhere).stderr
        variables = first.variables
        first.kill()
    assert_stopped("lowtide up --data 'my study'")

    with running_up(tmp_path, "--restore", "backup") as second:
        assert second.variables == variables
        assert "with the password" not in second.printed
        connections = Connections()
        assert (connections.timezone, connections.study) == ("Asia/Tokyo", tmp_path / "study.toml")
        store = connections.open_store()
        assert store.hash_key == hash_key
        assert "Restored 1 participant." in second.printed
        # The backup has neither these entries nor u0, so they came through the crash.
        assert logged(store)[:-1] == log
        assert "with no gap in the input" in logged(store)[-1]
        statuses = [coming_from("127.0.0.4").sign_in(name).status_code for name in ("u0", "u9")]
        assert statuses == [303, 401]
        assert admin.http.get("/").status_code == 303  # A restore ends sessions.
        assert admin.sign_in("admin", password).status_code == 303
        assert "Too late." not in admin.words(f"/alerts/{alert.id}")
        decide(store, alert, Decision("escalated", "admin", "Rang them.", store.now_ms()), 0)

        children = [each for each in second.children() if each.ppid() == second.process.pid]
        assert len(children) == 8
        for child in children:
            child.kill()
        for _ in children:
            read_until(second.process, "has been started again")
        second.send("p2")
        eventually(lambda: len(second.alerts()) == 2)
        assert [new.participant for new in second.alerts("notify")] == ["p2"]
        assert lowtide("export", "--out", "out").returncode == 0
        assert "Rang them." in (tmp_path / "out/reviews.csv").read_text()
        assert alert.id in (tmp_path / "out/alerts.jsonl").read_text()
        # The session from before the processes died still holds.
        eventually(lambda: listens(second.console))
        assert "127.0.0.3" in admin.words("/audit", user="u9")

        children = second.children()
        second.process.send_signal(signal.SIGTERM)
        assert second.process.wait(90) == 128 + signal.SIGTERM
        assert not any(child.is_running() for child in children)
    assert_stopped("lowtide up --data 'my study'")
    with chdir(data):
        assert_stopped("lowtide up --data .")


def exported(folder):
    assert lowtide("export", "--raw", "--out", folder).returncode == 0
    tables = {
        "features": pd.read_csv(folder / "features.csv"),
        "scores": pd.read_csv(folder / "text_scores.csv"),
        "alerts": pd.read_json(folder / "alerts.jsonl", lines=True),
        "samples": pd.read_parquet(folder / "samples_screen.parquet"),
    }
    return {name: table.sort_values("participant", kind="stable") for name, table in tables.items()}


def published_days():
    with RecordReader(Connections(), [topics.FEATURES]) as reader:
        return {record.key.decode() for record in reader.read(follow=False)}


@pytest.mark.slow
def test_a_study_comes_back_on_an_empty_machine_without_whoever_withdrew(apache_kafka, tmp_path):
    """Then it loses Redis alone, says so, and comes back from its archive."""
    old, new, backups = tmp_path / "old", tmp_path / "new", tmp_path / "backups"
    for machine in (old, new):
        machine.mkdir()
    (old / "devices.csv").write_text("device_id,participant\nphone-1,ann\n")
    (old / "study.toml").write_text(
        'timezone = "Asia/Tokyo"\n[topics]\npartitions = 2\n[backup]\nfolder = "../backups"\n'
    )
    devices = {"LOWTIDE_DEVICES": "devices.csv"}
    with running_up(old, "--study", "study.toml", variables=devices) as first:
        assert "Keep a copy on another machine" in first.printed
        password, variables = first.printed.split()[-1], first.variables
        store = Connections().open_store()
        quick_account(store, "ray")
        with Producer() as producer:
            for event in random_events(0, ["ann", "leaver"], [Screen, Steps]):
                producer.send(event)
        for person in ("ann", "leaver"):
            first.send(person)
        assert (purged := lowtide("purge", "--now", "--yes")).returncode == 0, purged.stderr
        before = exported(tmp_path / "before")
        assert all(set(table.participant) == {"ann", "leaver"} for table in before.values())
        assert "Wrote 2 participants" in lowtide("backup").stdout
        log = logged(store)
        remove_account(store, "ray", COMMAND_LINE)
        assert lowtide("withdraw", "leaver").stderr == ""
        first.kill()
    shutil.rmtree(old)

    with running_up(new, "--restore", str(backups)) as second:
        assert "Restored 1 participant." in second.printed
        moved = {"LOWTIDE_ARCHIVE", "LOWTIDE_STUDY", "LOWTIDE_DEVICES", "KCAT_CONFIG"}
        assert {name for name in variables if variables[name] != second.variables[name]} == moved
        store = Connections().open_store()
        assert logged(store)[: len(log)] == log
        assert "with a gap from" in logged(store)[len(log)]
        assert [account.name for account in AccountStore(store).accounts()] == ["admin"]
        assert Staffer(second.console).sign_in("admin", password).status_code == 303
        for name, table in exported(tmp_path / "after").items():
            stays = before[name].query("participant == 'ann'")
            assert_frame_equal(table.reset_index(drop=True), stays.reset_index(drop=True))

        url = f"{first.console}/index.php/webservice/index/1/{variables['LOWTIDE_AWARE_KEY']}"
        rows = [{"timestamp": at("2026-04-01T03:00"), "screen_status": 3}]
        form = {"device_id": "phone-1", "data": json.dumps(rows)}
        assert httpx.post(f"{url}/screen/insert", data=form, trust_env=False).status_code == 200
        days = {*before["features"].query("participant == 'ann'").date, "2026-04-01"}
        eventually(lambda: published_days() == {f"ann/{day}" for day in days})
        eventually(lambda: ArchiverStore(store).read().purged_at)
        assert load_study(Connections().study).backup.path == backups
        assert lowtide("status").returncode == 0
        second.kill()
    files = [path for path in new.rglob("*") if path.is_file()]
    assert [path for path in files if b"leaver" in path.read_bytes()] == []

    repeated = lowtide("up", "--data", "my study", "--restore", backups, cwd=new)
    assert repeated.returncode == 2 and "Leave --restore out" in repeated.stderr

    shutil.rmtree(new / "my study/redis")
    refused = lowtide("up", "--data", "my study", cwd=new)
    command = shlex.split(re.search("`lowtide up (.*)`", refused.stderr)[1])
    assert command == ["--data", str(new / "my study"), "--restore", str(new / "my study/archive")]
    with running_up(new, *command[2:]) as third:
        assert Staffer(third.console).sign_in("admin", password).status_code == 303
        assert "with no gap" in logged(Connections().open_store(), "restored")[-1]


@pytest.mark.slow
def test_a_folder_with_no_passwords_gains_them_and_loses_nothing(apache_kafka, tmp_path):
    data = tmp_path / "my study"
    data.mkdir()
    (tmp_path / "study.toml").write_text("[topics]\npartitions = 1\n")
    before = {"version": 1, "prefix": "lowtide", "timezone": "UTC", "study_timezone": "UTC"}
    before |= {"study": str(tmp_path / "study.toml"), "token_key": "k" * 64}
    (data / "lowtide.json").write_text(json.dumps(before))
    open_ports = free_ports(2)
    with (
        KafkaBroker(data / "kafka", ports=open_ports) as kafka,
        LocalRedis(data / "redis", durable=True) as server,
    ):
        assert all(map(answers_strangers, open_ports))
        connections = Connections(kafka=kafka.address, redis=server.url, study=before["study"])
        with ExitStack() as stack:
            study = Live(connections, None, tmp_path, stack)
            study.start("worker")
            study.send(posts("p1", [LOW_POST] * 5))
            study.tracker.settle()
            quick_account(study.store, "ada")
            stored = sorted(ResultReader(study.store).alerts())
        with Subscriber(kafka.address, group="clinic", follow=False) as subscriber:
            alerts = list(subscriber)
    assert len(stored) == len(alerts) > 0

    with running_up(tmp_path) as up:
        assert up["TOKEN_KEY"] == before["token_key"]
        assert sorted(ResultReader(Connections().open_store()).alerts()) == stored
        assert Staffer(up.console).sign_in("ada").status_code == 303
        assert sorted(map(encode, up.alerts())) == sorted(map(encode, alerts))
        assert up.alerts("clinic") == []

        settings = json.loads((data / "lowtide.json").read_text())
        ports = {name: port for name, port in settings.items() if name.endswith("_port")}
        assert listening_ports(up.children()) == set(ports.values())
        assert_closed(ports["redis_port"], ports["kafka_port"], ports["controller_port"])
        names = ("kafka_password", "redis_password", "gateway_token", "aware_key", "token_key")
        assert_kept_secret([settings[name] for name in names], tmp_path, up.children(), up.printed)

        if shutil.which("kcat"):
            (example,) = (code for _, code in blocks("README.md") if "kcat -P" in code)
            assert alerts[0].id in run("sh", example, tmp_path)
            eventually(lambda: "p3" in read_features().participant.values)
        sourced = run("sh", ". .lowtide/stack.env; cd /; lowtide alerts --json", tmp_path)
        assert alerts[0].id in sourced
        assert not re.search(r"sasl|aiokafka\.conn", (data / "worker.log").read_text())


def test_a_shell_that_sourced_one_study_starts_no_other(tmp_path, monkeypatch):
    one, other = (settle_settings(None, False, None, zone)[0] for zone in ("Asia/Tokyo", "UTC"))
    monkeypatch.setenv("KCAT_CONFIG", str(tmp_path / ".lowtide/kcat.conf"))
    monkeypatch.setenv("LOWTIDE_TOKEN_KEY", one.token_key)
    monkeypatch.setenv("LOWTIDE_TIMEZONE", one.timezone)
    assert settle_settings(one, False, None, None)[0] == one
    for last in (other, None):
        with pytest.raises(ValueError, match="from a new shell"):
            settle_settings(last, False, None, None)


def test_without_kafka_it_says_how_to_get_it_and_makes_no_folder(tmp_path):
    result = lowtide("up", "--data", "d", env=clean_environment() | {"KAFKA_HOME": str(tmp_path)})
    assert result.returncode == 2
    assert "make kafka" in result.stderr and "kafka.apache.org/downloads" in result.stderr
    assert not (tmp_path / "d").exists()


def test_a_restore_needs_the_studys_folder(tmp_path):
    (tmp_path / "backup").touch()
    result = lowtide("up", "--restore", "backup")
    assert result.returncode == 2 and "--restore needs --data" in result.stderr


def test_a_data_folder_takes_no_other_studys_backup(folded, tmp_path):
    store = folded().store
    contents.back_up(store, tmp_path / "backup", KEY, Belongings(secrets={"token_key": "k" * 64}))
    with opened(tmp_path / "data") as folder, pytest.raises(ValueError, match="another study"):
        last = Settings(prefix=store.prefix, timezone="UTC", study_timezone="UTC")
        backup = contents.Backup(str(tmp_path / "backup"), KEY)
        Recovery(folder, print, rebuild=False).settings_for(backup, last, last)


def test_the_folder_is_private_and_one_with_other_files_is_left_alone(tmp_path):
    for name in ("empty", "home"):
        (tmp_path / name).mkdir()
        (tmp_path / name).chmod(0o755)
    (tmp_path / "home/thesis.tex").touch()
    with opened(tmp_path / "empty"), pytest.raises(OSError, match="holds other files"):
        opened(tmp_path / "home").__enter__()
    modes = [stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("empty", "home")]
    assert modes == [0o700, 0o755]


@pytest.mark.parametrize(("text", "message"), [("{", "cannot be used"), (None, "newer Lowtide")])
def test_settings_that_cannot_be_read_are_not_replaced(tmp_path, text, message):
    newer = {"version": 2, "prefix": "a", "timezone": "UTC", "study_timezone": "UTC"}
    (tmp_path / "lowtide.json").write_text(text or json.dumps(newer))
    with opened(tmp_path) as folder, pytest.raises(ValueError, match=message):
        folder.read()


def test_kafka_moves_from_a_taken_port_and_the_console_does_not():
    settings = Settings(prefix="a", timezone="UTC", study_timezone="UTC")
    settings.choose_ports().close()
    console, kafka = settings.console_port, settings.kafka_port
    with socket.create_server(("127.0.0.1", kafka)):
        settings.choose_ports().close()
    assert settings.console_port == console and settings.kafka_port != kafka
    with socket.create_server(("127.0.0.1", console)), pytest.raises(OSError, match="--port"):
        settings.choose_ports().close()


def test_a_study_takes_no_port_that_another_is_about_to_open():
    first = Settings(prefix="a", timezone="UTC", study_timezone="UTC")
    with first.choose_ports():
        second = msgspec.structs.replace(first, console_port=0)
        second.choose_ports().close()
    assert not {first.kafka_port, first.redis_port} & {second.kafka_port, second.redis_port}


def test_the_zone_changes_only_when_it_is_named(tmp_path, capsys):
    first, _ = settle_settings(None, False, None, "Asia/Tokyo")
    assert settle_settings(first, False, None, None)[1].timezone == "Asia/Tokyo"
    study_file = tmp_path / "study.toml"
    study_file.write_text('timezone = "Europe/Oslo"')
    with pytest.raises(ValueError, match="Asia/Tokyo, but the study file now gives Europe/Oslo"):
        settle_settings(first, False, study_file, None)
    assert settle_settings(first, False, study_file, "Europe/Oslo")[1].timezone == "Europe/Oslo"
    assert "count its earlier days again" in capsys.readouterr().err


def test_the_prefix_and_the_devices_are_remembered(tmp_path, monkeypatch):
    with monkeypatch.context() as variables:
        variables.setenv("LOWTIDE_PREFIX", "pilot")
        variables.setenv("LOWTIDE_DEVICES", "devices.csv")
        first, _ = settle_settings(None, False, None, None)
    second, _ = settle_settings(first, False, None, None)
    assert (second.prefix, second.devices) == ("pilot", str(tmp_path / "devices.csv"))
    monkeypatch.setenv("LOWTIDE_PREFIX", "other")
    with pytest.raises(ValueError, match="prefix is 'pilot'"):
        settle_settings(first, False, None, None)


def test_simulated_people_never_join_a_real_study():
    real, _ = settle_settings(None, False, None, None)
    with pytest.raises(ValueError, match="folder of its own"):
        settle_settings(real, True, None, None)
    demo, _ = settle_settings(None, True, None, None)
    assert settle_settings(demo, True, None, None)[0] == demo
