"""What staff and the notifier do to a run, at fixed times, before the stage `changes`."""

from lowtide.admin.reviews import decide
from lowtide.events.alerts import decode_alert
from lowtide.results.reader import ResultReader, partition_for
from lowtide.store.links import LINKS, LinkedAccount, LinkStore, PollState
from lowtide.store.notifications import Delivery, save_delivery
from lowtide.store.participants import AUDIT_DETAILS
from lowtide.store.reviews import OPENINGS, Decision, Opening
from tests.samples import at

STAGE = "changes"
_TIME = at("2026-03-12T00:30")


def review_alerts(store):
    """Every alert is delivered and opened, and all but those on questionnaires are dismissed."""
    for alert in list(map(decode_alert, ResultReader(store).alerts())):
        person, partition = alert.participant, partition_for(store, alert.participant)
        times = dict.fromkeys(("first_tried", "last_tried", "delivered_at"), _TIME)
        save_delivery(
            partition, person, alert.id, Delivery(reason="raised", recipient="n", **times)
        )
        OPENINGS.add(partition, person, alert.id, Opening(_TIME, "ray"))
        if not (alert.kind == "urgent" and hasattr(alert.evidence.events[0], "instrument")):
            decide(store, alert, Decision("dismissed", "ray", "A note.", _TIME, "reached"), 0)


def link_accounts(store):
    """Everyone gets a link that has a token, a cursor and a fingerprint, and an audit detail."""
    for partition in store:
        links = LinkStore(partition)
        for person in partition.roster():
            AUDIT_DETAILS.add(partition, person, {str(_TIME * 1000): "depression: positive"})
            account = LinkedAccount(person, "", "", b"token", _TIME, partition.marker(person))
            links.replace(person, "google_health", account)
            link = LINKS.of(partition, person)["google_health"]
            links.advance(link, PollState("link", b"cursor"), {"item": b"fingerprint"})
