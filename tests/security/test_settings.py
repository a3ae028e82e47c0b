import pytest

from lowtide.config import Connections
from lowtide.config.sources import SECRETS, STACK_FILE
from lowtide.events.decoding import encode
from tests.samples import PLAIN_POST, posts
from tests.security.secured import free_ports
from tests.studies import clean_environment, lowtide

SECRET = "a s3cret of some considerable length"


@pytest.mark.parametrize("name", SECRETS)
def test_a_secret_comes_from_a_file_and_stays_out_of_reprs(name, tmp_path, monkeypatch):
    (tmp_path / "file").write_text(f"{SECRET}\r\n", encoding="utf-8-sig")
    monkeypatch.setenv(f"LOWTIDE_{name.upper()}_FILE", "file")
    connections = Connections()
    assert getattr(connections, name).get_secret_value() == SECRET
    assert SECRET not in f"{connections} {connections!r} {connections.model_dump_json()}"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"HASH_KEY": SECRET, "HASH_KEY_FILE": "empty"}, "not both"),
        ({"HASH_KEY_FILE": "empty"}, "empty file"),
        ({"HASH_KEY_FILE": SECRET}, "no readable file"),
        ({"HASH_KEY": "s3cret"}, "at least 16"),
        ({"KAFKA": "me:s3cret@127.0.0.1:1"}, "variables of their own"),
        ({"KAFKA_PASSWORD": SECRET}, "LOWTIDE_KAFKA_USER"),
        ({"KAFKA_CA": "empty"}, "LOWTIDE_KAFKA_CA must name"),
        ({"KAFKA_CERT": "absent"}, "LOWTIDE_KAFKA_CERT and"),
        ({"KAFKA_KEY": "empty"}, "needs LOWTIDE_KAFKA_CERT"),
        ({"KAFKA_CA": "empty", "KAFKA_TLS": "false"}, "is off"),
        ({"REDIS_CA": "empty"}, "rediss://"),
        ({"REDIS": "redis://me:s3cret/x@127.0.0.1:1"}, "LOWTIDE_REDIS_PASSWORD"),
        ({"REDIS": "redis://me:123#s3cret@127.0.0.1:1"}, "LOWTIDE_REDIS_PASSWORD"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is_quoted(variables, message, tmp_path, monkeypatch):
    (tmp_path / "empty").write_text("\n")
    for name, value in variables.items():
        monkeypatch.setenv(f"LOWTIDE_{name}", value)
    with pytest.raises(ValueError, match=message) as refusal:
        Connections().kafka_options()
        Connections().open_store()
    assert "s3cret" not in str(refusal.value)


def test_an_encrypted_key_needs_its_password(authority):
    with pytest.raises(ValueError, match="LOWTIDE_KAFKA_KEY_PASSWORD"):
        Connections(kafka_cert=authority.cert, kafka_key=authority.key).kafka_options()


def test_a_password_travels_under_tls_unless_that_is_turned_off():
    def protocol(**settings):
        connections = Connections(kafka_user="me", kafka_password=SECRET, **settings)
        return connections.kafka_options()["security_protocol"]

    assert (protocol(), protocol(kafka_tls=False)) == ("SASL_SSL", "SASL_PLAINTEXT")


def test_credentials_go_to_a_deployment_and_not_to_the_stack_in_this_folder(monkeypatch):
    STACK_FILE.parent.mkdir()
    STACK_FILE.write_text("LOWTIDE_KAFKA=127.0.0.1:1\nLOWTIDE_REDIS=redis://127.0.0.1:2\n")
    for name in ("KAFKA_USER", "KAFKA_PASSWORD", "REDIS_PASSWORD_FILE", "HASH_KEY"):
        monkeypatch.setenv(f"LOWTIDE_{name}", SECRET)
    local = Connections()
    assert local.kafka_options() == {"bootstrap_servers": ["127.0.0.1:1"]}
    assert local.redis_password is local.hash_key is None
    monkeypatch.setenv("LOWTIDE_KAFKA", "127.0.0.1:3")
    assert Connections().kafka_options()["security_protocol"] == "SASL_SSL"


def test_replay_ignores_a_deployments_settings(tmp_path):
    (tmp_path / "posts.jsonl").write_bytes(encode(*posts("ann", [PLAIN_POST])))
    variables = {f"LOWTIDE_{name.upper()}_FILE": "absent" for name in SECRETS}
    variables |= {"LOWTIDE_KAFKA_USER": "me", "LOWTIDE_REDIS_CA": "absent"}
    variables["LOWTIDE_KAFKA"] = f"127.0.0.1:{free_ports(1)[0]}"
    done = lowtide("replay", "posts.jsonl", "--out", "out", env=clean_environment() | variables)
    assert done.returncode == 0, done.stderr
    assert "ann" in (tmp_path / "out/text_scores.csv").read_text()
