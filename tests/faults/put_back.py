"""Faults that Lowtide once had. A worker of the harness can get one back, to test the soak."""

from lowtide.agents.runtime import intake
from lowtide.agents.runtime.relay import Relay
from lowtide.store import Commit
from lowtide.store.commit import SCRIPT

_UNCHECKED_SCRIPT = SCRIPT.replace("redis.acl_check_cmd and", "false and").replace(
    "if found ~= wanted and", "if false and"
)


def producer_kept():
    """The relay goes on with a producer whose batch has failed."""
    _patch(Relay, "_replace_producer", lambda relay, producer: None)


def repeats_applied():
    """A forwarded record is applied each time that it arrives."""
    is_repeat = intake.is_repeat

    def is_never_a_repeat(batch, record):
        is_repeat(batch, record)  # Its notes stay, so that only real harm gives the fault away.
        return False

    _patch(intake, "is_repeat", is_never_a_repeat)


def offset_before_outbox():
    """The commit writes the offset before the outbox, and does not check that it may write."""

    assert _UNCHECKED_SCRIPT.count("if false and") == 2, "The script's checks have changed"
    in_order = Commit._in_order

    def outbox_last(commit):
        commit._script = commit.redis.register_script(_UNCHECKED_SCRIPT)
        return sorted(in_order(commit), key=lambda command: command[0] == "XADD")

    _patch(Commit, "_in_order", outbox_last)


def _patch(owner, name, replacement):
    assert hasattr(owner, name), f"{name} has moved, so the fault would not be put back"
    setattr(owner, name, replacement)


PUT_BACK = {
    "producer-kept": producer_kept,
    "repeats-applied": repeats_applied,
    "offset-before-outbox": offset_before_outbox,
}
