"""A small connector whose posts a test holds, and a poller that the test steps."""

import threading
import time
from collections import defaultdict
from datetime import date
from unittest.mock import patch

from msgspec.structs import replace
from pydantic import SecretStr

from lowtide.client import Post
from lowtide.config import Study
from lowtide.config.connectors import ConnectSettings, MastodonSettings, RedcapSettings
from lowtide.connectors.connector import Account, Page
from lowtide.connectors.linking import link
from lowtide.connectors.poller import Poller
from lowtide.events import topics
from lowtide.events.decoding import decode
from lowtide.results.reader import partition_for
from lowtide.status.links import links_of
from lowtide.store import lifecycle
from lowtide.store.links import LINKS, LinkStore
from lowtide.store.participants import ENROLMENT, StoredEnrolment
from tests.samples import at

KEY, SERVICE = SecretStr("k" * 32), "mastodon"
POSTED = at("2026-03-02T12:00")
START = date(2026, 3, 1)


class Diary:
    """One page for each text of an account. `hooks` run, by account, in each request."""

    sources, limit = ("posts",), "10000 per 1 second"

    def __init__(self):
        self.texts, self.hooks = defaultdict(list), {}
        self.polls, self.requests, self.revoked = [], [], []
        self.revoking = lambda: None

    def poll(self, poll):
        self.polls.append(poll)
        texts, index = self.texts[poll.account.id], int(poll.cursor or 0)
        while True:
            poll.before_request(poll.account.server)
            self.requests.append((poll.account.id, time.monotonic()))
            self.hooks.get(poll.account.id, lambda: None)()
            if index == len(texts):
                return
            post, index = Post(poll.participant, str(index), POSTED, texts[index]), index + 1
            yield Page([post], b"%d" % index, {poll.participant: {post.id: b"seen"}})

    def revoke(self, token):
        self.revoking()
        self.revoked.append(token)


class Gate:
    """Holds every thread that calls it, until it is opened."""

    def __init__(self):
        self.waiting, self._open = [], threading.Event()
        self.open = self._open.set

    def __call__(self):
        self.waiting.append(threading.current_thread())
        self._open.wait(60)


class Polled:
    """A live study with no worker, whose links are polled every 60 ms."""

    def __init__(self, live, stack):
        self.live, self.store, self._stack, self.diary = live, live.store, stack, Diary()
        self.connections = live.connections.model_copy(update={"token_key": KEY})
        self.study = Study(connect=ConnectSettings(mastodon=MastodonSettings(every_minutes=0.001)))
        self.poller = None

    def start(self, connections=None, redcap=None):
        connectors, study = {SERVICE: self.diary}, self.study
        if redcap:
            settings = RedcapSettings(url="http://127.0.0.1:1/api/", every_minutes=0.001)
            study = replace(study, connect=replace(study.connect, redcap=settings))
            connectors["redcap"] = redcap
        with patch("lowtide.connectors.poller.open_connector", lambda name, *_: connectors[name]):
            self.poller = Poller(connections or self.connections, study)
        self._stack.callback(self.poller.stop)
        return self.poller

    def until(self, is_done):
        poller, deadline = self.poller or self.start(), time.monotonic() + 60
        while not is_done():
            assert time.monotonic() < deadline
            poller.step()
            poller.wait(0.02)

    def link(self, person, texts=(), server="home", account=None):
        account = account or f"id-{person}"
        self.diary.texts[account] += texts
        linked = Account(account, f"@{account}", server, f"secret-{account}")
        link(self.store, self.connections, person, SERVICE, linked)

    def enrol(self, person, **enrolment):
        partition = partition_for(self.store, person)
        commit = partition.begin()
        ENROLMENT.save(commit, {person: StoredEnrolment(**enrolment)})
        commit.run()

    def withdraw(self, person):
        partition = partition_for(self.store, person)
        commit = partition.begin()
        lifecycle.withdraw(commit, person)
        commit.run()
        # As the relay would, since the tombstones' keys name the person.
        partition.mark_published(partition.unpublished(None)[0])

    def status(self, person):
        return links_of(self.store, person)[0]

    def state(self, person):
        return LINKS.of(partition_for(self.store, person), person)[SERVICE].state

    def waiting_tokens(self):
        return [each for part in self.store for each in LinkStore(part).revocations().values()]

    def posts(self):
        events = (decode(r.value, POSTED)[0] for r in self.live.records(topics.POSTS))
        return sorted((post.participant, post.text) for post in events if post)
