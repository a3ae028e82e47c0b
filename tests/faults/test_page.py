import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_every_test_that_the_page_on_failures_cites_exists():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/failures.md").read_text()))
    sources = "".join(path.read_text() for path in ROOT.glob("tests/*/test_*.py"))
    assert cited
    assert cited <= set(re.findall(r"def (test_\w+)", sources))
