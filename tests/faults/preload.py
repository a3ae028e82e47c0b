"""What the fork server loads once, and each worker or job would otherwise load for itself."""

import gc
import inspect
from importlib import import_module

from numba.core.registry import cpu_target

from lowtide.config import Study
from lowtide.urgent import StatementFinder

for name in (
    "lowtide.agents.runtime.worker",
    "lowtide.agents.topology",
    "lowtide.relevance.kernels",
    "lowtide.archive.parquet",
    "pyarrow.fs",
    "pandas",
    "pytest",
    "scipy.special",
    "tests.faults.runs",
):
    import_module(name)
cpu_target.target_context.refresh()  # Numba loads most of itself at a kernel's first call.
for detector in Study().detectors().values():
    detector.model.explain("")
StatementFinder().find("")
inspect.getmodule(compile("", "unknown", "exec"))  # Faust has it look up every module's file.
gc.freeze()  # Or each child's first collection copies all of this.
