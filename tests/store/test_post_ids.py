import random
from types import SimpleNamespace

import pytest

from lowtide.events.decoding import InvalidRecord
from lowtide.store.links import LinkedAccount
from lowtide.store.post_ids import account_prefixes, pseudonymous_id, pseudonymous_refusal
from lowtide.store.reader import Reader
from tests.samples import at

NOW = at("2026-03-02T12:00")
STUDY, OTHER = (
    Reader(SimpleNamespace(redis=None, hash_key=key * 32), None) for key in (b"a", b"b")
)


def new(post_id, person="p", study=STUDY, time=NOW):
    return pseudonymous_id(study, person, post_id, time)


@pytest.mark.parametrize(
    "own", ["post-1", "7", "t3_x", "20260302", str(NOW), "diary/2026/3", "a:b"]
)
def test_an_id_that_its_sender_chose_stays(own):
    assert new(own) == own


@pytest.mark.parametrize(
    ("service", "sent"),
    [
        ("mastodon", "https://m.example/users/ana/statuses/114000000000000001"),
        ("mastodon", "https://m.example/ap/users/77/statuses/114000000000000001"),
        ("mastodon", "m.example/@ana/114000000000000001"),
        ("bluesky", "at://did:plc:abc/app.bsky.feed.post/3lqfwkxq2vk2a"),
        ("bluesky", "https://bsky.app/profile/ana.example/post/3lqfwkxq2vk2a"),
        ("x", "1764000000000000001"),
        ("x", "https://twitter.com/ana/status/20"),
        ("reddit", "t1_kx9zq1"),
        ("reddit", "https://www.reddit.com/r/a/comments/kx9zq1/"),
        ("web", "tag:m.example,2017-04-01:objectId=1:objectType=Status"),
        ("web", "HTTPS://ana.example/" + "é" * 236),
    ],
)
def test_one_that_leads_to_its_writer_shows_only_its_service(service, sent):
    found = new(sent)
    assert found.startswith(f"{service}-") and len(found) <= 256 and new(found) == found
    for other in (new(sent, person="q"), new(sent, study=OTHER)):
        assert {*other.split("-")} & {*found.split("-")} == {service}


def test_the_format_is_that_of_stored_ids():
    assert new("t3_abc") == "reddit-e91412c34d91-b3rsqgdcjqgr-60eff1674640"


def test_a_short_number_is_a_tweets_only_while_tweets_had_them():
    assert new("4815162342", time=at("2009-10-12T12:00")).startswith("x-")
    assert new("4815162342") == "4815162342"


def test_one_accounts_posts_keep_their_order():
    chance = random.Random(1)
    ends = {"".join(chance.choices("019az/é", k=chance.randint(1, 9))) for _ in range(500)}
    found = [new(f"https://ana.example/{end}") for end in sorted(ends)]
    assert found == sorted({*found})


def test_a_linked_accounts_prefixes_are_those_of_its_posts_alone():
    def owns(service, account, *ids):
        prefixes = account_prefixes(STUDY, "p", service, LinkedAccount(*account, b"", 0, ""))
        return [new(each).startswith(prefixes) for each in ids]

    ana = "77@m.example", "@Ana@short.example", "https://m.example"
    paths = "users/Ana/statuses/1", "ap/users/77/statuses/1", "objects/1", "users/anna/statuses/1"
    ids = [
        *(f"https://m.example/{path}" for path in paths),
        "https://n.example/users/Ana/statuses/1",
    ]
    assert owns("mastodon", ana, *ids) == [True, True, True, False, False]
    ids = (f"at://did:plc:{did}/app.bsky.feed.post/1" for did in ("abc", "abcd"))
    assert owns("bluesky", ("did:plc:abc", "", ""), *ids) == [True, False]


@pytest.mark.parametrize(
    "sent",
    [
        rb'{"type":"post","id":"https:\/\/m.example\/@ana\/1","text":5}',
        b'{"type":"post_deleted","id": 1764000000000000001}',
        b'{"type":"post","id":"https://m.example/@ana/1\xff\\ud800"}',
        b'{"type":"post","id":"https://m.example/@ana/',
    ],
)
def test_no_fault_of_form_keeps_an_address_in_a_dead_letter(sent):
    for study in (STUDY, None):
        kept = pseudonymous_refusal(study, InvalidRecord("", "", sent, "p")).original
        assert kept.startswith(b'{"type":"post') and b"@ana" not in kept and b"17640" not in kept
