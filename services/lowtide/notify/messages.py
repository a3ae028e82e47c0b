"""What notifications say. They leave the study, so they hold no post and name no participant.

A message about an alert or a trouble fits one SMS with its title and link, if the prefix and the
console's address have up to 50 characters between them.
"""

from __future__ import annotations

from collections import Counter
from datetime import date
from itertools import chain
from typing import NamedTuple

from lowtide.config import Connections
from lowtide.config.notifications import URGENT, NotifySettings, is_web_address
from lowtide.monitoring.status_poller import StreamTrouble
from lowtide.status.completeness import Census
from lowtide.store.notifications import Reason
from lowtide.wording import counted, task_name

_TITLES: dict[Reason, str] = {
    "raised": "{alert}",
    "reminder": "{alert} is still open",
    "next in line": "{alert} is open: you are next",
    "joined": "{alert} has new evidence",
    "worse": "{alert} has got worse",
    "reopened": "{alert} has been reopened",
    "escalated": "{alert} has been escalated",
}


class Message(NamedTuple):
    """`title` and `text` are plain text. `link` ends the message, unless it is empty."""

    title: str
    text: str
    link: str = ""


class Messages(NamedTuple):
    """Writes the messages of the study with this prefix and console."""

    prefix: str
    console_url: str

    def about_alert(
        self, alert_id: str, kind: str, task: str, reason: Reason, *, simulated: bool
    ) -> Message:
        subject = kind if kind in (URGENT, "worsening") else task_name(task)
        name = ("simulated " if simulated else "") + subject
        alert = f"{'an' if name[0] in 'aeiou' else 'a'} {name} alert"
        return self._message(
            _TITLES[reason].format(alert=alert), "Review it:", f"alerts/{alert_id}"
        )

    def about_stream(self, trouble: StreamTrouble | None) -> Message:
        if trouble:
            return self._message("alerts may be missing, urgent ones too", trouble, "system")
        return self._message("data is being read again", "Alerts are being raised.", "system")

    def about_notifier(self, *, is_down: bool) -> Message:
        if is_down:
            text = "Nobody is told of alerts, urgent ones too. Watch the inbox until it is back."
            return self._message("the notifier is down", text, "system")
        text = "It sends what it missed, for alerts that are still open."
        return self._message("the notifier is running again", text, "system")

    def about_recipients(self, *, is_failing: bool) -> Message:
        if is_failing:
            text = "A recipient fails, or the study file cannot be used."
            return self._message("someone is not told of alerts", text, "system")
        return self._message("everyone is told again", "No recipient is failing.", "system")

    def digest(self, day: date, census: Census) -> Message:
        """Count the active participants who are quiet or overdue, by source and by instrument."""
        active = [person for person in census.people if person.status == "active"]
        quiet = list(filter(census.is_quiet, active))
        lines = []
        for heading, names in (
            ("Silent", chain(*map(census.silent, quiet))),
            ("No data ever", chain(*map(census.missing, quiet))),
            ("Overdue", (each.instrument for each in census.overdue)),
        ):
            if counts := sorted(Counter(names).items()):
                lines.append(f"{heading}: {', '.join(f'{name} {n}' for name, n in counts)}.")
        overdue = len({each.participant for each in census.overdue})
        states = f"quiet and {overdue} overdue" if overdue else "quiet"
        title = f"{len(quiet)} of {counted(len(active), 'active participant')} {states} on {day}"
        return self._message(title, "\n".join([*lines, "See who:"]), "completeness")

    def test(self, duties: str) -> Message:
        return self._message(
            "TEST of notifications",
            f"This is a test. There is no alert, and nothing to decide.\nYour part: {duties}.\n"
            "Check that you can sign in:",
            "",
        )

    def _message(self, title: str, text: str, path: str) -> Message:
        link = f"{self.console_url.rstrip('/')}/{path}" if self.console_url else ""
        return Message(f"{self.prefix}: {title}", text, link)


def messages_for(
    connections: Connections, settings: NotifySettings, *, required: bool = True
) -> Messages:
    """Return the study's messages.

    Raises ValueError if the study has recipients, and the console's address is `required` and
    missing.
    """
    console_url = settings.console_url or connections.console_url or ""
    if required and settings.is_on and not is_web_address(console_url):
        raise ValueError(
            "Each message has a link, so console_url under [notify] or LOWTIDE_CONSOLE_URL must "
            "give the console's address, such as https://study.example.org."
        )
    return Messages(connections.prefix, console_url)
