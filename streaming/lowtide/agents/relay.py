"""Publishes the outbox, at least once and in order."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from aiokafka import AIOKafkaProducer

from lowtide.client.admin import MAX_RECORD_BYTES
from lowtide.config import Connections
from lowtide.events import topics
from lowtide.monitoring import metrics
from lowtide.store import Lease, Outgoing

_ENTRIES_AT_ONCE = 10


class Relay:
    def __init__(self, connections: Connections) -> None:
        self._topics = connections.topics
        # Not compressed, so that a subscriber needs no codec.
        self._producer = AIOKafkaProducer(
            **connections.kafka_options(),
            client_id="lowtide-relay",
            enable_idempotence=True,
            max_request_size=MAX_RECORD_BYTES,
            max_batch_size=256_000,
        )

    async def start(self) -> None:
        await self._producer.start()

    async def stop(self) -> None:
        await self._producer.stop()

    async def drain(self, lease: Lease, arrived_ms: int | None = None) -> None:
        """Return once the outbox is empty. An entry goes only after Kafka has all of it.

        `arrived_ms` is when Kafka got the input behind it, for measuring the alerts' delay.
        """
        partition = lease.partition
        while True:
            entries, messages = await asyncio.to_thread(partition.unpublished, _ENTRIES_AT_ONCE)
            if not entries:
                return
            try:
                await self._send(messages)
                await asyncio.to_thread(lease.check)
            except Exception:
                # Kafka fences nobody here, so these may have landed after a new owner's values.
                keys = {(m.topic, m.key) for m in messages if m.key and m.topic in topics.COMPACTED}
                await asyncio.to_thread(partition.doubt, keys)
                raise
            await asyncio.to_thread(partition.mark_published, entries)
            metrics.count_published(messages, entries[0], arrived_ms)
            if len(entries) < _ENTRIES_AT_ONCE:
                return

    async def _send(self, messages: Sequence[Outgoing]) -> None:
        receipts = [
            await self._producer.send(
                self._topics.full(message.topic),
                message.value,
                key=message.key.encode() if message.key else None,
                headers=list(message.headers),
            )
            for message in messages
        ]
        await asyncio.gather(*receipts)
