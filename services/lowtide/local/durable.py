"""The local stack on Apache Kafka and a Redis with an append-only file, which keeps a study."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

from pydantic import SecretStr

from lowtide.config import Connections, Study

from .apache_kafka import LISTENERS, KafkaBroker
from .data_folder import DataFolder, Settings
from .disk import sync
from .passwords import broker_properties, kafka_access
from .redis_server import LocalRedis
from .stack import LocalStack

_KAFKA_SETTINGS = {
    # With no replica, only the disk can keep an acknowledged record through a power cut.
    "log.flush.interval.messages": 1,
    # By default a notifier that is off for a week loses its place, and sends every alert again.
    "offsets.retention.minutes": 10 * 365 * 24 * 60,
}


def servers(folder: DataFolder, settings: Settings) -> tuple[KafkaBroker, LocalRedis]:
    """Return the folder's servers, not yet started. A test holds compose to the same settings."""
    kafka = KafkaBroker(
        folder.path / "kafka",
        _KAFKA_SETTINGS | broker_properties(LISTENERS, settings.kafka_password),
        ports=(settings.kafka_port, settings.controller_port),
        start_timeout_s=math.inf,  # After a crash it checks its logs, however long they are.
    )
    redis = LocalRedis(
        folder.path / "redis",
        durable=True,
        appendfsync="always",
        port=settings.redis_port,
        password=settings.redis_password,
        # Redis has no lock of its own, and two on one append-only file would ruin it.
        keep_open=[folder.lock],
    )
    return kafka, redis


class DurableStack(LocalStack):
    """A stack with its servers' files and all logs in `folder`, at the ports of `settings`.

    `before_worker` is called once the servers are up. It is the only time when no worker runs.
    """

    def __init__(
        self,
        folder: DataFolder,
        settings: Settings,
        study: Study,
        before_worker: Callable[[Connections], None] | None = None,
    ) -> None:
        super().__init__(folder.path, study, Path(settings.study) if settings.study else None)
        self._folder, self._settings, self._before_worker = folder, settings, before_worker

    def _start_servers(self) -> Connections:
        settings = self._settings
        kafka, redis = servers(self._folder, settings)
        self.services["Apache Kafka"] = self._running.enter_context(kafka)
        self.services["Redis"] = self._running.enter_context(redis)
        for folder in (self._directory / "redis", self._directory):
            sync(folder)
        return Connections.local(
            kafka=kafka.address,
            redis=SecretStr(redis.url),
            prefix=settings.prefix,
            study=self._study_file,
            timezone=self._study.timezone,
            **kafka_access(settings.kafka_password),
        )

    def _create_topics(self) -> int:
        self.cluster.create_topics(self._study.topics)
        return self.cluster.input_partitions()

    def _prepare_store(self, partitions: int) -> None:
        if self._before_worker:
            self._before_worker(self.connections)
        super()._prepare_store(partitions)

    def _gateway_settings(self) -> dict[str, str]:
        settings = self._settings
        return {
            "LOWTIDE_GATEWAY_TOKEN": settings.gateway_token,
            "LOWTIDE_AWARE_KEY": settings.aware_key,
            "LOWTIDE_TOKEN_KEY": settings.token_key,
            **({"LOWTIDE_DEVICES": settings.devices} if settings.devices else {}),
        }

    def check_servers(self) -> None:
        """Raise nothing, since either server can be started again with its data."""
