"""The names of all Redis keys. Each `Table` names its own hash.

The strings are a released format, so changing one needs a migration. That is why some differ from
the names that the code gives them.
"""

from __future__ import annotations

from collections.abc import Iterable

from lowtide.events import topics

STATE_VERSION = 3
"""The format of the state and of backups. Keys' names are those of version 1, and say so."""

# The fields of a partition's `head` hash. A topic's name follows the prefix.
OWNER_FIELD = "owner"
ARCHIVER_FIELD = "archiver"
PROGRESS_PREFIX = "progress:"


class StudyKeys:
    """The keys that belong to no partition. A key that ends in a colon is followed by a hash."""

    def __init__(self, prefix: str) -> None:
        # The format version, partition count and hash key, and what the job knows of its models.
        # Its name has no version, so that any release can read the version.
        self.study = f"{prefix}:study"
        stem = f"{prefix}:v1"
        self.heartbeats = f"{stem}:heartbeats"  # By partition.
        self.process_heartbeats = f"{stem}:processes:heartbeats"  # Of the job and `serve`.
        self.notifier = f"{stem}:notifier"  # Its lease, problems and notices.
        self.poller = f"{stem}:poller"  # Its lease, problems and the study's own cursors.
        self.linking_lock = f"{stem}:linking"  # Keeps an account from being linked to two people.
        self.editing_lock = f"{stem}:editing:"  # Held while a form changes a person or an account.
        self.consent_link = f"{stem}:consent-link:"  # These two expire, and are not in backups.
        self.consent_token = f"{stem}:consent-token:"
        self.resolutions = f"{stem}:resolutions"  # The offsets of resolved dead letters.
        self.rejections = f"{stem}:rejections"  # Counts of requests that the gateway turned away.
        self.unused_tables = f"{stem}:unused-tables"  # Counts of uploaded rows that are not read.
        self.accounts = f"{stem}:accounts"
        self.codes_required = f"{stem}:codes-required"  # It exists if everyone needs them.
        self.used_code = f"{stem}:used-code:"  # A one-time code, until it would expire anyway.
        self.session = f"{stem}:session:"
        self.submission = f"{stem}:submission:"  # A form's first answer, encrypted, for a repeat.
        self.audit = f"{stem}:audit"  # A sorted set of JSON, by microsecond.
        self.audit_lists = f"{stem}:audit-lists"  # Keyed hashes of the people whom entries list.
        self.audit_shown = f"{stem}:audit-shown:"  # Whom a session's inbox has shown.


class PartitionKeys:
    """The keys of one partition number. They share a hash tag, so one script may write them all."""

    def __init__(self, prefix: str, number: int) -> None:
        self.prefix = prefix
        stem = self._stem = f"{prefix}:v1:{{{prefix}:{number}}}"
        self.head = f"{stem}:head"  # Both fencing tokens, and each topic's `Progress` as JSON.
        self.outbox = f"{stem}:outbox"  # A stream of MessagePack lists of messages.
        self.republish_keys = f"{stem}:doubted"  # Each `<topic>/<key>` to publish again.
        self.post_queues = f"{stem}:post-queues"  # By participant, which of their posts wait.
        self.waiting_parts = f"{stem}:waiting-parts"  # Each `<number>/<participant>` of those.
        self.late_posts = f"{stem}:late-posts"  # Those whose posts wait to be read again.
        self.outdated = f"{stem}:outdated"  # Those with days that wait to be computed again.
        self.backfills = f"{stem}:backfills"  # Markers of those whose enrolment has widened.
        self.roster = f"{stem}:roster"
        self.layouts = f"{stem}:layouts"  # By id, each list of features that days are stored under.
        self.imported_names = f"{stem}:imported-names"  # Scored by how many people have each.
        self.withdrawn = f"{stem}:withdrawn"  # Markers.
        self.unrecorded = f"{stem}:unrecorded"  # Erasures that no folder has a record of yet.
        self.erasure_days = f"{stem}:erasure-days"  # Until the compacted topics are purged.
        self.revocations = f"{stem}:revocations"  # Encrypted tokens that wait to be revoked.
        self.alert_owners = f"{stem}:alert-owners"  # Each alert's participant.
        self.alert_index = f"{stem}:alert-index"  # Each person's alerts, by post and by day.
        self.due_alerts = f"{stem}:due-alerts"  # Alerts by when the notifier must next look.
        self.indexes = f"{stem}:trays"  # The names of the inbox's indexes.

    @property
    def marker_sets(self) -> list[str]:
        """The keys of the sets in which an enrolment leaves markers."""
        return [self.backfills, *map(self.excluded, topics.INPUTS)]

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

    def whose(self, key: str) -> str:
        """Return the participant in a hash's key, or "" if the hash is the whole partition's."""
        return key[len(self._stem) + 1 :].partition(":")[2]
