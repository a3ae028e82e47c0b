"""`python -m tests.faults.soak [SEED...]` runs these seeds, or 100. A failed run keeps its logs."""

import argparse
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults.runs import describe, differences, plan, run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, default=range(100))
    parser.add_argument("--at-once", type=int, default=12)
    options, root = parser.parse_args(), Path(tempfile.mkdtemp(prefix="lowtide-soak-"))
    undisturbed = run(root / "undisturbed")
    print("Comparing", {part: len(items) for part, items in undisturbed.items()}, flush=True)

    def is_exact(seed):
        folder = root / str(seed)
        try:
            problem = differences(run(folder, seed, plan(seed)), undisturbed)
        except Exception as error:
            problem = repr(error)
        verdict = f"FAILED {problem}, logs in {folder}" if problem else "no difference"
        print(f"{seed:3} {describe(plan(seed))}: {verdict}\n", end="", flush=True)
        return not problem

    with ThreadPoolExecutor(options.at_once) as pool:
        exact = list(pool.map(is_exact, options.seeds))
    print(f"{sum(exact)} of {len(exact)} runs ended with no difference.")
    if all(exact):
        shutil.rmtree(root)
    return 0 if all(exact) else 1


if __name__ == "__main__":
    sys.exit(main())
