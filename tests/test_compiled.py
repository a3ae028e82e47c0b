"""Compiled loops are loaded late, once each, and never from an outdated cache."""

import os
import subprocess
import sys

import msgspec
import pandas as pd

from benchmarks.workload import participant_day
from lowtide.compiled import compiled
from lowtide.events.inputs import type_of
from lowtide.features import FeatureSettings, compute_features

CALLER = """
from lowtide.compiled import compiled
from inner import scaled

@compiled
def outer(value):
    return scaled(value) + 1
"""
INNER = """
from lowtide.compiled import compiled

FACTOR = {}

@compiled
def scaled(value):
    return value * FACTOR
"""


def run(code, folder=None, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, "-B", "-c", code]
    return subprocess.check_output(
        command, cwd=folder, env=inherited | variables, text=True
    ).strip()


def test_declaring_features_and_finding_local_days_import_no_numba():
    code = """
import sys, numpy as np, lowtide.cli, lowtide.features.catalog as catalog
catalog.Catalog(catalog.FeatureSettings())
lowtide.features.local_days.Calendar.local_days(np.array([10**12]), [((0, "UTC"),)])
print("numba" in sys.modules)
"""
    assert run(code) == "False"


def test_a_change_to_a_constant_in_another_file_outdates_the_cache(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    for factor in (2, 3):
        (tmp_path / "inner.py").write_text(INNER.format(factor))
        assert run("import caller; print(caller.outer(10))", tmp_path) == str(10 * factor + 1)
    assert list(tmp_path.glob("__pycache__/*.nbi"))


def test_loops_run_where_no_cache_can_be_written(tmp_path):
    (tmp_path / "inner.py").write_text(INNER.format(2))
    (blocked := tmp_path / "__pycache__").touch()  # A file stops even root from making a folder.
    code = "import inner; print(inner.scaled(10))"
    assert run(code, tmp_path, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == "20"


def test_each_loop_is_compiled_for_one_signature():
    for size in (1, 2, None):
        frames = {
            type_of(event): pd.DataFrame(map(msgspec.structs.asdict, event.samples[:size]))
            for event in participant_day("p")
        }
        frames = {name: frame.assign(participant="p") for name, frame in frames.items()}
        compute_features(frames, settings=FeatureSettings(place_radius_m=50.5 if size else 100))
    modules = [each for name, each in sys.modules.items() if name.startswith("lowtide.features")]
    loops = [each for module in modules for each in vars(module).values() if type(each) is compiled]
    used = {each.__name__: each.dispatcher for each in loops if "dispatcher" in vars(each)}
    used.pop("rank", None)  # It reads a column in place, and one of a single row is contiguous.
    assert len(used) > 10
    assert {name for name, each in used.items() if len(each.signatures) > 1} == set()
