"""What the study holds on one person, for whoever is about to erase it, and when it goes."""

from __future__ import annotations

from lowtide.config import Study
from lowtide.features.timeline import date_of
from lowtide.results.reader import partition_for
from lowtide.store import Store, lifecycle
from lowtide.wording import counted


def withdrawal_summary(store: Store, participant: str) -> list[str]:
    """Return a phrase for each kind of thing that a withdrawal would erase, if there is any."""
    partition = partition_for(store, participant)
    found = [
        f"{counted(count, noun)}{rest}" if count else noun
        for noun, count, rest in lifecycle.summarise(partition, participant)
    ]
    return found or (["Their id and any time zones"] if partition.knows(participant) else [])


def erasure_schedule(study: Study, now: int) -> list[str]:
    """Return sentences on what a withdrawal that is applied by `now` erases, and when."""
    sentences = [
        "Erased now: their features, scores, labels, alerts and notes, and all else that the "
        "console or an export can show.",
        f"Erased by {purge_time(study, now)}: their messages and alerts in Kafka, their files in "
        "the archive, and what Redis's files still hold. `lowtide purge --now` does that at once.",
    ]
    if study.backup.folder:
        sentences.append(
            f"Erased within {counted(study.backup_days, 'day')}: the backups in the study's "
            "backup folder that hold them. A restore from there never brings them back."
        )
    return sentences


def purge_time(study: Study, now: int) -> str:
    """Say when the daily purge erases what is taken back `now`."""
    return f"00:00 UTC on {date_of(study.purge_day(now))}"
