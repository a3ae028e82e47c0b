"""Simulated files of each kind that `lowtide send` reads."""

import csv
import json
from datetime import timedelta
from random import Random

from openpyxl import Workbook

from benchmarks.posts import texts
from benchmarks.workload import DAY, FIRST_MIDNIGHT, MINUTE
from lowtide.events.inputs import moment

PEOPLE = 10


def _rows(count, every_ms=MINUTE, people=PEOPLE):
    """Yield (participant, time, a number under 100) for one person after another."""
    rng = Random(count)
    for person in range(people):
        for step in range(count // people):
            time = moment(FIRST_MIDNIGHT + step * every_ms)
            yield f"file-{count}-{person}", time, rng.randrange(100)


def _posts(count, people=1):
    rows = _rows(count, 10 * MINUTE, people)
    for number, ((person, time, _), text) in enumerate(zip(rows, texts(count, words=30))):  # noqa: B905
        yield person, time, number + 1, text


def _csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


def _fitabase(time):
    return f"{time.month}/{time.day}/{time.year} {time.hour % 12 or 12}:{time:%M:%S %p}"


def fixes(count):
    for person, time, n in _rows(count, 5 * MINUTE):
        yield int(time.timestamp() * 1000), person, 59.9 + n / 1e6, 10.7 + time.hour / 1e3, 5 + n


FIX_COLUMNS = "timestamp device_id double_latitude double_longitude accuracy"


def aware(path, count):
    _csv(path, FIX_COLUMNS, fixes(count))


def workbook(path, count):
    book = Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in (FIX_COLUMNS.split(), *fixes(count)):
        sheet.append(row)
    book.save(path)


def fitabase(path, count):
    rows = ((person, _fitabase(time), n) for person, time, n in _rows(count))
    _csv(path, "Id ActivityMinute Steps", rows)


def takeout(path, count):
    rows = ((time.isoformat(), 50 + n, "Watch") for _, time, n in _rows(count, 5000, 1))
    _csv(path, "timestamp beats_per_minute data_source", rows)


def fitbit_json(path, count):
    rows = _rows(count, people=1)
    minutes = [{"dateTime": f"{time:%m/%d/%y %H:%M:%S}", "value": str(n)} for _, time, n in rows]
    path.write_text(json.dumps(minutes))


def google_health(path, count):
    def point(start, steps):
        end = start + timedelta(minutes=1)
        interval = {"startTime": start.isoformat(), "endTime": end.isoformat()}
        return {"steps": {"interval": interval, "count": str(steps)}}

    points = [point(time, n) for _, time, n in _rows(count, people=1)]
    path.write_text(json.dumps({"dataPoints": points}))


def events(path, count):
    messages = (
        {
            "type": "steps",
            "participant": person,
            "samples": [{"time": time.isoformat(), "steps": n}],
        }
        for person, time, n in _rows(count)
    )
    path.write_text("\n".join(map(json.dumps, messages)))


def labels(path, count):
    rows = _rows(count, DAY, count // 10)
    answers = ((person, time.date(), "PHQ-9", n % 28) for person, time, n in rows)
    _csv(path, "participant date instrument score", answers)


def roster(path, count):
    rows = ((person, time.date()) for person, time, _ in _rows(count, people=count))
    _csv(path, "participant start", rows)


def posts(path, count):
    _csv(path, "participant time id text", _posts(count, PEOPLE))


def reddit(path, count):
    rows = ((n, f"{time:%F %T} UTC", "walking", text) for _, time, n, text in _posts(count))
    _csv(path, "id date subreddit body", rows)


def x(path, count):
    tweets = [
        {"tweet": {"id_str": str(n), "created_at": f"{time:%a %b %d %T %z %Y}", "full_text": text}}
        for _, time, n, text in _posts(count)
    ]
    path.write_text(f"window.YTD.tweets.part0 = {json.dumps(tweets)}")


def mastodon(path, count):
    notes = (
        {"id": str(n), "published": time.isoformat(), "to": ["Public"], "content": f"<p>{text}</p>"}
        for _, time, n, text in _posts(count)
    )
    path.write_text(json.dumps({"orderedItems": [{"type": "Create", "object": n} for n in notes]}))


def erisk(path, count):
    writings = "".join(
        f"<WRITING><DATE>{time:%F %T}</DATE><TEXT>{text}</TEXT></WRITING>\n"
        for _, time, _, text in _posts(count)
    )
    path.write_text(f"<INDIVIDUAL><ID>erisk-{count}</ID>\n{writings}</INDIVIDUAL>")


def documents(path, count):
    kinds = ("control", "depression")
    _csv(path, "label text", ((kind, text) for kind in kinds for text in texts(count // 2, kind)))


# What writes each kind, its file's name, and the rows of a large one.
KINDS = {
    "AWARE's fixes": (aware, "locations.csv", 200_000),
    "fixes in a workbook": (workbook, "locations.xlsx", 20_000),
    "Fitabase's minutes": (fitabase, "minuteStepsNarrow.csv", 200_000),
    "Takeout's heart rate": (takeout, "heart_rate_2025-01-01.csv", 200_000),
    "Fitbit's JSON": (fitbit_json, "steps-2025-01-01.json", 100_000),
    "Google Health's points": (google_health, "points.json", 100_000),
    "JSON Lines": (events, "events.jsonl", 100_000),
    "a table of posts": (posts, "diary.csv", 10_000),
    "Reddit's archive": (reddit, "comments.csv", 10_000),
    "X's archive": (x, "tweets.js", 10_000),
    "Mastodon's archive": (mastodon, "outbox.json", 10_000),
    "eRisk's XML": (erisk, "subject.xml", 10_000),
    "questionnaires": (labels, "labels.csv", 10_000),
    "a roster": (roster, "roster.csv", 1_000),
}
