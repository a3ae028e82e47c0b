"""Follows the study file's `[notify]` table while a service runs."""

from __future__ import annotations

import logging

from lowtide.config import Connections, Study
from lowtide.config.notifications import NotifySettings, is_web_address
from lowtide.config.study import StudyWatch
from lowtide.monitoring.logs import describe

from .messages import Messages

logger = logging.getLogger(__name__)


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


class SettingsWatch:
    """Holds the last settings that could be used. `is_stale` says that the file has others."""

    def __init__(self, connections: Connections, study: Study) -> None:
        self._watch = StudyWatch(connections.study, study)
        self.settings, self.is_stale = study.notify, False

    def has_changed(self) -> bool:
        """Read the file if it was edited, and tell whether `settings` is new."""
        try:
            if (study := self._watch.changed()) is None:
                return False
        except (ValueError, OSError) as error:
            logger.warning("Keeping the earlier recipients: %s", describe(error))
            self.is_stale = True
            return False
        before, self.settings, self.is_stale = self.settings, study.notify, False
        return self.settings != before
