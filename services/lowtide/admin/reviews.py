"""Records a reviewer's decision, and its message, in one commit."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec.structs import replace

from lowtide.events import topics
from lowtide.events.alerts import Alert, TextAlert, UrgentAlert, decode_alert
from lowtide.events.decoding import encode
from lowtide.events.outputs import stable_id
from lowtide.results.messages import reviews
from lowtide.results.reader import partition_for
from lowtide.store import Conflict, Outgoing, Store
from lowtide.store.keys import PersonKey
from lowtide.store.participant_state import TEXT_STATE, TextState
from lowtide.store.reviews import AlertReview, Decision, decode_review, save_review


def version_of(alert: Alert, review: AlertReview, text_state: TextState) -> str:
    """Return what changes whenever there is something new to read before deciding on an alert."""
    evidence: object = alert.evidence.events if isinstance(alert, UrgentAlert) else None
    if isinstance(alert, TextAlert) and (reading := text_state.readings.get(alert.task)):
        evidence = [post for post in (*reading.strongest, *reading.latest) if post.step > 0]
    return stable_id(len(review.decisions), len(review.worsenings), evidence)


def decide(
    store: Store,
    alert: Alert,
    decision: Decision,
    decisions_seen: int,
    versions: Mapping[str, str] | None = None,
) -> None:
    """Store a decision on an alert, and add its message to the outbox.

    `decisions_seen` is how many decisions the reviewer was shown. `versions` has, by id, the
    `version_of` this and any other of the participant's alerts that the reviewer was shown, and the
    decision holds for them all. Raises Conflict, and stores nothing, if any has changed meanwhile
    or the participant has withdrawn. An urgent alert stays open unless the decision has an outcome.
    """
    person, versions = alert.participant, versions or {}
    partition, ids = partition_for(store, person), sorted({alert.id, *versions})
    commit, keys = partition.begin(), (PersonKey.ALERTS, PersonKey.REVIEWS)
    raw_text_state = TEXT_STATE.load_raw(partition, [person])[person]
    TEXT_STATE.require_unchanged(partition, commit, person, raw_text_state)
    text_state = TEXT_STATE.decode(raw_text_state)
    found = (partition.fetch(person_key, {person: ids})[person] for person_key in keys)
    for alert_id, stored_alert, stored_review in zip(ids, *found, strict=True):
        if stored_alert is None or stored_review is None:
            raise Conflict("the alert is gone")
        review = decode_review(stored_review)
        version = version_of(decode_alert(stored_alert), review, text_state)
        is_overtaken = alert_id == alert.id and len(review.decisions) != decisions_seen
        if is_overtaken or versions.get(alert_id, version) != version:
            raise Conflict("the alert has changed")
        for person_key, stored in zip(keys, (stored_alert, stored_review), strict=True):
            commit.require(partition.keys.person(person_key, person), alert_id, stored)
        taken = replace(decision, is_interim=review.kind == "urgent" and not decision.has_outcome)
        decided = replace(review, decisions=(*review.decisions, taken))
        save_review(commit, partition.keys, person, alert_id, decided)
        message = reviews(person, alert_id, decided)[-1]
        commit.publish(Outgoing(topics.REVIEWS, person, encode(message)))
    commit.run()
