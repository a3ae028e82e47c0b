"""Fills a running stack with the simulated study."""

from __future__ import annotations

from contextlib import closing
from datetime import UTC, date, datetime
from threading import Event

from lowtide.admin.sending import send_items
from lowtide.client import Post, Producer
from lowtide.config import Connections, Study
from lowtide.events.inputs import SIMULATED_PREFIX
from lowtide.job import run_once, yesterday
from lowtide.job.run import describe_run
from lowtide.kafka.admin import Cluster
from lowtide.kafka.writer import Writer
from lowtide.local.quirks import open_writer
from lowtide.simulate import ZONE, later_posts, simulate_study
from lowtide.status.progress import ProgressTracker
from lowtide.wording.progress import working

_POST_EVERY_S = 5


def send_simulated(writer: Writer, last_day: date) -> None:
    print("Simulating four weeks of phones, Fitbits and posts. None of these people exist.")
    name = "The simulated study"
    with working("Simulating"):
        tally = send_items(writer, name, simulate_study(last_day=last_day))
    print(tally.describe(name), flush=True)


def fill(connections: Connections, study: Study) -> None:
    """Send the simulated study, run the job, and return once the alerts are published."""
    store, last_day = connections.open_store(), yesterday(ZONE)
    if not all(each.startswith(SIMULATED_PREFIX) for part in store for each in part.roster()):
        raise ValueError(
            f"The study {connections.prefix!r} has participants of its own, and simulated labels "
            "would train its classifier. Run `lowtide demo` without --send."
        )
    store.mark_simulated()
    with Cluster(connections) as cluster:
        tracker = ProgressTracker(cluster, store)
        with closing(open_writer(connections, cluster, tracker)) as writer:
            send_simulated(writer, last_day)
        with working("Working out the results"):
            tracker.settle()
            summary = run_once(store, study, last_day, complete_until=last_day)
        print(describe_run(summary))
        tracker.settle()


def keep_posting(connections: Connections, stopping: Event) -> None:
    """Send a post every few seconds, so that alerts arrive, until `stopping` or the last post."""
    with Producer(connections.kafka, prefix=connections.prefix) as producer:
        for number, (participant, text) in enumerate(later_posts()):
            if stopping.wait(_POST_EVERY_S):
                return
            producer.send(Post(participant, f"later-{number}", datetime.now(UTC), text))
            producer.flush()
