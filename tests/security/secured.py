"""Certificates, and Redis servers that want them and a user with the documented ACL."""

import os
import re
import shutil
import socket
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from lowtide.local.children import Child

REDIS_PASSWORD, KEY_PASSWORD = "redis-s3cret/with#punctuation", "key-s3cret"
CERTIFIED = "certified"
"""The common name in a client's certificate."""
PAGE = Path(__file__).parents[2] / "docs/security.md"


class Authority:
    """A CA, a certificate for 127.0.0.1 and one for a client, whose key is encrypted."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.ca, self.server, self.cert, self.key = (
            folder / f"{name}.pem" for name in ("ca", "server", "cert", "key")
        )
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca)
        server = authority.issue_cert("127.0.0.1")
        self.server.write_bytes(
            pkcs8(server, serialization.NoEncryption()) + server.cert_chain_pems[0].bytes()
        )
        client = authority.issue_cert("client.test", common_name=CERTIFIED)
        client.cert_chain_pems[0].write_to_path(self.cert)
        locked = serialization.BestAvailableEncryption(KEY_PASSWORD.encode())
        self.key.write_bytes(pkcs8(client, locked))

    def settings(self, server):
        given = {"ca": self.ca, "cert": self.cert, "key": self.key, "key_password": KEY_PASSWORD}
        return {f"{server}_{name}": value for name, value in given.items()}


def pkcs8(certificate, encryption):
    """The key in the only form that Kafka reads from a PEM file."""
    key = serialization.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
    )


def documented_acl():
    page = PAGE.read_text(encoding="utf-8")
    return re.search(r"^user lowtide .*", page, re.MULTILINE)[0].replace("PASSWORD", REDIS_PASSWORD)


def documented_purge_rights():
    return re.search(r"^\+bgrewriteaof .*", PAGE.read_text(encoding="utf-8"), re.MULTILINE)[0]


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [probe.getsockname()[1] for probe in probes]


@contextmanager
def secured_redis(folder, authority, port, *lines):
    """Yield the settings that reach it. The user `admin`, password `admin`, may do anything."""
    folder.mkdir(exist_ok=True)
    config, log = folder / "redis.conf", folder / "redis.log"
    settings = [
        *("bind 127.0.0.1", "port 0", f"tls-port {port}", f"dir {folder}", 'save ""'),
        *(f"tls-{name}-file {authority.server}" for name in ("cert", "key")),
        f"tls-ca-cert-file {authority.ca}",
        *("user default off", "user admin on >admin ~* +@all", documented_acl(), *lines),
        f"{documented_acl().replace('user lowtide', 'user purge')} {documented_purge_rights()}",
    ]
    config.write_text("\n".join(settings))
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    with Child([program, str(config)], {**os.environ, "LC_ALL": "C"}, log) as child:
        while "Ready to accept" not in log.read_text():
            assert child.alive, log.read_text()
            time.sleep(0.01)
        yield authority.settings("redis") | {
            "redis": f"rediss://127.0.0.1:{port}",
            "redis_user": "lowtide",
            "redis_password": REDIS_PASSWORD,
        }


def as_variables(settings, folder):
    """The settings as an environment, with each secret in a file."""
    variables = {}
    for name, value in settings.items():
        if name.endswith(("password", "hash_key", "token")):
            (folder / name).write_text(f"{value}\n")
            name, value = f"{name}_file", folder / name
        variables[f"LOWTIDE_{name.upper()}"] = str(value)
    return variables
