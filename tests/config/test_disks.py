import shutil

import pytest

from lowtide.config.disks import disk_problem, full_disk
from lowtide.local.children import Child
from lowtide.local.files import claimed

GB = 10**9


@pytest.mark.parametrize(
    ("free", "total", "words"),
    [
        (2 * GB, 20 * GB, None),
        (GB, 20 * GB, "nearly full: 1,000 MB of 20,000 MB"),
        (10 * GB, 1000 * GB, None),
        (9 * GB, 1000 * GB, "nearly full"),
        (4096, 20 * GB, "the archive is full"),
    ],
)
def test_a_disk_is_a_problem_below_a_tenth_and_ten_gigabytes(free, total, words):
    problem = disk_problem("the archive", free, total)
    assert words in problem if words else problem is None


def test_a_failure_names_the_full_disk_of_this_folders_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (GB, GB, 0))
    assert full_disk() is None
    with claimed(tmp_path, "lowtide up --data 'my study'"):
        assert f"The disk of {tmp_path / 'my study'} is full" in full_disk()
    with (
        Child(["sleep", "60"], None, tmp_path / "log") as child,
        pytest.raises(OSError, match=r"Redis did not start\. The disk of .* is full"),
    ):
        child.wait_until_logged("ready", "Redis", float("inf"))
