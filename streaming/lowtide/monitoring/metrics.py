"""Every metric. Dashboards depend on these names, and no label may come from a participant."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from lowtide.events import topics
from lowtide.events.alerts import ALERT_KINDS
from lowtide.status.summary import Status
from lowtide.store import Outgoing

WORKER = CollectorRegistry()
"""What only a worker knows."""
ProcessCollector(registry=WORKER)

BATCH_SECONDS = Histogram(
    "lowtide_batch_seconds",
    "Time to apply and commit one batch.",
    ["topic"],
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
    registry=WORKER,
)
ALERT_DELAY_SECONDS = Histogram(
    "lowtide_alert_delay_seconds",
    "Until Kafka has an alert: from its batch's oldest post, or else from its commit.",
    ["kind"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 3600),
    registry=WORKER,
)
REFUSALS = Counter(
    "lowtide_refusals", "Dead letters that this worker published.", ["code"], registry=WORKER
)
BACKLOG_BYTES = Gauge(
    "lowtide_backlog_bytes", "Estimated memory of records fetched but not applied.", registry=WORKER
)
OWNED_PARTITIONS = Gauge(
    "lowtide_owned_partitions", "Partition numbers that this worker holds.", registry=WORKER
)

GATEWAY = CollectorRegistry()
"""What only the gateway knows."""

GATEWAY_REFUSALS = Counter(
    "lowtide_gateway_refusals", "Dead letters that the gateway wrote.", ["code"], registry=GATEWAY
)
GATEWAY_REJECTIONS = Counter(
    "lowtide_gateway_rejections",
    "Requests that the gateway answered with an error.",
    ["status"],
    registry=GATEWAY,
)

NOTIFIER = CollectorRegistry()
"""What only the notifier knows."""
ProcessCollector(registry=NOTIFIER)

NOTIFICATIONS = Counter(
    "lowtide_notifications",
    "Tries to send one alert to one recipient.",
    ["outcome"],
    registry=NOTIFIER,
)
NOTIFIER_HEALTHY = Gauge(
    "lowtide_notifier_healthy",
    "Whether the notifier is reading alerts and no recipient is failing.",
    registry=NOTIFIER,
)

POLLER = CollectorRegistry()
"""What only `lowtide connect` knows."""
ProcessCollector(registry=POLLER)

POLLS = Counter("lowtide_polls", "Polls that have ended.", ["service", "outcome"], registry=POLLER)
POLLED_EVENTS = Counter(
    "lowtide_polled_events", "Events that Kafka took from polls.", ["service"], registry=POLLER
)
POLLER_REFUSALS = Counter(
    "lowtide_poller_refusals", "Dead letters that polls wrote.", ["service"], registry=POLLER
)

REFUSAL_CODES = (
    "empty",
    "not_json",
    "too_large",
    "invalid_message",
    "invalid_sample",
    "invalid_row",
    "incomplete_call",
    "bad_time",
    "unknown_zone",
    "unknown_device",
    "unknown_answer",
    "unknown_instrument",
    "impossible_score",
    "unknown_task",
    "outside_enrolment",
    "taken_back",
    "unknown_epoch",
    "too_many_features",
    "wrong_topic",
    "internal_error",
)

# Prometheus sees no increase in a series that begins above 0, however large its first step.
for _code in REFUSAL_CODES:
    REFUSALS.labels(_code)
    GATEWAY_REFUSALS.labels(_code)
for _status in (400, 401, 403, 409, 413, 415, 422, 500, 503):
    GATEWAY_REJECTIONS.labels(_status)
DELIVERED, UNDELIVERED = NOTIFICATIONS.labels("delivered"), NOTIFICATIONS.labels("failed")
_DELAYS = {kind.topic: ALERT_DELAY_SECONDS.labels(kind.name) for kind in ALERT_KINDS.values()}


class _OfStudy(NamedTuple):
    name: str
    help: str
    read: Callable[[Status], float]


_STUDY_GAUGES = (
    _OfStudy("lowtide_participants", "People enrolled.", lambda s: s.participants),
    _OfStudy("lowtide_outbox_entries", "Outbox entries not yet published.", lambda s: s.outbox),
    _OfStudy("lowtide_dead_letters", "Unresolved dead letters.", lambda s: s.dead_letters),
    _OfStudy(
        "lowtide_problems", "Problems that `lowtide status` lists.", lambda s: len(s.problems)
    ),
    _OfStudy(
        "lowtide_stopped_partitions",
        "Partitions of input topics on which work cannot go on exactly.",
        lambda s: sum(counts.stopped for counts in s.topics.values()),
    ),
    _OfStudy(
        "lowtide_notifier_down",
        "Whether the study has recipients, and the notifier's heartbeat has stopped.",
        lambda s: s.notifier == "down",
    ),
    _OfStudy(
        "lowtide_poller_down",
        "Whether the study polls a service, and the poller's heartbeat has stopped.",
        lambda s: s.poller == "down",
    ),
    _OfStudy(
        "lowtide_job_age_seconds",
        "Since the job last finished a run. Infinite if it never has.",
        lambda s: time.time() - s.job_ran_at.timestamp() if s.job_ran_at else float("inf"),
    ),
)


class StudyCollector:
    """What Kafka and Redis know. `latest` returns None while they cannot be read."""

    def __init__(
        self,
        latest: Callable[[], Status | None],
        stall_seconds: Callable[[], Mapping[str, float]] = dict,
    ) -> None:
        self._latest, self._stall_seconds = latest, stall_seconds

    def collect(self) -> Iterator[Metric]:
        status = self._latest()
        yield GaugeMetricFamily(
            "lowtide_study_readable", "Whether Kafka and Redis answer.", status is not None
        )
        if status is None:
            return
        for name, documentation, read in _STUDY_GAUGES:
            yield GaugeMetricFamily(name, documentation, read(status))
        lag = GaugeMetricFamily("lowtide_lag_records", "Records not yet applied.", labels=["topic"])
        records = CounterMetricFamily(
            "lowtide_records", "Input records, by what became of them.", labels=["topic", "outcome"]
        )
        for topic, counts in status.topics.items():
            lag.add_metric([topic], counts.waiting)
            for outcome in ("applied", "refused", "forwarded", "dropped", "lost"):
                records.add_metric([topic, outcome], getattr(counts, outcome))
        stalls = GaugeMetricFamily(
            "lowtide_stall_seconds",
            "How long input has waited with none applied.",
            labels=["topic"],
        )
        for topic, seconds in self._stall_seconds().items():
            stalls.add_metric([topic], seconds)
        yield from (lag, records, stalls, *_polling_gauges(status))


def _polling_gauges(status: Status) -> Iterator[Metric]:
    links = GaugeMetricFamily(
        "lowtide_links",
        "Links to a service, where one of the study's own counts as one.",
        labels=["service", "state"],
    )
    ages = GaugeMetricFamily(
        "lowtide_link_age_seconds",
        "The longest that a link which is polled has gone without a success.",
        labels=["service"],
    )
    for service, polled in status.polled.items():
        for state in ("working", "failing", "idle"):
            links.add_metric([service, state], getattr(polled, state))
        if polled.stalest:
            ages.add_metric([service], time.time() - polled.stalest.timestamp())
    yield from (links, ages)


class _Coded(msgspec.Struct):
    code: str


def count_published(messages: Sequence[Outgoing], entry: bytes, arrived_ms: int | None) -> None:
    """Count what has left the outbox. `entry` is its oldest id, which starts with Redis's time."""
    now, committed_ms = time.time(), int(entry.partition(b"-")[0])
    for message in messages:
        if message.topic == topics.DEAD_LETTERS and message.value:
            REFUSALS.labels(msgspec.json.decode(message.value, type=_Coded).code).inc()
        elif delay := _DELAYS.get(message.topic):
            # The job's alerts have no input record, and may leave with any batch.
            is_jobs = message.topic in (topics.BEHAVIOR_ALERTS, topics.CHANGE_ALERTS)
            began = committed_ms if is_jobs else arrived_ms
            delay.observe(max(now - min(began or committed_ms, committed_ms) / 1000, 0))
