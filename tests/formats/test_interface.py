"""A program that follows the user docs of the last release keeps working."""

from pathlib import Path

import pytest

from tests.formats.interface import holds


def test_all_that_the_user_docs_show_is_there():
    shown = Path(__file__).with_name("interface.txt").read_text().splitlines()
    assert shown and [line for line in shown if not holds(line)] == []


@pytest.mark.parametrize(
    "line",
    [
        "command lowtide alerts --gone",
        "python lowtide.client.Gone",
        "python lowtide.client.Producer(gone=)",
        "python lowtide.client.Screen(participant)",
        "python lowtide.client.Screen(samples, participant)",
    ],
)
def test_a_removal_a_new_required_argument_or_a_new_order_is_noticed(line):
    assert not holds(line)
