import msgspec
import pytest
from msgspec.structs import replace

from lowtide.config.notifications import NotifySettings
from lowtide.notify.messages import Messages
from lowtide.notify.schedule import plan
from lowtide.service import backoff
from lowtide.store.notifications import Delivery
from lowtide.store.reviews import AlertReview, Decision, Update, Worsening

MINUTE = 60_000
PEOPLE = {name: f"env:{name}" for name in ("ann", "bo", "cy", "desk")}
SETTINGS = NotifySettings(
    recipients=PEOPLE,
    routes={"text": "desk", "escalated": ("cy",)},
    chain=("ann", "bo", "cy"),
    after_minutes=10,
)
URGENT, TEXT = AlertReview("urgent", "self_harm", 0), AlertReview("text", "depression", 0)


def sent(review, minutes, deliveries=None, dead=(), on_since=0, settings=SETTINGS):
    """The (minute, recipient, reason) of each message, if all but the dead take theirs at once."""
    deliveries, log = [] if deliveries is None else deliveries, []
    for minute in minutes:
        now = minute * MINUTE
        for pending in plan(review, deliveries, settings, on_since, now).pending:
            if not pending.tried:
                log.append((minute, pending.recipient, pending.reason))
                delivery = Delivery(
                    reason=pending.reason,
                    recipient=pending.recipient,
                    sequence=pending.sequence,
                    added_risks=pending.added_risks,
                    first_tried=now,
                    last_tried=now,
                    delivered_at=None if pending.recipient in dead else now,
                )
                deliveries.append(delivery)
    return log


def decided(review, verdict, minute, **fields):
    decision = Decision(verdict, "rev", "", minute * MINUTE, **fields)
    return replace(review, decisions=(*review.decisions, decision))


def joined(review, minute, adds_risk=True):
    update = Update(minute * MINUTE, "joined", "post", adds_risk)
    return replace(review, updates=(*review.updates, update))


def test_each_in_the_chain_is_told_and_reminded_and_then_all_at_growing_intervals():
    log = sent(URGENT, range(831))
    assert log[:6] == [
        (0, "ann", "raised"),
        (10, "ann", "reminder"),
        (20, "bo", "next in line"),
        (30, "bo", "reminder"),
        (40, "cy", "next in line"),
        (50, "cy", "reminder"),
    ]
    rounds = (70, 110, 190, 350, 590, 830)  # After 20, 40, 80, 160, 240 and 240 minutes.
    assert log[6:] == [(at, name, "reminder") for at in rounds for name in SETTINGS.chain]
    assert plan(URGENT, [], SETTINGS, 0, 25 * MINUTE).next_step == 30 * MINUTE


def test_the_chain_passes_a_dead_recipient_whose_messages_do_not_pile_up():
    assert sent(URGENT, range(21), dead={"ann"}) == [
        (0, "ann", "raised"),
        (20, "bo", "next in line"),
    ]


def test_after_an_outage_each_gets_one_message():
    assert sent(URGENT, [0, 500, 501])[1:] == [
        (500, "ann", "reminder"),
        (500, "bo", "next in line"),
        (500, "cy", "next in line"),
    ]


@pytest.mark.parametrize("review", [decided(URGENT, "dismissed", 1), replace(URGENT, is_past=True)])
def test_a_decided_or_past_alert_pages_nobody(review):
    assert plan(review, [], SETTINGS, 0, 99 * MINUTE) == ([], None)


def test_the_chain_goes_on_past_an_escalation_that_is_not_delivered():
    review, deliveries = decided(URGENT, "escalated", 1, is_interim=True), []
    sent(URGENT, [0], deliveries)
    assert sent(review, range(1, 21), deliveries, dead={"cy"}) == [
        (1, "cy", "escalated"),
        (10, "ann", "reminder"),
        (20, "bo", "next in line"),
    ]
    review = decided(review, "acknowledged", 21, action="not_reached", is_interim=True)
    (pending,) = plan(review, deliveries, SETTINGS, 0, 22 * MINUTE).pending
    assert (pending.recipient, pending.reason) == ("cy", "escalated")
    review = decided(review, "acknowledged", 23, action="reached")
    assert plan(review, deliveries, SETTINGS, 0, 99 * MINUTE) == ([], None)


def test_joining_events_page_at_once_and_then_every_five_minutes_and_delay_no_turn():
    review, deliveries = URGENT, []
    log = sent(review, [0], deliveries)
    for minute in range(1, 21):
        review = joined(review, minute)
        log += sent(review, [minute], deliveries)
    assert log == [
        (0, "ann", "raised"),
        *((minute, "ann", "joined") for minute in (1, 6, 10, 15, 20)),  # 10 is the reminder's turn.
        (20, "bo", "next in line"),
    ]
    assert plan(joined(review, 21), deliveries, SETTINGS, 0, 21 * MINUTE).next_step == 25 * MINUTE


def test_a_late_event_starts_the_reminders_again_and_reaches_whom_it_was_escalated_to():
    settings, deliveries = replace(SETTINGS, chain=("ann",)), []
    review = decided(URGENT, "escalated", 1, is_interim=True)
    sent(review, range(600), deliveries, settings=settings)
    assert sent(joined(review, 600), range(600, 611), deliveries, settings=settings) == [
        (600, "ann", "joined"),
        (600, "cy", "joined"),
        (610, "ann", "reminder"),
    ]


def test_an_alert_that_is_corrected_to_nothing_is_told_once():
    review = replace(joined(URGENT, 0, adds_risk=False), is_corrected=True)
    assert sent(review, range(99)) == [(0, "ann", "raised")]


def test_a_reopened_alert_starts_its_chain_again():
    deliveries = []
    sent(URGENT, range(25), deliveries)
    review = decided(decided(URGENT, "dismissed", 25), "reopened", 100)
    assert sent(review, range(100, 121), deliveries) == [
        (100, "ann", "reopened"),
        (110, "ann", "reminder"),
        (120, "bo", "next in line"),
    ]


def test_other_kinds_are_sent_once_and_again_for_each_worsening_and_escalation():
    review, deliveries = TEXT, []
    assert sent(review, range(99), deliveries) == [(0, "desk", "raised")]
    for at in (100, 200):
        review = decided(review, "escalated", at)
        assert sent(review, [at, at + 1], deliveries) == [(at, "cy", "escalated")]
        worse = Worsening((at + 2) * MINUTE, len(review.decisions), 8, 16)
        review = replace(review, worsenings=(*review.worsenings, worse))
        assert sent(review, [at + 2, at + 50], deliveries) == [(at + 2, "desk", "worse")]


def test_an_escalation_from_before_notifications_were_on_is_not_sent():
    assert sent(decided(TEXT, "escalated", 1), [3], on_since=2 * MINUTE) == []


def test_the_wait_doubles_up_to_a_minute():
    waits = [backoff(failures) for failures in (0, 1, 2, 6, 7, 10**6)]
    assert waits == [0, 1, 2, 32, 60, 60]


def test_a_route_that_is_left_out_goes_to_everyone():
    assert SETTINGS.recipients_of("behavior") == SETTINGS.recipients_of("system") == tuple(PEOPLE)
    assert replace(SETTINGS, routes={"urgent": "desk"}).recipients_of("urgent") == ("ann", "desk")


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({"chain": ["anne"]}, "'anne', which is not under"),
        ({"chain": ["ann", "ann"]}, "twice"),
        ({"routes": {"txet": "ann"}}, "no route 'txet'"),
        ({"routes": {"text": "json://u:s3cret@host"}}, "not under"),
        ({"routes": {"urgent": []}}, "at least one"),
        ({"recipients": {"ann": "s3cret@study.example"}}, "needs an Apprise URL"),
        ({"console_url": "study.example"}, "console_url"),
        ({"after_minutes": 0}, "after_minutes"),
    ],
)
def test_a_mistake_in_the_study_file_is_named(table, cause):
    with pytest.raises(msgspec.ValidationError, match=cause) as raised:
        msgspec.convert({"recipients": PEOPLE} | table, NotifySettings)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("kind", "task", "simulated", "title"),
    [
        ("text", "anorexia", False, "an anorexia alert"),
        ("text", "anorexia", True, "a simulated anorexia alert"),
        ("text", "self_harm", False, "a self-harm alert"),
        ("urgent", "self_harm", False, "an urgent alert"),
    ],
)
def test_titles_are_grammatical(kind, task, simulated, title):
    message = Messages("s", "https://x").about_alert("1", kind, task, "raised", simulated=simulated)
    assert message.title == f"s: {title}"
