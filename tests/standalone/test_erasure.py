"""What was taken back is in no file of `up --data` once its clocks are 15 days on.

`later.c` moves the clock of every process, Kafka's and Redis's too.
"""

import gzip
import io
import os
import shutil
import struct
import subprocess
from contextlib import suppress
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import zstandard
from kafka import KafkaProducer
from kafka.record import MemoryRecords

from lowtide.client import (
    Enrolment,
    Label,
    Location,
    LocationSample,
    Post,
    PostDeleted,
    Producer,
)
from lowtide.config import Connections
from lowtide.events.decoding import encode
from lowtide.kafka.admin import Cluster
from lowtide.status.progress import ProgressTracker
from lowtide.store.study.archiver import ArchiverStore
from tests.samples import DAY, HOUR, LOW_POST, at, posts, random_events
from tests.servers import kafka_back_end
from tests.studies import Stored, clean_environment, lowtide
from tests.up import eventually, running_up

NOON, LEAVER = at("2026-03-02T12:00"), "leaver-7Q"
ANSWERS = [3, 1, 2, 0, 3, 1, 2, 0, 3]
STAYING = [*random_events(5, ["ann", "bob"]), *posts("bob", [LOW_POST] * 6)]
STAYING += [Label("bob", "depression", NOON, instrument="PHQ-9", score=12)]


def fixes(person, day, latitude):
    times = (NOON + day * DAY + n * HOUR for n in range(3))
    return Location(person, [LocationSample(time, latitude, 10.7) for time in times])


def spellings(latitude):
    """As text, and as Redis stores it."""
    return str(latitude).encode(), struct.pack("<i", round(latitude * 1e7))


def unpacked(path):
    """Return a file's bytes, and those of all that is compressed in it."""
    content = path.read_bytes()
    parts = [str(path).encode(), content]
    if path.suffix == ".parquet":
        parts.append(pd.read_parquet(io.BytesIO(content)).to_csv().encode())
    elif content.startswith(b"\x1f\x8b"):
        parts.append(content := gzip.decompress(content))
    elif path.suffix == ".log" and path.stem.isdigit():
        with suppress(Exception):  # Kafka's own logs are of another kind.
            batches = MemoryRecords(content)
            while batches.has_next():
                parts += [(r.key or b"") + (r.value or b"") for r in batches.next_batch()]
    for frame in content.split(zstandard.FRAME_HEADER)[1:]:
        with suppress(zstandard.ZstdError):
            reader = zstandard.ZstdDecompressor().decompressobj()
            parts.append(reader.decompress(zstandard.FRAME_HEADER + frame))
    return b"\n".join(parts)


def found(folder, wanted):
    """Return the files that hold each of `wanted`, a tuple of spellings."""
    places = {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            content = unpacked(path)
            for each in wanted:
                if any(spelling in content for spelling in each):
                    places.setdefault(each, []).append(str(path.relative_to(folder)))
    return places


def settled():
    connections = Connections()
    store = connections.open_store()
    with Cluster(connections) as cluster:
        ProgressTracker(cluster, store).settle()
    return store


def export(folder, name):
    out = folder.parent / name
    done = lowtide(
        "export", "--raw", "--out", out, "--person", "ann", "--person", "bob", cwd=folder
    )
    assert done.returncode == 0, done.stderr
    names = (
        "features.csv",
        "labels.csv",
        "text_scores.csv",
        "alerts.jsonl",
        "samples_location.parquet",
    )
    return {name: (out / name).read_bytes() for name in names}


def days_on(days, folder):
    """Return the variable that moves the date of a process and its children."""
    library, source = folder / "later.so", Path(__file__).with_name("later.c")
    subprocess.run(["cc", "-shared", "-fPIC", f"-DDAYS={days}", "-o", library, source], check=True)
    return {"LD_PRELOAD": str(library)}


@pytest.mark.slow
def test_fifteen_days_after_a_withdrawal_a_deletion_and_a_narrowing(tmp_path, monkeypatch):
    if kafka_back_end() != "java" or not shutil.which("cc"):
        pytest.skip("it needs Apache Kafka and a C compiler")
    folder = tmp_path / "study"
    folder.mkdir()
    (folder / "study.toml").write_text("[topics]\npartitions = 2\n")
    for name in os.environ.keys() - clean_environment().keys():
        monkeypatch.delenv(name)
    erased = {
        (LEAVER.encode(),),
        (b"wisteria",),
        (encode(ANSWERS), bytes(ANSWERS)),
        spellings(61.2345678),
        (b"marzipan",),
        (b"https://x/@ann/9",),
        (b"quince",),
        spellings(62.3456789),
        spellings(63.4567891),
    }
    kept = {(b"bob",), (b"nutmeg",), spellings(64.5678912)}

    with running_up(folder, "--study", "study.toml") as up:
        with Producer() as producer:
            for event in (
                *STAYING,
                fixes(LEAVER, 0, 61.2345678),
                *posts(LEAVER, [f"{LOW_POST} I want to die, wisteria."] * 5),
                Label(LEAVER, "depression", NOON, instrument="PHQ-9", items=ANSWERS),
                Post("ann", "https://x/@ann/9", NOON, "I want to die, marzipan."),
                fixes("cyd", 0, 62.3456789),
                fixes("cyd", 3, 64.5678912),
                *posts("cyd", ["I want to die, quince."]),
                *posts("cyd", ["A nutmeg."], first=72),
            ):
                producer.send(event)
        settled()
        assert lowtide("purge", cwd=folder).returncode == 0  # So the archive has them too.
        with Producer() as producer:
            producer.send(PostDeleted("ann", "https://x/@ann/9"))
            producer.send(Enrolment("cyd", 1, date(2026, 3, 5)))
        assert lowtide("withdraw", LEAVER, cwd=folder).returncode == 0
        # A client that compresses, and knows of neither the withdrawal nor the enrolment.
        other = KafkaProducer(**Connections().kafka_options(), compression_type="gzip")
        for event in (fixes(LEAVER, 1, 61.2345678), fixes("cyd", 1, 63.4567891)):
            other.send("lowtide.phone", encode(event), event.participant.encode()).get()
        other.close()
        then = settled().now_ms()
        before = export(folder, "before")
        assert found(folder, erased).keys() == erased
        up.process.terminate()
        up.process.wait(120)

    with running_up(folder, variables=days_on(15, tmp_path)):
        store = Connections().open_store()
        eventually(lambda: ArchiverStore(store).read().purged_at > then + 14 * DAY)
        with suppress(AssertionError):
            eventually(lambda: not found(folder, erased), patience_s=30)  # Kafka takes seconds.
        assert found(folder, erased) == {}
        assert found(folder, kept).keys() == kept
        # Redis's rewritten file is compressed in a way of its own, and holds what Redis does.
        (tmp_path / "redis").mkdir()
        (tmp_path / "redis" / "keys").write_bytes(Stored.dump(SimpleNamespace(store=store)))
        assert found(tmp_path / "redis", erased) == {}
        assert export(folder, "after") == before
        assert "complete" in lowtide("rebuild", cwd=folder).stdout
        assert export(folder, "rebuilt") == before
        assert found(folder, erased) == {}
        assert lowtide("audit", "--out", "../audit.csv", cwd=folder).returncode == 0
        assert "(daily purge),,purged up to" in (tmp_path / "audit.csv").read_text()
