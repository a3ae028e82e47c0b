"""How often, and how soon, simulated studies release behaviour alerts.

Run `python -m benchmarks.held_alerts [ROW ...]`. It needs no Kafka or Redis.
"""

import sys
from statistics import median

from scipy.stats import binomtest
from threadpoolctl import threadpool_limits

from tests.relevance.long_studies import Design, first_release

STUDIES = {
    "coin": (300, Design(people=24)),
    "coin-accruing": (150, Design(people=60, enrolling=45, relabel=30, tasks=2)),
    "coin-large": (150, Design(people=120)),
    "pattern": (20, Design(people=24, planted=range(90))),
    "pattern-late": (20, Design(people=60, days=365, planted=range(300, 365))),
}


def main():
    for name in sys.argv[1:] or STUDIES:
        count, design = STUDIES[name]
        with threadpool_limits(1):
            found = [first_release(design, seed) for seed in range(count)]
        days = [day for day in found if day is not None and day >= design.planted.start]
        low, high = binomtest(len(days), count).proportion_ci(method="wilson")
        when = f", median day {median(days):g}" if days else ""
        print(f"{name}: {len(days)} of {count} ({low:.1%} to {high:.1%}){when}", flush=True)


if __name__ == "__main__":
    main()
