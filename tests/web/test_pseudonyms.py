"""Nothing that staff or subscribers can get names the account behind a post."""

import json
import re
from contextlib import closing

from typer.testing import CliRunner

from lowtide.admin.dead_letters import read_dead_letters
from lowtide.cli import app
from lowtide.client import Post, PostDeleted
from lowtide.connectors.connector import Account
from lowtide.connectors.linking import link
from lowtide.events import topics
from lowtide.events.decoding import InvalidRecord, encode
from lowtide.events.outputs import DeadLetter, Origin
from lowtide.export.files import export_study
from lowtide.kafka.writer import RecordWriter
from lowtide.results.reader import partition_for
from lowtide.store.posts import POSTS
from lowtide.web.report import write_report
from tests.formats.write_addresses import NAMES, REFUSED, SKEET, TOOT, TWEET, URGENT
from tests.samples import HOUR, LOW_POST, numbered


def named(*outputs):
    text = " ".join(o.decode("latin-1") if isinstance(o, bytes) else o for o in outputs)
    return [name for name in NAMES if name in text]


def test_no_page_file_topic_or_command_leads_to_the_writer(console, tmp_path):
    study, store, now = console.study, console.store, console.store.now_ms()

    def run(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments)], env=study.environment)
        assert result.stdout, result.output
        return result.stdout

    account = Account("77@quiet.example", "@annika@quiet.example", "https://quiet.example")
    link(store, study.connections, "p", "mastodon", account)
    stems = TOOT, SKEET, TWEET, "t3_1kx9zq"
    sent = [
        Post("p", f"{stems[n % 4]}{n}", now - (9 - n) * HOUR, numbered(f"{URGENT} {LOW_POST}", n))
        for n in range(8)
    ]
    with closing(RecordWriter(study.connections)) as writer:
        writer.write(topics.POSTS, "p", REFUSED.replace(b"Hm.", URGENT.encode()))
        writer.flush()
    console.send([*sent, PostDeleted("p", sent[1].id)])
    note = {"id": sent[0].id, "published": "2026-03-02T12:00:00Z", "content": "Hm.", "to": "Public"}
    outbox, table = tmp_path / "outbox.json", tmp_path / "posts.csv"
    outbox.write_text(json.dumps({"orderedItems": [{"type": "Create", "object": note}]}))
    table.write_text(
        f"id,author,time,text\n{TOOT}8,annika,never,Hm.\n{sent[4].id},annika,{now},A\n"
    )
    assert "refused 1" in run("send", outbox, table, "--participant", "p")
    study.tracker.settle()
    assert len(POSTS.fields(partition_for(store, "p"), "p")) == 7  # Both files repeat a post.

    outputs = study.records(*topics.ALERTS, topics.SCORES, topics.DEAD_LETTERS)
    assert named(*(record.value or b"" for record in outputs)) == []
    alerts = console.reviewer.alert_links()
    assert len(alerts) >= 2
    pages = [*map(console.reviewer.page, ["/", "/participant?id=p", "/system", *alerts])]
    assert named(*pages) == [] and re.search(r"post <bdi>mastodon-\w+-", "".join(pages))
    assert "annika" in console.admin.page("/participant?id=p")
    write_report(store, study.study, tmp_path / "report.html")
    export_study(study.connections, store, study.study, tmp_path / "all", raw=True)
    files = [tmp_path / "report.html", *(tmp_path / "all").iterdir(), *study.folder.glob("*log")]
    assert named(*(file.read_bytes() for file in files)) == []
    (events := tmp_path / "posts.jsonl").write_bytes(b"\n".join(map(encode, sent)))
    explain = "text", "explain", "depression", events, "--participant", "p"
    assert named(run("alerts", "--json"), run(*explain)) == []

    with closing(RecordWriter(study.connections)) as writer:  # As an earlier release left one.
        old = DeadLetter.of(InvalidRecord("invalid", "Old.", REFUSED, "p"), Origin())
        writer.write(topics.DEAD_LETTERS, "p", encode(old))
        writer.flush()
    assert len(letters := [*map(encode, read_dead_letters(study.connections))]) == 3
    export_study(study.connections, store, study.study, tmp_path / "own", "p")
    messages = (tmp_path / "own" / "messages.jsonl").read_bytes()
    assert named(*letters, messages) == [] and sent[1].text.encode() not in messages
