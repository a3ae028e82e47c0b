"""`python -m tests.faults.soak [SEED...]` runs these seeds, or 200. A failed run keeps its logs."""

import argparse
import shutil
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, groupby
from pathlib import Path
from pprint import pformat

from lowtide.local.apache_kafka import find_kafka
from tests.faults.brokers import ApacheKafka
from tests.faults.put_back import PUT_BACK
from tests.faults.runs import describe, plan, run_wave
from tests.faults.waves import BROKER_FAULTS

SEEDS = range(200)
WAVE = 10
CLUSTERS = (1, 1, 3)
"""The brokers of each. They work side by side, and take the waves in turn."""


def setting(seed):
    """Return a seed's cluster, its brokers' fault, and the stage in which that strikes."""
    turn, cluster = divmod(seed // WAVE, len(CLUSTERS))
    faults = BROKER_FAULTS[CLUSTERS[cluster]]
    stage = ("first", "late")[(turn // len(faults) + cluster) % 2]
    return cluster, faults[turn % len(faults)], stage


def soak(root, cluster, seeds, put_back):
    """Run those of the seeds that belong on one cluster, and return whether each was exact."""
    seeds, size, exact = [s for s in seeds if setting(s)[0] == cluster], CLUSTERS[cluster], []
    if not seeds:
        return exact
    with ApacheKafka(root / f"cluster-{cluster}", size) as kafka:
        for _, wave in groupby(seeds, lambda seed: seed // WAVE):
            plans = {seed: plan(seed, setting(seed)[2]) for seed in wave}
            broker_fault = setting(min(plans))[1]
            for seed, ended in run_wave(root, plans, kafka, broker_fault, put_back).items():
                problem = _problem(ended, root / str(seed))
                faults = describe(chain(*plans[seed].values()))
                faults = faults.replace("brokers_fail", f"{broker_fault.__name__} of {size}")
                print(f"{seed:3} {faults}: {problem or 'no difference'}\n", end="", flush=True)
                exact.append(not problem)
    return exact


def _problem(ended, folder):
    if error := ended.exception():
        summary, details = repr(error), "".join(traceback.format_exception(error))
    elif ended.result():
        stage, found = ended.result()
        parts = ", ".join(sorted({part for part, _ in found}))
        summary, details = f"{parts} differed after the stage {stage!r}", pformat(found, width=200)
    else:
        shutil.rmtree(folder)
        return None
    (folder / "problem.txt").write_text(details)
    return f"FAILED, {summary}. See {folder}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=SEEDS)
    parser.add_argument("--put-back", choices=PUT_BACK, help="give the workers a former fault")
    options, began = parser.parse_args(), time.monotonic()
    try:
        broker = f"Apache Kafka {find_kafka().version}"
    except OSError as error:
        return str(error)
    print(f"The broker is {broker}.", flush=True)
    root, seeds = Path(tempfile.mkdtemp(prefix="lowtide-soak-")), sorted(set(options.seeds))
    with ThreadPoolExecutor(len(CLUSTERS)) as pool:
        ended = [pool.submit(soak, root, n, seeds, options.put_back) for n in range(len(CLUSTERS))]
    exact = [each for cluster in ended for each in cluster.result()]
    if all(exact):
        shutil.rmtree(root)
    minutes = (time.monotonic() - began) / 60
    print(
        f"Runs with no difference on {broker}, in {minutes:.1f} min: {sum(exact)} of {len(seeds)}"
    )
    return 0 if all(exact) else 1


if __name__ == "__main__":
    sys.exit(main())
