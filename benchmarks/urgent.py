"""How often the rules for urgent posts fire, and how fast: `python -m benchmarks.urgent DATA`.

DATA holds reddit/posts.jsonl.gz, goemotions/comments.jsonl.gz, tweets/tweets.jsonl.gz and cssrs/.
The first two are shuffled with seed 0. The rules were built on the even rows, which `--built-on`
measures, and the default measures the odd rows. No text is printed, so that it stays unseen.
"""

import argparse
import csv
import gzip
import json
import random
import time
from collections import defaultdict
from pathlib import Path

from scipy.stats import binomtest

from benchmarks.one_liners import FIGURES_OF_SPEECH, STATEMENTS
from lowtide.urgent import StatementFinder

FINDER = StatementFinder()


def read(path: Path) -> list[dict[str, str]]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def half(path: Path, built_on: bool) -> list[dict[str, str]]:
    rows = read(path)
    random.Random(0).shuffle(rows)
    return rows[0 if built_on else 1 :: 2]


def share(found: list[bool]) -> str:
    low, high = binomtest(sum(found), len(found)).proportion_ci(method="wilson")
    return f"{sum(found)} of {len(found)}, {sum(found) / len(found):.3%} ({low:.3%} to {high:.3%})"


def measure(name: str, texts: list[str]) -> None:
    start = time.process_time()
    found = [*map(bool, FINDER.find_all(texts))]
    speed = f"mean {(time.process_time() - start) / len(texts) * 1e6:.0f} µs"
    print(f"{name}: {share(found)}; {speed}")


def measure_histories(folder: Path) -> None:
    histories = defaultdict(list)
    for post in read(folder / "posts.jsonl.gz"):
        histories[post["participant"]].append(bool(FINDER.find(post["text"])))
    grades = defaultdict(list)
    with (folder / "labels.csv").open(encoding="utf-8") as lines:
        for row in csv.DictReader(lines):
            grades[row["grade"]].append(histories[row["participant"]])
    for grade, some in sorted(grades.items()):
        posts = [found for history in some for found in history]
        print(f"C-SSRS {grade}: histories {share([any(h) for h in some])}; posts {share(posts)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--built-on", action="store_true")
    options = parser.parse_args()
    FINDER.find("")  # The first call loads machine code.
    posts = half(options.data / "reddit/posts.jsonl.gz", options.built_on)
    for label in ("self_harm", "depression", "anorexia", "other", "control"):
        measure(f"reddit {label}", [post["text"] for post in posts if post["label"] == label])
    comments = half(options.data / "goemotions/comments.jsonl.gz", options.built_on)
    measure("comments", [comment["text"] for comment in comments])
    if not options.built_on:
        measure("tweets", [row["text"] for row in read(options.data / "tweets/tweets.jsonl.gz")])
        measure_histories(options.data / "cssrs")
        measure("one-line statements", STATEMENTS)
        measure("figures of speech", FIGURES_OF_SPEECH)


if __name__ == "__main__":
    main()
