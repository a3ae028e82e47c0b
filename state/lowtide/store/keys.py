"""The names of all Redis keys. Each `Table` names its own hash.

The strings are a released format, so changing one needs a migration. That is why some differ from
the names that the code gives them.
"""

from __future__ import annotations

from collections.abc import Iterable

STATE_VERSION = 2
"""The format of the state and of backups. Keys' names are those of version 1, and say so."""

# The fields of a partition's `head` hash. A topic's name follows the prefix.
OWNER_FIELD = "owner"
PROGRESS_PREFIX = "progress:"


def study_key(prefix: str) -> str:
    """Return the one key that has no version in its name, so any release can read the version."""
    return f"{prefix}:study"


def unused_tables_key(prefix: str) -> str:
    return f"{prefix}:v1:unused-tables"


def heartbeats_key(prefix: str) -> str:
    return f"{prefix}:v1:heartbeats"


def process_heartbeats_key(prefix: str) -> str:
    return f"{prefix}:v1:processes:heartbeats"


def resolutions_key(prefix: str) -> str:
    return f"{prefix}:v1:resolutions"


def rejections_key(prefix: str) -> str:
    return f"{prefix}:v1:rejections"


def notifier_key(prefix: str) -> str:
    return f"{prefix}:v1:notifier"


def poller_key(prefix: str) -> str:
    return f"{prefix}:v1:poller"


def linking_lock_key(prefix: str) -> str:
    return f"{prefix}:v1:linking"


def accounts_key(prefix: str) -> str:
    return f"{prefix}:v1:accounts"


def audit_key(prefix: str) -> str:
    return f"{prefix}:v1:audit"


def audit_lists_key(prefix: str) -> str:
    return f"{prefix}:v1:audit-lists"


def audit_shown_key(prefix: str, marker: str) -> str:
    return f"{prefix}:v1:audit-shown:{marker}"


def session_key(prefix: str, token_hash: str) -> str:
    return f"{prefix}:v1:session:{token_hash}"


def submission_key(prefix: str, digest: str) -> str:
    return f"{prefix}:v1:submission:{digest}"


def consent_link_key(prefix: str, marker: str) -> str:
    return f"{prefix}:v1:consent-link:{marker}"


def consent_token_key(prefix: str, token_hash: str) -> str:
    return f"{prefix}:v1:consent-token:{token_hash}"


class PartitionKeys:
    """The keys of one partition number. They share a hash tag, so one script may write them all."""

    def __init__(self, prefix: str, number: int) -> None:
        self.prefix = prefix
        self._stem = f"{prefix}:v1:{{{prefix}:{number}}}"
        self.head = f"{self._stem}:head"
        self.outbox = f"{self._stem}:outbox"
        self.republish_keys = f"{self._stem}:doubted"
        self.late_posts = f"{self._stem}:late-posts"
        self.backfills = f"{self._stem}:backfills"
        self.roster = f"{self._stem}:roster"
        self.layouts = f"{self._stem}:layouts"
        self.withdrawn = f"{self._stem}:withdrawn"
        self.revocations = f"{self._stem}:revocations"
        self.alert_owners = f"{self._stem}:alert-owners"
        self.due_alerts = f"{self._stem}:due-alerts"
        self.indexes = f"{self._stem}:trays"

    def index(self, index: Iterable[str]) -> str:
        """Return the key of the sorted set of alert ids for an `AlertIndex`."""
        return f"{self._stem}:tray:{'/'.join(index)}"

    def excluded(self, topic: str) -> str:
        """Return the key of the set of markers of those whose enrolment has kept records out."""
        return f"{self._stem}:excluded:{topic}"

    def ranking(self, task: str) -> str:
        """Return the key of the sorted set that orders participants by a task's text statistic."""
        return f"{self._stem}:ranking:{task}"

    def person(self, table: str, participant: str) -> str:
        """Return the key of one of a participant's hashes."""
        # The id comes last, so that no character in it can make one key look like another.
        return f"{self._stem}:{table}:{participant}"
