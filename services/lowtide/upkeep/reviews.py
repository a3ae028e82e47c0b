"""Records a reviewer's decision, and its message, in one commit."""

from __future__ import annotations

from msgspec.structs import replace

from lowtide.client.results import home_of, reviews
from lowtide.events import topics
from lowtide.events.decoding import encode
from lowtide.events.outputs import Alert
from lowtide.store import Conflict, Outgoing, Store
from lowtide.store.cases import Decision, decode_case, file_case
from lowtide.store.keys import Shelf


def decide(store: Store, alert: Alert, decision: Decision, decisions_seen: int) -> None:
    """Raises Conflict if someone else has decided meanwhile, or the person has withdrawn."""
    home = home_of(store, alert.participant)
    (stored,) = home.fetch(Shelf.CASES, {alert.participant: [alert.id]})[alert.participant]
    if stored is None or len((case := decode_case(stored)).decisions) != decisions_seen:
        raise Conflict("the case has changed")
    commit = home.begin()
    commit.require(home.keys.person(Shelf.CASES, alert.participant), alert.id, stored)
    decided = replace(case, decisions=(*case.decisions, decision))
    file_case(commit, home.keys, alert.participant, alert.id, decided)
    review = reviews(alert.participant, alert.id, decided)[-1]
    commit.publish(Outgoing(topics.REVIEWS, alert.participant, encode(review)))
    commit.run()
