"""`lowtide withdraw`."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from lowtide.wording import printable

if TYPE_CHECKING:
    from lowtide.store import Store


def withdraw(
    participant: Annotated[str, typer.Argument(help="The participant's id.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask, even at a terminal.")] = False,
) -> None:
    """Erase a participant, and drop whatever else arrives from them. It cannot be undone."""
    from lowtide.admin.accounts import COMMAND_LINE
    from lowtide.admin.audit import WITHDREW
    from lowtide.client import Producer, Withdrawal
    from lowtide.config import Connections
    from lowtide.results.reader import has_withdrawn, is_known
    from lowtide.store.study.audit import AuditLog

    store = Connections().open_store()
    was_known = is_known(store, participant) or has_withdrawn(store, participant)
    # A script that captures the output may still share a terminal's input, and would hang unseen.
    is_watched = sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
    if is_watched and not yes and not has_withdrawn(store, participant):
        _confirm(store, participant)
    with AuditLog(store).attempt(COMMAND_LINE, WITHDREW, participant) as attempt:
        with Producer() as producer:
            producer.send(Withdrawal(participant, time.time_ns() // 1_000_000))
        attempt.settle("waiting")
    name = printable(participant)
    if not was_known:
        print(f"The study held nothing on {name}. Check the spelling: ids are case-sensitive.")
    deadline = time.monotonic() + 30
    while not has_withdrawn(store, participant):
        if time.monotonic() > deadline:
            raise TimeoutError("Kafka has the withdrawal, but no worker has applied it yet.")
        time.sleep(0.1)
    attempt.settle("done")
    print(f"{name} is withdrawn.")


def _confirm(store: Store, participant: str) -> None:
    """Show what would be erased, and exit with status 1 unless the user agrees."""
    from lowtide.admin.withdrawal_summary import similar_ids, withdrawal_summary

    name = printable(participant)
    if held := withdrawal_summary(store, participant):
        print(f"This erases all that the study holds on {name}:")
        print("\n".join(f"  {printable(each)}" for each in held))
    else:
        print(f"Warning: the study holds nothing on {name}. Ids are case-sensitive.")
        if similar := similar_ids(store, participant):
            print(f"Did you mean {' or '.join(map(printable, similar))}?")
    print("Whatever arrives under this id will be dropped for ever. It cannot be undone.")
    if not typer.confirm(f"Withdraw {name}?"):
        print("Nobody was withdrawn.")
        raise typer.Exit(1)
