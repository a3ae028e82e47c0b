import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def test_every_dependency_has_an_exact_pin_that_satisfies_it():
    lines = (ROOT / "deploy/constraints.txt").read_text().splitlines()
    matches = [re.fullmatch(r"([\w.-]+)==([\w.]+)", x) for x in lines if not x.startswith("#")]
    assert all(matches), "a line is not name==version"
    pins = {canonicalize_name(match[1]): match[2] for match in matches}

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for text in project["dependencies"] + project["optional-dependencies"]["dev"]:
        requirement = Requirement(text)
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, text


def test_the_source_imports_only_what_a_plain_install_has():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    installed, waiting = set(), [*map(Requirement, project["dependencies"])]
    while waiting:
        if (name := canonicalize_name(waiting.pop().name)) not in installed:
            installed.add(name)
            needs = map(Requirement, requires(name) or ())
            waiting += (each for each in needs if not each.marker or each.marker.evaluate())
    allowed = {"lowtide", "torch", *sys.stdlib_module_names} | {
        module
        for module, names in packages_distributions().items()
        if installed & {*map(canonicalize_name, names)}
    }
    imported = set()
    for path in ROOT.glob("[!.]*/lowtide/**/*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert "redis" in imported and imported - allowed == set()
