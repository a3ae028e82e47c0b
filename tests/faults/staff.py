"""What staff and the notifier do to a run, at fixed times, as a stage begins."""

from lowtide.admin.reviews import decide
from lowtide.events.alerts import decode_alert
from lowtide.results.reader import ResultReader, partition_for
from lowtide.store.links import LINKS, LinkedAccount, LinkStore, PollState
from lowtide.store.notifications import Delivery, save_delivery
from lowtide.store.participants import AUDIT_DETAILS
from lowtide.store.reviews import OPENINGS, Decision, Opening
from tests.faults.inputs import REFUSED_POST
from tests.samples import at

_TIME = at("2026-03-12T00:30")


def act(store, stage):
    if stage == "changes":
        _review_alerts(store)
        _link_accounts(store)


def _review_alerts(store):
    """Every alert is delivered and opened.

    The refused post's is escalated, those on questionnaires stay open, and the rest are dismissed.
    """
    for alert in list(map(decode_alert, ResultReader(store).alerts())):
        _deliver(store, alert, "raised")
        partition = partition_for(store, alert.participant)
        OPENINGS.add(partition, alert.participant, alert.id, Opening(_TIME, "ray"))
        event = alert.evidence.events[0] if alert.kind == "urgent" else None
        if getattr(event, "id", None) == REFUSED_POST:
            decide(store, alert, Decision("escalated", "ray", "A note.", _TIME), 0)
            _deliver(store, alert, "escalated", sequence=1)
        elif not hasattr(event, "instrument"):
            decide(store, alert, Decision("dismissed", "ray", "A note.", _TIME, "reached"), 0)


def _deliver(store, alert, reason, sequence=0):
    times = dict.fromkeys(("first_tried", "last_tried", "delivered_at"), _TIME)
    delivery = Delivery(reason=reason, recipient="n", sequence=sequence, **times)
    save_delivery(partition_for(store, alert.participant), alert.participant, alert.id, delivery)


def _link_accounts(store):
    """Everyone gets a link that has a token, a cursor and a fingerprint, and an audit detail.

    They have also declined a new one.
    """
    for partition in store:
        links = LinkStore(partition)
        for person in partition.roster():
            AUDIT_DETAILS.add(partition, person, {str(_TIME * 1000): "depression: positive"})
            account = LinkedAccount(person, "", "", b"token", _TIME, partition.marker(person))
            links.replace(person, "google_health", account)
            link = LINKS.of(partition, person)["google_health"]
            links.advance(link, PollState("link", b"cursor"), {"item": b"fingerprint"})
            links.note_declined(person, "google_health", _TIME)
