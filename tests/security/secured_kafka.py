"""An Apache Kafka with TLS, SASL and an authorizer, and a user for each role in the docs."""

import re
from contextlib import closing, contextmanager

from kafka import KafkaAdminClient
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ResourcePattern,
    ResourceType,
    UserScramCredentialUpsertion,
)

from lowtide.events import topics
from lowtide.local.apache_kafka import KafkaBroker
from tests.security.secured import CERTIFIED, PAGE, free_ports

PASSWORD = "kafka-s3cret,=with/punctuation"
MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
ROWS = {
    "producer": "A producer",
    "subscriber": "A subscriber",
    "notifier": "The notifier",
    "serve": "`serve`",
    "workers": "Workers",
    "operator": "An operator",
    "purge": "`archive`",
    "job": "The job",
}
GROUP = "clinic"
LEAN = "lean"
"""The prefix of a study whose users, `lean-ROLE`, lack the rights that serve only checks."""
_PROTOCOLS = {
    "CLIENTS": "PLAINTEXT",  # For the broker itself, and for setting up users.
    "CONTROLLER": "PLAINTEXT",
    "TLS": "SSL",
    "BOTH": "SASL_SSL",
    "SASL": "SASL_PLAINTEXT",  # Without SCRAM-SHA-256.
}
_RIGHT = re.compile(
    r"((?:[A-Z]\w+(?:, | and )?)+) on (?:(the input topics)|(its group)|"
    r"(?:(the prefix )|the transactional id )?`(\S+)`)"
)


def documented_rights(role, prefix):
    """Yield the operation and the resource of each right in the role's row of the table."""
    page = PAGE.read_text(encoding="utf-8")
    row = re.search(rf"^\| {ROWS[role]}[^|]*\|([^|]*)\|([^|]*)\|([^|]*)\|$", page, re.MULTILINE)
    if "Describe on the cluster" in row[3]:
        yield ACLOperation.DESCRIBE, ResourcePattern(ResourceType.CLUSTER, "kafka-cluster")
    kinds = (ResourceType.TOPIC, ResourceType.GROUP, ResourceType.TRANSACTIONAL_ID)
    for kind, cell in zip(kinds, row.groups(), strict=True):
        for operations, inputs, own_group, prefixed, name in _RIGHT.findall(cell):
            names = [GROUP] if own_group else [name.replace("lowtide", prefix)]
            pattern = ACLResourcePatternType["PREFIXED" if prefixed else "LITERAL"]
            for each in [f"{prefix}.{topic}" for topic in topics.INPUTS] if inputs else names:
                for operation in re.split(", | and ", operations):
                    constant = operation.replace("Configs", "_configs").upper()
                    yield ACLOperation[constant], ResourcePattern(kind, each, pattern)


def _acls():
    def allow(user, right):
        return ACL(f"User:{user}", "*", right[0], ACLPermissionType.ALLOW, right[1])

    yield from (allow(CERTIFIED, right) for right in documented_rights("operator", "lowtide"))
    for role in ROWS:
        yield from (allow(role, right) for right in documented_rights(role, "lowtide"))
        for right in documented_rights(role, LEAN):
            is_on_cluster = right[1].resource_type == ResourceType.CLUSTER
            if role != "job" and not (right[0].name.endswith("_CONFIGS") or is_on_cluster):
                yield allow(f"{LEAN}-{role}", right)


@contextmanager
def secured_kafka(folder, authority):
    """Yield the address of each listener, by its name."""
    ports = dict(zip(_PROTOCOLS, free_ports(len(_PROTOCOLS)), strict=True))
    addresses = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
    modules = "org.apache.kafka.common.security"
    plain = f'{modules}.plain.PlainLoginModule required user_operator="{PASSWORD}";'
    scram = f"{modules}.scram.ScramLoginModule required;"
    settings = {
        "listeners": ",".join(f"{name}://{address}" for name, address in addresses.items()),
        "listener.security.protocol.map": ",".join(map(":".join, _PROTOCOLS.items())),
        "num.network.threads": 1,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": authority.server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority.ca,
        "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]+).*$/$1/,DEFAULT",
        "listener.name.tls.ssl.client.auth": "required",
        "listener.name.both.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": ",".join(MECHANISMS),
        "listener.name.sasl.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
    }
    for listener in ("both", "sasl"):
        for mechanism in MECHANISMS:
            name = f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"
            settings[name] = plain if mechanism == "PLAIN" else scram
    with (
        KafkaBroker(folder, settings, ports=(ports["CLIENTS"], ports["CONTROLLER"])),
        closing(KafkaAdminClient(bootstrap_servers=addresses["CLIENTS"])) as admin,
    ):
        users = ["nobody", *ROWS, *(f"{LEAN}-{role}" for role in ROWS)]
        for mechanism in MECHANISMS[1:]:
            admin.alter_user_scram_credentials(
                [UserScramCredentialUpsertion(user, mechanism, PASSWORD) for user in users]
            )
        assert not admin.create_acls(list(_acls()))["failed"]
        # A broker applies metadata in order, so once it has this topic it has all of the above.
        admin.create_topics({"ready": {"num_partitions": 1, "replication_factor": 1}})
        admin.wait_for_topics(["ready"])
        yield addresses
