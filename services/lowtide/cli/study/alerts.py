"""`lowtide alerts`."""

from __future__ import annotations

from typing import Annotated

import typer

from lowtide.wording import NOTICE

from ..options import Json


def alerts(
    follow: Annotated[bool, typer.Option("--follow", help="Wait for more.")] = False,
    as_json: Json = False,
    group: Annotated[
        str | None, typer.Option(help="Go on where this consumer group left off.")
    ] = None,
) -> None:
    """Print the alerts with their evidence."""
    import json

    import msgspec

    from lowtide.admin.accounts import COMMAND_LINE
    from lowtide.client import Subscriber
    from lowtide.config import Connections
    from lowtide.events.alerts import stored_id
    from lowtide.results.reader import current_version
    from lowtide.store.study.audit import AuditLog
    from lowtide.wording.alerts import describe_alert

    store = Connections().open_store()
    with Subscriber(follow=follow, group=group) as subscriber:
        if not as_json:
            print(f"{NOTICE}\n", flush=True)
        shown = 0
        # Sorting would tell a group that alerts are handled before they are printed.
        batches = (
            ([sent] for sent in subscriber)
            if follow or group
            else [sorted(subscriber, key=lambda a: a.time)]
        )
        for batch in batches:
            firsts = {stored_id(sent.id): sent for sent in reversed(batch)}
            found = (
                current_version(store, sent) for sent in batch if sent is firsts[stored_id(sent.id)]
            )
            current = [alert for alert in found if alert]
            if people := {alert.participant for alert in current}:
                AuditLog(store).record(COMMAND_LINE, "printed the alerts", people=people)
            for alert in current:
                # ASCII only, so that no character of a post reaches the terminal as a command.
                text = json.dumps(msgspec.to_builtins(alert)) if as_json else describe_alert(alert)
                print(text, flush=True)
                shown += 1
    if not shown and not as_json:
        print("There are no alerts.")
