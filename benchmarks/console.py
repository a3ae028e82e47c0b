"""How long the console's pages take in a large simulated study. Not part of the default run."""

import random
import time

from msgspec.structs import replace

from benchmarks.rig import Rig
from benchmarks.rows import Row
from lowtide.admin.accounts import COMMAND_LINE, find_account, set_groups
from lowtide.config import Study
from lowtide.events.alerts import decode_alert
from lowtide.events.outputs import stable_id
from lowtide.results.reader import ResultReader, partition_for
from lowtide.standalone.demo import fill
from lowtide.store import lifecycle
from lowtide.store.alerts import ALERTS
from lowtide.store.participants import ENROLMENT
from lowtide.store.reviews import REVIEWS, AlertReview
from lowtide.store.study.audit import AuditLog
from tests.web.staff import signed_in

PEOPLE, ALERT_COUNT, AUDIT_ENTRIES, AUDIT_LISTS = 10_000, 50_000, 200_000, 20_000
_COPIED = ("records", "features", "posts")
GROUPS = {"small": 100, "large": PEOPLE - 100}


def multiply(store):
    """Copy the demo's people and alerts under new ids, which is far quicker than streaming."""
    originals = [lifecycle.dump(part, person) for part in store for person in part.roster()]
    alerts = list(map(decode_alert, ResultReader(store).alerts()))
    for number in range(PEOPLE):
        person, original = f"p{number:05}", originals[number % len(originals)]
        home = partition_for(store, person)
        commit = home.begin()
        lifecycle.restore(commit, person, {name: original[name] for name in _COPIED})
        group = "small" if number < GROUPS["small"] else "large"
        ENROLMENT.save(commit, {person: replace(ENROLMENT.of(commit, person), group=group)})
        for serial in range(number, ALERT_COUNT, PEOPLE):
            alert = replace(alerts[serial % len(alerts)], id=stable_id(serial), participant=person)
            ALERTS.put(commit, person, {alert.id: alert})
            REVIEWS.save(commit, person, alert.id, AlertReview(alert.kind, alert.task, serial))
        commit.run()
    log, rng = AuditLog(store), random.Random(0)
    people = [f"p{number:05}" for number in range(1, PEOPLE)]
    views = [
        log.record("other", "viewed the inbox", people=rng.sample(people, 50))
        for _ in range(AUDIT_LISTS)
    ]
    # A list's views are close in time, as they are while an inbox does not change.
    each = AUDIT_ENTRIES // AUDIT_LISTS
    log.add(replace(views[n // each], time_us=n) for n in range(1, AUDIT_ENTRIES - AUDIT_LISTS))


def pages(staffer, person):
    return {
        "The inbox": "/",
        "Its last page": "/?page=1000",
        "Its version": "/inbox-version",
        "The red bar": "/red-bar",
        "A text alert": staffer.alert_links(kind="text")[-1],
        "A behaviour alert": staffer.alert_links(kind="behavior")[-1],
        "A change alert": staffer.alert_links(kind="change")[-1],
        "Participants by text risk": "/participants",
        "Participants by behaviour": "/participants?order=depression/relevance",
        "A participant": f"/participant?id={person}",
        "Completeness": "/completeness",
        "Models": "/models",
        "System": "/system",
    }


def visits(store, address):
    """Yield the name of each row, who asks, and for what."""
    admin = signed_in(store, address, "admin", "administrator")
    audit = {
        "The audit log": "/audit",
        "The audit log, with a filter that nothing matches": "/audit?user=nobody",
        "The audit log of someone who is on no list": "/audit?participant=p00000",
    }
    for name, url in (pages(admin, "p00009") | audit).items():
        yield name, admin, url
    for (group, size), person in zip(GROUPS.items(), ("p00009", "p00109"), strict=True):
        reviewer = signed_in(store, address, group, "reviewer")
        set_groups(store, find_account(store, group), (group,), COMMAND_LINE)
        for name, url in pages(reviewer, person).items():
            yield f"{name}, for a reviewer of {size:,} people", reviewer, url


def measure(repeats=3):
    with Rig() as rig:
        store = rig.stack.store
        fill(rig.stack.connections, Study())
        multiply(store)

        def seconds(staffer, url):
            started = time.monotonic()
            staffer.page(url)
            return time.monotonic() - started

        return [
            Row(name, "s", [seconds(*visit) for _ in range(repeats)], 1, higher_is_better=False)
            for name, *visit in visits(store, rig.stack.serve())
        ]
