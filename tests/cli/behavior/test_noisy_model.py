import json

from tests.cli.behavior.test_behavior import write
from tests.studies import lowtide

NOISY = """
import ctypes
from sklearn.svm import SVC

def model():
    ctypes.CDLL(None).printf(b"buffered")
    return SVC(verbose=True)
"""


def test_what_compiled_code_prints_stays_out_of_the_json(tmp_path):
    (tmp_path / "noisy.py").write_text(NOISY)
    options = "--model", "noisy:model", "--permutations", 0, "--json"
    done = lowtide("behavior", "evaluate", *write(tmp_path), *options, cwd=tmp_path)
    assert list(json.loads(done.stdout)) == ["noisy:model"]
    assert "optimization finished" in done.stderr
