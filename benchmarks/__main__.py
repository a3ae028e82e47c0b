"""`make bench`: prints the table, writes it as JSON and a plot, and fails on a missed target."""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from benchmarks.rows import Row

PARTS = ("sensors", "text", "behavior", "memory", "scaling", "start")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=(*PARTS, "console"), default=PARTS)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    options = parser.parse_args()

    rows = []
    for part in options.only:
        started = time.monotonic()
        measure = help_time if part == "start" else import_module(f"benchmarks.{part}").measure
        rows += measure(options.repeats)
        print(f"{part}: {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
    report(rows, options.out)
    return int(any(row.is_missed for row in rows))


def help_time(repeats):
    def once():
        started = time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "lowtide.cli", "--help"], check=True, capture_output=True
        )
        return time.monotonic() - started

    return [Row("`lowtide --help`", "s", [once() for _ in range(repeats)], 0.5, None, False)]


def report(rows, folder):
    folder.mkdir(parents=True, exist_ok=True)
    results = [asdict(row) | {"median": row.value, "missed": row.is_missed} for row in rows]
    (folder / "results.json").write_text(json.dumps(results, indent=1, default=float))
    plot([row for row in rows if row.must], folder / "performance.png")
    print("| Work | Median | Range | Must reach | Aim |\n|---|---|---|---|---|")
    for row in rows:
        value, must, aim = (figure(each, row.unit) for each in (row.value, row.must, row.aim))
        ends = (figure(end(row.values), "").strip() for end in (min, max))
        spread = " to ".join(ends) if row.values[1:] else "one run"
        value = f"**{value}, missed**" if row.is_missed else value
        print(f"| {row.work} | {value} | {spread} | {must} | {aim} |")


def figure(value, unit):
    if value is None:
        return ""
    digits = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return digits + unit if unit in ("x", "%") else f"{digits} {unit}"


def plot(rows, path):
    from matplotlib.figure import Figure

    chart = Figure(figsize=(10, 0.32 * len(rows) + 1), layout="constrained")
    axes = chart.subplots()
    for position, row in enumerate(rows):
        values = [max(value, 1e-9) for value in (row.value, *row.values)]
        median, *margins = (v / row.must if row.higher_is_better else row.must / v for v in values)
        colour, marker = ("#b35400", "X") if row.is_missed else ("#1f5f9e", "o")
        axes.plot([min(margins), max(margins)], [position] * 2, color=colour)
        axes.plot(median, position, marker, color=colour)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(rows)), [row.work.replace("`", "") for row in rows], fontsize=8)
    axes.set(xscale="log", xlabel="Margin over what it must reach (right of 1 is met)")
    axes.invert_yaxis()
    chart.savefig(path, dpi=110)


if __name__ == "__main__":
    sys.exit(main())
