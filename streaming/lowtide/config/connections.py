"""Settings that belong to a deployment, read from `LOWTIDE_*` variables."""

from __future__ import annotations

import logging
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from lowtide.events.topics import TopicNames
from lowtide.invalid import pattern

from .sources import DEPLOYMENT, merge, read_stack

if TYPE_CHECKING:
    from lowtide.store import Store

# At DEBUG level these print their settings or their requests, with the password.
_INDISCREET_LOGGERS = (
    "kafka.admin.client",
    "kafka.net.connection",
    "kafka.protocol.parser",
    "aiokafka.conn",
)
# These warn of PLAIN without TLS at every connection, but TLS is off only where that was asked for.
_NAGGING_LOGGERS = ("kafka.net.sasl.plain", "aiokafka.conn")
_PREFIX = pattern(
    r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$",
    "up to 100 letters, digits, dots, hyphens and underscores, with a letter or digit first",
)


@dataclass(frozen=True)
class Tls:
    stem: str
    """How the names of its variables start, for messages."""
    ca: Path | None
    cert: Path | None
    key: Path | None
    key_password: SecretStr | None

    @property
    def given(self) -> bool:
        return bool(self.ca or self.cert or self.key)

    def context(self) -> ssl.SSLContext:
        """Return a context that checks chain and host name, or raise ValueError for a bad file."""
        try:
            context = ssl.create_default_context(cafile=self.ca)
        except OSError as error:
            raise ValueError(
                f"{self.stem}_CA must name a file of PEM certificates ({error.strerror})."
            ) from None
        if self.key and not self.cert:
            raise ValueError(f"{self.stem}_KEY needs {self.stem}_CERT.")
        if self.cert:
            try:
                context.load_cert_chain(self.cert, self.key, self._password)
            except OSError as error:
                raise ValueError(
                    f"{self.stem}_CERT and {self.stem}_KEY must name a PEM certificate and its "
                    f"key, and an encrypted key needs the right {self.stem}_KEY_PASSWORD "
                    f"({error.strerror})."
                ) from None
        return context

    def redis_options(self) -> dict[str, Any]:
        self.context()  # redis-py takes only paths, and would blame the server for a bad one.
        return {
            "ssl_ca_certs": self.ca,
            "ssl_certfile": self.cert,
            "ssl_keyfile": self.key,
            "ssl_password": self._password,
            "ssl_check_hostname": True,
        }

    def _password(self) -> str:
        # Never None, or OpenSSL would ask on the terminal.
        return self.key_password.get_secret_value() if self.key_password else ""


class Connections(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LOWTIDE_",
        env_ignore_empty=True,
        extra="ignore",
        hide_input_in_errors=True,
    )

    kafka: str = "localhost:9092"
    """Bootstrap servers, separated by commas."""
    kafka_tls: bool | None = None
    """Unless set, TLS is on if there is a user or a certificate."""
    kafka_ca: Path | None = None
    kafka_cert: Path | None = None
    kafka_key: Path | None = None
    kafka_key_password: SecretStr | None = None
    kafka_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "SCRAM-SHA-512"
    kafka_user: str | None = None
    kafka_password: SecretStr | None = None
    redis: SecretStr = SecretStr("redis://localhost:6379")
    """One server, or any node of a cluster."""
    redis_ca: Path | None = None
    redis_cert: Path | None = None
    redis_key: Path | None = None
    redis_key_password: SecretStr | None = None
    redis_user: str | None = None
    redis_password: SecretStr | None = None
    prefix: Annotated[str, Field(pattern=_PREFIX)] = "lowtide"
    """Starts every topic and key, so that studies can share servers."""
    study: Path | None = None
    timezone: str | None = None
    """Stands in for the study's zone, as `--timezone` does."""
    archive: str | None = None
    """The archive's folder, or a URI that `pyarrow.fs` opens. Without it, the study remembers."""
    hash_key: Annotated[SecretStr, Field(min_length=16)] | None = None
    """Hashes contacts and addresses. Without it, the study makes one and keeps it in Redis."""
    gateway_token: SecretStr | None = None
    """Lets its bearer post any event to the gateway. Without it, nobody can."""
    aware_key: SecretStr | None = None
    """Lets phones join and upload, as part of the study's URL. Without it, none can."""
    devices: Path | None = None
    """Tells the gateway whose each phone is. Without it, a phone's id is its participant."""
    console_url: str | None = None
    """Where staff reach the console, for the links in notifications."""
    token_key: Annotated[SecretStr, Field(min_length=32)] | None = None
    """Encrypts participants' tokens. It is never in Redis or in the archive."""
    backup_key: Annotated[SecretStr, Field(min_length=16)] | None = None
    """The passphrase that encrypts backups. Without it, none can be written or read."""
    google_client_secret: SecretStr | None = None
    redcap_token: SecretStr | None = None
    aware_database_password: SecretStr | None = None
    refusals: dict[str, str] = {}
    """Not a setting: why `kafka` or `redis` must not be used, as when their study is stopped."""

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        merged = merge(init_settings(), env_settings(), read_stack())
        return (InitSettingsSource(settings_cls, merged),)

    @classmethod
    def local(cls, *taken: str, **given: Any) -> Self:
        """Return the settings for a local stack, which ignores a deployment's but those `taken`."""
        ignored = DEPLOYMENT.difference(taken)
        return cls(**{name: cls.model_fields[name].default for name in ignored} | given)

    @classmethod
    def with_given(cls, **arguments: Any) -> Self:
        """Return the environment's settings, overridden by each argument that is not empty."""
        return cls(**{name: value for name, value in arguments.items() if value})

    @field_validator("kafka")
    @classmethod
    def _holds_no_password(cls, servers: str) -> str:
        if "@" in servers:  # The addresses appear in messages.
            raise ValueError("give the user and password in variables of their own")
        return servers

    @field_validator("kafka_mechanism", mode="before")
    @classmethod
    def _in_any_case(cls, mechanism: str) -> str:
        return mechanism.upper()

    @property
    def topics(self) -> TopicNames:
        return TopicNames(self.prefix)

    @property
    def backup_passphrase(self) -> str | None:
        return _revealed(self.backup_key)

    def kafka_options(self) -> dict[str, Any]:
        """Return what any kafka-python or aiokafka client needs to reach the brokers.

        The two name their certificate options differently, but both take an `ssl_context`.
        Raises ConnectionError if they are those of this folder's study, and it is stopped.
        """
        self._require("kafka")
        options: dict[str, Any] = {
            "bootstrap_servers": [server.strip() for server in self.kafka.split(",")]
        }
        tls = Tls(
            "LOWTIDE_KAFKA", self.kafka_ca, self.kafka_cert, self.kafka_key, self.kafka_key_password
        )
        if bool(self.kafka_user) != bool(self.kafka_password):
            raise ValueError("Set both LOWTIDE_KAFKA_USER and LOWTIDE_KAFKA_PASSWORD, or neither.")
        if self.kafka_tls is False and tls.given:
            raise ValueError("LOWTIDE_KAFKA_TLS is off, so Kafka's certificates would go unused.")
        encrypted = self.kafka_tls or tls.given or (self.kafka_user and self.kafka_tls is None)
        if encrypted:
            options |= {"security_protocol": "SSL", "ssl_context": tls.context()}
        if self.kafka_password:
            for name in _INDISCREET_LOGGERS:
                logging.getLogger(name).addFilter(_above_debug)
            for name in _NAGGING_LOGGERS:
                logging.getLogger(name).addFilter(_not_about_tls)
            options |= {
                "security_protocol": "SASL_SSL" if encrypted else "SASL_PLAINTEXT",
                "sasl_mechanism": self.kafka_mechanism,
                "sasl_plain_username": self.kafka_user,
                "sasl_plain_password": self.kafka_password.get_secret_value(),
            }
        return options

    def open_store(self, timeout_s: float = 30, *, retries_timeouts: bool = True) -> Store:
        """Raises ConnectionError if Redis is that of this folder's study, and it is stopped."""
        from lowtide.store import Store
        from lowtide.store.connection import RedisServer

        self._require("redis")
        url = self.redis.get_secret_value()
        options = {"username": self.redis_user, "password": _revealed(self.redis_password)}
        tls = Tls(
            "LOWTIDE_REDIS", self.redis_ca, self.redis_cert, self.redis_key, self.redis_key_password
        )
        if url.startswith("rediss://"):
            options |= tls.redis_options()
        elif tls.given:
            raise ValueError("Redis has certificates, so LOWTIDE_REDIS must start with rediss://.")
        server = RedisServer(url, options, timeout_s, retries_timeouts)
        return Store(server, self.prefix, _revealed(self.hash_key), self.archive)

    def as_environment(self, *credentials: str) -> dict[str, str]:
        """Return the variables that lead another process to the same study.

        Of the other settings, it has only those that `credentials` names.
        """
        values = {name: getattr(self, name) for name in ("kafka", "redis", "archive", *credentials)}
        study = self.study and self.study.resolve()
        values |= {"prefix": self.prefix, "study": study, "timezone": self.timezone}
        return {
            f"LOWTIDE_{name.upper()}": (
                value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            )
            for name, value in values.items()
            if value is not None
        }

    def _require(self, server: str) -> None:
        if server in self.refusals:
            raise ConnectionError(self.refusals[server])


def _revealed(secret: SecretStr | None) -> str | None:
    return secret.get_secret_value() if secret else None


def _not_about_tls(record: logging.LogRecord) -> bool:
    return record.msg != "Sending username and password in the clear"


def _above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG
