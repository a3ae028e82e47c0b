"""Polls 1,000 linked people against a stand-in for Google Health: `python -m benchmarks.connect`.

First everyone has two days of hourly steps. Then some people's enrolments are widened to a long
history, which takes more requests than a minute's limit allows. No worker runs.
"""

import time
from bisect import bisect_left
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from lowtide.config import Connections
from lowtide.connectors.linking import link
from lowtide.events import topics
from lowtide.events.inputs import DAY_MS, moment
from lowtide.kafka.admin import Cluster
from lowtide.local.broker import LocalBroker
from lowtide.local.children import Child
from lowtide.local.redis_server import LocalRedis
from lowtide.results.reader import partition_for
from lowtide.status.links import all_links
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from tests.connectors.stand_ins.google_health import GoogleHealthStandIn
from tests.studies import LOWTIDE, clean_environment

PEOPLE, SHORT_DAYS = [f"p{number}" for number in range(1000)], 2
VETERANS, LONG_DAYS = PEOPLE[:25], 200
PARTITIONS, KEY = 12, "k" * 32


class TimedStandIn(GoogleHealthStandIn):
    def __init__(self):
        super().__init__(every_minutes=60)
        self.times = defaultdict(list)

    def answer(self, method, path, fields, bearer):
        with self._lock:
            answer = super().answer(method, path, fields, bearer)
            if path.startswith("/v4"):
                self.times[self.requests[-1][1]].append(time.monotonic())
        return answer

    def busiest_minute(self):
        """The most requests that one person had in any 60 s."""
        return max(
            bisect_left(times, start + 60) - index
            for times in self.times.values()
            for index, start in enumerate(times)
        )


def give_history(google, connections, people, days):
    store = connections.open_store()
    today = store.now_ms() // DAY_MS * DAY_MS
    first = today - days * DAY_MS
    for person in people:
        for hour in range(first, today, DAY_MS // 24):
            google.add_steps(person, hour, 40)
        partition = partition_for(store, person)
        commit = partition.begin()
        ENROLMENT.save(commit, {person: StoredEnrolment(start=moment(first).date())})
        commit.run()
        link(store, connections, person, "google_health", google.account(person, ["steps"]))


def watch(poller, google, connections, since_ms, people, days):
    """Wait until so many links have succeeded, and print what that took."""
    store, process = connections.open_store(), psutil.Process(poller.pid)
    began, cpu, requests = time.monotonic(), sum(process.cpu_times()[:2]), len(google.requests)
    peak, since = 0, moment(since_ms)
    while True:
        for _ in range(10):
            time.sleep(0.2)
            peak = max(peak, process.memory_info().rss)
        links = list(all_links(store))
        assert poller.alive and not any(each.problem for each in links), poller.log_path.read_text()
        if sum(bool(each.succeeded_at and each.succeeded_at >= since) for each in links) == people:
            break
    with Cluster(connections) as cluster:
        events = sum(end for _, end in cluster.extents([topics.FITBIT]).values())
    print(
        f"{people:,} people with {days} days: {len(google.requests) - requests:,} requests, "
        f"{time.monotonic() - began:.0f} s, {sum(process.cpu_times()[:2]) - cpu:.0f} s of CPU, "
        f"{peak / 1e6:.0f} MB at most, {google.busiest_minute()} requests in a person's busiest "
        f"minute, {events:,} events in Kafka so far",
        flush=True,
    )


def main():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        google, broker = stack.enter_context(TimedStandIn()), stack.enter_context(LocalBroker())
        redis, study = stack.enter_context(LocalRedis(folder)), folder / "study.toml"
        study.write_text(google.study_toml)
        connections = Connections.local(
            kafka=broker.address, redis=redis.url, study=study, token_key=KEY
        )
        for topic in topics.ALL:
            broker.create_topic(connections.topics.full(topic), PARTITIONS)
        store = connections.open_store()
        store.register(PARTITIONS)
        give_history(google, connections, PEOPLE, SHORT_DAYS)
        environment = clean_environment() | connections.as_environment() | google.environment
        environment["LOWTIDE_TOKEN_KEY"] = KEY
        poller = stack.enter_context(Child([*LOWTIDE, "connect"], environment, folder / "log"))
        watch(poller, google, connections, 0, len(PEOPLE), SHORT_DAYS)
        widened_at = store.now_ms()
        give_history(google, connections, VETERANS, LONG_DAYS)
        watch(poller, google, connections, widened_at, len(VETERANS), LONG_DAYS)


if __name__ == "__main__":
    main()
