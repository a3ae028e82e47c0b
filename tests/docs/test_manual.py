"""Runs the manual's examples as they are written, and checks its links and its reference."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from docs.generate import PARTS, with_current_reference
from lowtide.config import load_study
from tests.studies import clean_environment, lowtide
from tests.web.staff import Staffer

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
ENVIRONMENT = clean_environment() | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)


def run(language, code, folder):
    command = [sys.executable, "-c"] if language == "python" else ["sh", "-ec"]
    options = {"cwd": folder, "env": ENVIRONMENT, "capture_output": True, "text": True}
    result = subprocess.run([*command, code], timeout=600, **options)
    assert result.returncode == 0, f"{code}\n{result.stderr}"
    return result.stdout


def start_up(stack, command, folder):
    """Return someone who is signed in with what `lowtide up` printed."""
    options = {"cwd": folder, "env": ENVIRONMENT, "stdout": subprocess.PIPE, "text": True}
    up = stack.enter_context(subprocess.Popen(shlex.split(command), **options))
    stack.callback(up.terminate)
    address = next(line for line in up.stdout if "The console" in line).split()[-1]
    staffer = Staffer(address)
    assert staffer.sign_in("admin", next(up.stdout).split()[-1]).status_code == 303
    return staffer


def wait_until_applied(folder):
    """A reader takes longer between two commands than the worker does."""
    code = """
from lowtide.kafka.admin import Cluster
from lowtide.status.progress import ProgressTracker
from lowtide.config import Connections
with Cluster(Connections()) as cluster:
    ProgressTracker(cluster, Connections().open_store()).settle()
"""
    run("python", code, folder)


def follow(page, stack, folder):
    """Run a tutorial. Return someone who is signed in to its study, and its last output."""
    printed, staffer = "", None
    for language, code in blocks(page):
        if language == "text":
            assert code.strip() in printed
        elif code.startswith("lowtide up"):
            staffer = start_up(stack, code, folder)
        else:
            printed = run(language, code, folder)
            if staffer and "lowtide send" in code:
                wait_until_applied(folder)
    return staffer, printed


@pytest.mark.slow
def test_the_analysis(tmp_path):
    with ExitStack() as stack:
        staffer, printed = follow("docs/analysis.md", stack, tmp_path)
        page = staffer.words("/models")
        for model in ("our_models:logistic", "last_answer"):
            row = next(line for line in printed.splitlines() if line.startswith(model))
            assert re.search(rf"{model} \d+ {re.search(r'[01][.][0-9]+', row)[0]}", page)
        assert "This model beats chance" in page


def test_the_first_study(tmp_path):
    with ExitStack() as stack:
        staffer, _ = follow("docs/first-study.md", stack, tmp_path)
        assert "p1" in staffer.people("/", task="depression")
        (example,) = (code for kind, code in blocks("docs/features.md") if kind == "python")
        assert run("python", example.replace(', "p2"', "") + "print(len(two))", tmp_path) != "0\n"


@pytest.mark.slow
def test_the_readme_on_the_live_demo(tmp_path):
    with ExitStack() as stack:
        staffer = start_up(stack, "lowtide up --demo", tmp_path)
        assert "Simulated study" in staffer.words("/")
        assert staffer.alert_links(kind="text") and staffer.alert_links(kind="behavior")
        printed = ""
        for language, code in blocks("README.md"):
            is_set_up = code.startswith("make") or "docker" in code
            if not is_set_up and ("kcat" not in code or shutil.which("kcat")):
                printed += run(language, code, tmp_path)
        assert "sim-10 behavior depression" in printed
        wait_until_applied(tmp_path)
        assert "p2" in staffer.people("/participants")
        assert lowtide("status", cwd=tmp_path).returncode == 0


def test_the_text_example(tmp_path):
    (example,) = (code for language, code in blocks("docs/text.md") if language == "python")
    *steps, last = example.strip().splitlines()
    call, expected = last.split("  # ")
    assert run("python", "\n".join([*steps, f"print({call})"]), tmp_path).strip() == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_reference_is_what_the_code_gives():
    manual = "".join(page.read_text() for page in PAGES)
    assert all(f"<!-- generated: {part} -->" in manual for part in PARTS)
    assert with_current_reference(manual) == manual, "Run `make contracts`."


def test_every_example_of_a_study_file_can_be_used(tmp_path):
    examples = [code for page in PAGES for kind, code in blocks(page) if kind == "toml"]
    assert examples
    for code in examples:
        (tmp_path / "study.toml").write_text(code)
        load_study(tmp_path / "study.toml")


def test_every_test_that_the_manual_cites_exists():
    cited = set(re.findall(r"`(test_\w+)`", "".join(page.read_text() for page in PAGES)))
    sources = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    assert cited
    assert cited <= set(re.findall(r"def (test_\w+)", sources))


def test_every_page_that_the_code_names_exists():
    folders = ("methods", "state", "streaming", "services", "benchmarks")
    sources = "".join(path.read_text() for each in folders for path in ROOT.glob(f"{each}/**/*.py"))
    named = set(re.findall(r"docs/[\w-]+\.md", sources))
    assert named and {page for page in named if not (ROOT / page).exists()} == set()
