"""Settings that belong to a deployment, read from `LOWTIDE_*` variables."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from lowtide.events.topics import TopicNames
from lowtide.store import Store

STACK_FILE = Path(".lowtide/stack.env")
"""Written by `lowtide up`, so that other commands in its folder find it. Variables outrank it."""


class Connections(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LOWTIDE_",
        env_file=STACK_FILE,
        env_ignore_empty=True,
        extra="ignore",
        hide_input_in_errors=True,
    )

    kafka: str = "localhost:9092"
    """Bootstrap servers, separated by commas."""
    redis: SecretStr = SecretStr("redis://localhost:6379")
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")] = "lowtide"
    """Starts every topic and key, so that studies can share servers."""
    study: Path | None = None
    timezone: str | None = None
    """Stands in for the study's zone, as `--timezone` does."""
    hash_key: Annotated[SecretStr, Field(min_length=16)] | None = None
    """Hashes contacts and addresses. Without it, the study makes one and keeps it in Redis."""
    gateway_token: SecretStr | None = None
    """Lets its bearer post any event to the gateway. Without it, nobody can."""
    aware_key: SecretStr | None = None
    """Lets phones join and upload, as part of the study's URL. Without it, none can."""
    devices: Path | None = None
    """Tells the gateway whose each phone is. Without it, a phone's id is its participant."""
    heartbeat_file: Path | None = None
    """Touched every few seconds by a healthy worker or job."""

    @property
    def topics(self) -> TopicNames:
        return TopicNames(self.prefix)

    def kafka_options(self) -> dict[str, Any]:
        """Return what any kafka-python or aiokafka client needs to reach the brokers."""
        return {"bootstrap_servers": [server.strip() for server in self.kafka.split(",")]}

    def open_store(self) -> Store:
        key = self.hash_key.get_secret_value() if self.hash_key else None
        return Store(self.redis.get_secret_value(), self.prefix, key)

    def beat(self) -> None:
        if self.heartbeat_file:
            self.heartbeat_file.touch()

    def as_environment(self) -> dict[str, str]:
        """Return the variables that lead another process to the same study."""
        study = {"LOWTIDE_STUDY": str(self.study.resolve())} if self.study else {}
        zone = {"LOWTIDE_TIMEZONE": self.timezone} if self.timezone else {}
        return {
            **zone,
            "LOWTIDE_KAFKA": self.kafka,
            "LOWTIDE_REDIS": self.redis.get_secret_value(),
            "LOWTIDE_PREFIX": self.prefix,
            **study,
        }
