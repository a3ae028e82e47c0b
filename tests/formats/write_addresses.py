"""Writes `addresses-<release>.backup`, a study whose posts' ids lead to their writer.

Run it by its path from a checkout of that release, with the release as its argument.
"""

import sys
from datetime import date
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from lowtide import client
from lowtide.config import Connections
from lowtide.events import topics
from lowtide.local.redis_server import LocalRedis
from tests.formats.write_fixtures import study_for
from tests.samples import DAY, HOUR, at
from tests.studies import Folded

FOLDER = Path(__file__).parent
NOON = at("2026-05-31T12:00")
TOOT = "https://quiet.example/users/annika/statuses/11400000000000000"
SKEET = "at://did:plc:z72i7hdynmk6r22z27h6tvur/app.bsky.feed.post/3lqfwkxq2vk2"
TWEET = "176400000000000000"
NAMES = ("quiet.example", "annika", "z72i7hdy", "1140000000", "1764000000", "1kx9zq", "4815162342")
URGENT = "I am going to kill myself tonight."

# In the model, each "sad" is worth 1 and each "fine" is worth 1 on the other side.
POSTS = [
    client.Post("p", "4815162342", at("2009-10-12T12:00"), "fine"),
    client.Post("p", f"{TOOT}1", NOON - 9 * HOUR, "sad sad"),
    client.Post("p", f"{TOOT}2", NOON - 8 * HOUR, f"sad sad sad. {URGENT}"),
    client.Post("p", f"{SKEET}a", NOON - 7 * HOUR, "sad sad sad sad"),
    client.Post("p", "post-1", NOON - 6 * HOUR, "fine fine"),
    client.Post("p", "t3_1kx9zq", NOON - 5 * HOUR, "sad"),
    *(client.Post("p", f"{TWEET}{n}", NOON, "sad " * n) for n in range(5, 10)),  # One thread.
]
REFUSED = b'{"type":"post","participant":"p","id":"%b9","time":"?","text":"Hm."}' % TOOT.encode()


def events(release):
    """The first release had no deletions or enrolments."""
    if release == "cc22348":
        return POSTS
    return [
        *POSTS,
        client.Post("p", f"{TOOT}3", NOON + HOUR, f"Truly. {URGENT}"),
        client.PostDeleted("p", f"{TOOT}3"),
        client.Post("q", f"{TOOT}4", NOON - 3 * DAY, f"sad. {URGENT}"),
    ]


def main(release):
    package = "upkeep" if release == "cc22348" else "admin"
    back_up = import_module(f"lowtide.{package}.backups").back_up
    with TemporaryDirectory() as folder, LocalRedis(Path(folder)) as redis:
        study = Folded(Connections(redis=redis.url), study_for(FOLDER / "model-v1.ss3"))
        study.send(events(release), batch=1).send_raw(topics.POSTS, [REFUSED])
        if release != "cc22348":
            study.send([client.Enrolment("q", NOON, date(2026, 5, 30))])
        back_up(study.store, FOLDER / f"addresses-{release}.backup")


if __name__ == "__main__":
    main(sys.argv[1])
