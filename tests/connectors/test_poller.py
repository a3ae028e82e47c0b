import json
import logging
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta

import pytest
from msgspec.structs import replace
from pydantic import SecretStr

from lowtide.admin.dead_letters import read_dead_letters
from lowtide.admin.rebuild import request_rebuild
from lowtide.cli.status import describe_status
from lowtide.client import Post, Withdrawal
from lowtide.config import Study
from lowtide.connectors import poller as poller_module
from lowtide.connectors import polling
from lowtide.connectors.connector import Account, NeedsAttention, Page, RateLimited, ServiceDown
from lowtide.connectors.linking import link, unlink
from lowtide.connectors.poller import Poller
from lowtide.connectors.polling import why_idle
from lowtide.connectors.scheduler import THREADS_PER_HOST, retry_after
from lowtide.events.inputs import DAY_MS, MAX_POST_CHARACTERS, milliseconds
from lowtide.events.topics import partition_of
from lowtide.export.files import stored_details
from lowtide.kafka.writer import SharedWriter
from lowtide.monitoring.metrics import StudyCollector
from lowtide.results.reader import is_known
from lowtide.status.links import all_links, links_of, service_statuses
from lowtide.status.summary import read_status
from lowtide.store import Conflict, lifecycle
from lowtide.store.links import LINKS, LinkStore, PollState, Scope
from lowtide.store.study.services import PollerStore
from tests.backups import back_up, restore
from tests.connectors.polling import KEY, POSTED, SERVICE, START, Gate, Polled
from tests.samples import at
from tests.studies import Folded


@pytest.fixture
def polled(live, monkeypatch):
    monkeypatch.setattr("lowtide.service.HEARTBEAT_S", 0.1)
    monkeypatch.setattr(polling, "_SOON_S", 0.05)
    with ExitStack() as stack:
        yield Polled(live(partitions=1), stack)


def raising(error):
    def hook():
        raise error

    return hook


def test_a_long_history_comes_once_over_several_polls_and_a_bad_event_is_a_dead_letter(polled):
    texts = [f"text {number:02}" for number in range(2 * polling.PAGES_PER_POLL - 2)]
    polled.link("ann", ["x" * (MAX_POST_CHARACTERS + 1), "\ud800", *texts])
    assert is_known(polled.store, "ann")
    polled.until(lambda: polled.status("ann").succeeded_at)
    assert [poll.cursor for poll in polled.diary.polls[:2]] == [None, b"20"]
    assert polled.posts() == [("ann", text) for text in [*texts, "\ufffd"]]
    letters = [(each.participant, each.code) for each in read_dead_letters(polled.connections)]
    assert letters == [("ann", "invalid_message")]
    assert polled.diary.polls[0].sent.get(["0", "99"]) == [b"seen", None]
    assert polled.diary.polls[0].account.token == "secret-id-ann"
    assert b"secret" not in polled.live.dump()


def test_the_cursor_waits_for_kafka(polled, monkeypatch):
    polled.link("ann", ["one"])
    with monkeypatch.context() as outage:
        outage.setattr(SharedWriter, "write", lambda *_: raising(ConnectionError())())
        polled.until(lambda: polled.status("ann").problem)
        assert "Kafka" in polled.status("ann").problem
        assert polled.state("ann").cursor is None and b"seen" not in polled.live.dump()
    polled.until(lambda: polled.status("ann").succeeded_at)
    assert polled.posts() == [("ann", "one")] and polled.status("ann").problem is None


@pytest.mark.parametrize("moment", ["in the request", "while Kafka takes the page"])
def test_a_poll_that_races_a_withdrawal_writes_nothing_back(polled, monkeypatch, moment):
    gate = Gate()
    polled.link("leaver", ["one"], account="x1")
    if moment == "in the request":
        polled.diary.hooks["x1"] = gate
    else:
        monkeypatch.setattr(SharedWriter, "_send", lambda *_: gate())
    polled.until(lambda: gate.waiting)
    polled.withdraw("leaver")
    assert len(polled.waiting_tokens()) == 1
    gate.open()
    gate.waiting[0].join()
    assert not [word for word in (b"leaver", b"@x1", b"seen") if word in polled.live.dump()]
    assert polled.posts() == []
    polled.until(lambda: not polled.waiting_tokens())
    assert polled.diary.revoked == ["secret-x1"]
    with pytest.raises(ValueError, match="withdrawn"):
        polled.link("leaver")


def test_a_withdrawal_that_races_a_linking_is_tried_again(polled):
    partition = polled.store.partition(0)
    commit = partition.begin()
    lifecycle.withdraw(commit, "ann")
    polled.link("ann")
    with pytest.raises(Conflict):
        commit.run()


def test_a_revocation_is_retried_and_at_last_given_up(polled, monkeypatch):
    tries = []

    def refuse():
        tries.append(1)
        raise ServiceDown("Down.")

    polled.diary.revoking = refuse
    polled.link("ann", ["one"])
    polled.until(lambda: polled.status("ann").succeeded_at)
    unlink(polled.store, "ann", SERVICE)
    polled.until(lambda: len(tries) > 1)
    assert links_of(polled.store, "ann") == [] and b"seen" not in polled.live.dump()
    assert len(polled.waiting_tokens()) == 1
    monkeypatch.setattr(poller_module, "REVOKE_WITHIN_MS", 0)
    polled.until(lambda: not polled.waiting_tokens())
    assert polled.diary.revoked == []


def test_an_account_has_one_participant_and_linking_it_again_revokes_nothing(polled):
    polled.link("ann", ["one"], account="7")
    with pytest.raises(ValueError, match="another participant"):
        polled.link("bob", account="7", server="moved")
    assert not is_known(polled.store, "bob")

    polled.until(lambda: polled.status("ann").succeeded_at)
    polled.link("ann", account="7")
    assert polled.state("ann").cursor == b"1" and polled.waiting_tokens() == []
    polled.link("ann", account="8")
    assert polled.state("ann").cursor is None and len(polled.waiting_tokens()) == 1
    polled.link("dee", account="7")
    assert polled.waiting_tokens() == []


def test_polling_follows_the_enrolment(polled):
    polled.study = replace(polled.study, timezone="Asia/Tokyo")
    polled.link("ann", ["one"])
    polls = polled.diary.polls
    polled.until(lambda: polled.status("ann").succeeded_at)
    linked, nine_hours = milliseconds(polled.status("ann").linked_at), 9 * 3_600_000
    assert polls[0].since == (linked + nine_hours) // DAY_MS * DAY_MS - nine_hours

    def first_poll_from(since):
        polled.until(lambda: polls[-1].since == since and not polled.state("ann").has_more)
        return next(poll for poll in polls if poll.since == since)

    polled.enrol("ann", start=START)
    assert first_poll_from(at("2026-02-28T15:00")).cursor is None
    polled.enrol("ann", start=date(2026, 3, 2))
    assert first_poll_from(at("2026-03-01T15:00")).cursor == b"1"

    for enrolment, reason in (
        ({"start": START, "sources": ("phone",)}, "no consent"),
        ({"start": datetime.now(UTC).date() + timedelta(days=3)}, "not begun"),
        ({"start": START, "end": date(2026, 3, 9)}, "has ended"),
    ):
        polled.enrol("ann", **enrolment)
        polled.until(lambda reason=reason: reason in (polled.status("ann").idle or ""))
    assert (polls[-1].cursor, polls[-1].until) == (None, at("2026-03-09T15:00"))
    assert all(poll.sources == {"posts"} for poll in polls)


def test_polling_outlasts_the_enrolment_by_three_days():
    scope = Scope(0, 10 * DAY_MS, frozenset({"steps"}))
    current = PollState(has_more=False, succeeded_at=12 * DAY_MS)
    assert why_idle(scope, current, 13 * DAY_MS - 1) is None
    assert why_idle(scope, current, 13 * DAY_MS)
    behind = replace(current, succeeded_at=9 * DAY_MS)
    assert why_idle(scope, behind, 20 * DAY_MS) is None
    assert why_idle(scope, replace(behind, failures=30), 20 * DAY_MS)


def test_failing_and_hanging_links_delay_nobody_and_show_in_the_status(polled, caplog):
    gate, hooks = Gate(), polled.diary.hooks
    for number in range(40):
        polled.link(f"hung{number}", server="hanging")
        hooks[f"id-hung{number}"] = gate
    for person, error in (("bob", NeedsAttention("Link again.")), ("cyd", KeyError("private"))):
        polled.link(person)
        hooks[f"id-{person}"] = raising(error)
    polled.link("zoe", ["one"])
    with caplog.at_level(logging.DEBUG, "lowtide"):
        polled.until(lambda: polled.status("zoe").succeeded_at and polled.status("cyd").problem)
    assert len(gate.waiting) == 1
    status = read_status(polled.live.cluster, polled.store)
    gate.open()
    printed = describe_status(status, polled.connections)
    assert "Links to mastodon: 41 working, 2 failing, 0 idle" in printed
    assert "the mastodon link of bob (last success: never). Link again." in printed
    assert "KeyError" in printed and "private" not in printed + "".join(caplog.messages)
    assert status.poller == "running" and not [each for each in status.problems if "oll" in each]
    families = {family.name: family.samples for family in StudyCollector(lambda: status).collect()}
    assert [sample.value for sample in families["lowtide_links"]] == [41, 2, 0]
    assert len(families["lowtide_link_age_seconds"]) == 1

    polled.until(lambda: polled.status("hung0").succeeded_at)
    again = Gate()
    hooks.update({f"id-hung{number}": again for number in range(40)})
    polled.until(lambda: len(again.waiting) == THREADS_PER_HOST)
    polled.diary.texts["id-zoe"].append("two")
    polled.until(lambda: polled.state("zoe").cursor == b"2")
    assert len(again.waiting) == THREADS_PER_HOST
    again.open()


def test_requests_keep_to_the_limit_and_everyone_is_served(polled):
    polled.diary.limit = "10 per 1 second"
    for number in range(7):
        polled.link(f"p{number}", ["one", "two"])
    polled.until(lambda: all(each.succeeded_at for each in all_links(polled.store)))
    # The 21 requests that are needed cannot fit in two windows.
    times = sorted(time for _, time in polled.diary.requests)
    assert len(times) >= 21 and times[20] - times[0] > 1.5
    assert len(polled.posts()) == 14 and not any(each.problem for each in all_links(polled.store))


def test_a_pause_holds_for_the_whole_server_and_outlasts_a_restart(polled):
    polled.link("ann")
    polled.diary.hooks["id-ann"] = raising(RateLimited(600))
    polled.until(lambda: polled.status("ann").problem)
    polled.link("bob")
    polled.link("cyd", server="elsewhere")

    def asked(person):
        return [account for account, _ in polled.diary.requests].count(f"id-{person}")

    polled.until(lambda: asked("cyd") > 2)
    assert (asked("ann"), asked("bob")) == (1, 0)
    polled.poller.stop()
    polled.start()
    polled.until(lambda: asked("cyd") > 6)
    assert (asked("ann"), asked("bob")) == (1, 0)


def test_backoff_doubles_with_jitter_up_to_an_hour():
    for failures, longest in ((1, 30), (2, 60), (5, 480), (10_000, 3600)):
        waits = {retry_after(ServiceDown(), failures, 900).wait_s for _ in range(20)}
        assert len(waits) > 1 and longest / 2 <= min(waits) <= max(waits) <= longest


@pytest.mark.parametrize(("key", "words"), [(None, "is not set"), ("w" * 32, "is not the key")])
def test_a_missing_or_wrong_key_is_a_problem(polled, key, words):
    polled.link("ann", ["one"])
    other = polled.connections.model_copy(update={"token_key": key and SecretStr(key)})
    polled.start(other)
    polled.until(lambda: polled.status("ann").problem and polled.poller.health.healthy().problems)
    assert f"LOWTIDE_TOKEN_KEY {words}" in polled.status("ann").problem
    assert any(words in each for each in read_status(polled.live.cluster, polled.store).problems)
    if key is None:
        with pytest.raises(ValueError, match=words):
            link(polled.store, other, "bob", SERVICE, Account("b", token="t"))
        link(polled.store, other, "bob", SERVICE, Account("b"))
    polled.poller.stop()
    polled.start()
    polled.until(lambda: polled.status("ann").succeeded_at)


def test_a_second_poller_stands_by_and_one_with_no_service_idles(polled):
    idle = Poller(polled.connections, Study())
    idle.step()
    assert PollerStore(polled.store).read() is None and not idle.health.healthy().problems

    first = polled.start()
    first.step()
    polled.link("ann", ["one"])
    second = polled.start()
    for _ in range(5):
        second.step()
        second.wait(0.02)
    assert polled.diary.polls == []
    first.stop()
    polled.until(lambda: polled.status("ann").succeeded_at)


def test_a_studys_own_service_leaves_out_those_who_have_withdrawn(polled):
    class Register:
        failure = None

        def poll(self, cursor, now, sent):
            if self.failure:
                raise self.failure
            if not cursor:
                people = ("ann", "leaver")
                posts = [Post(person, "1", POSTED, "one") for person in people]
                yield Page(posts, b"1", {person: {"1": b"seen"} for person in people})
            self.seen = sent("ann").scan(0, 10)

    polled.withdraw("leaver")
    polled.start(redcap=(register := Register()))
    polled.until(lambda: any(each.succeeded_at for each in service_statuses(polled.store)))
    assert register.seen == (0, {"1": b"seen"}) and b"leaver" not in polled.live.dump()
    register.failure = ServiceDown("It is down.")
    polled.until(lambda: PollerStore(polled.store).state_of("redcap").failures >= 3)
    problems = read_status(polled.live.cluster, polled.store).problems
    assert "Polls of redcap keep failing. It is down." in problems
    assert polled.posts() == [("ann", "one")]


def test_links_are_in_copies_and_backups_and_outlast_a_rebuild(new_connections, tmp_path):
    connections = new_connections(token_key=KEY)
    study = Folded(connections, Study())
    store, links = study.store, LinkStore(study.store.partition(0))
    mover = next(person for person in ("ann", "bob", "cyd", "dee") if partition_of(person, 3))
    for person in (mover, "leaver"):
        link(store, connections, person, SERVICE, Account(person, f"@{person}", token="secret"))
        links.advance(
            LINKS.of(store.partition(0), person)[SERVICE], PollState(cursor=b"7"), {"post": b"\x01"}
        )
    token = LINKS.of(store.partition(0), mover)[SERVICE].account.token

    def copy():
        return {part: stored_details(store, Study(), mover)[part] for part in ("links", "fetched")}

    before = copy()
    assert before["links"][SERVICE]["account"]["handle"] == f"@{mover}"
    assert before["links"][SERVICE]["account"]["token"] is True
    assert before["fetched"] == {"mastodon/post": "01"} and json.dumps(before["links"])

    back_up(store, tmp_path / "backup")
    study.send([Withdrawal("leaver", 0)])
    assert b"leaver" not in study.dump(outbox=False) and len(links.revocations()) == 1
    request_rebuild(store, 1)
    study.restart(study.study).catch_up()
    assert copy() == before

    store = new_connections().open_store()
    restore(store, tmp_path / "backup", [Withdrawal("leaver")])
    request_rebuild(store, 3)
    assert copy() == before
    assert [each.account.token for part in store for each in LinkStore(part).everyones()] == [token]
    assert sum(len(LinkStore(part).revocations()) for part in store) == 1
