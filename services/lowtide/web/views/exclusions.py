"""What an enrolment would exclude of the data that is stored on its participant."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date

import numpy as np

from lowtide.events import consent
from lowtide.events.inputs import Enrolment, moment
from lowtide.features.participants import zone_history
from lowtide.features.timeline import date_of
from lowtide.results.reader import partition_for
from lowtide.store.features import FeatureStore
from lowtide.store.imported import with_imported
from lowtide.store.posts import POSTS
from lowtide.store.sensors import SENSOR_STATE
from lowtide.wording import counted

from .study import StudyView, person_zone


def exclusions(view: StudyView, enrolment: Enrolment) -> dict[str, str]:
    """Return, by source, a phrase on what would be excluded. A source that loses none is absent."""
    person, sources = enrolment.participant, enrolment.sources
    partition = partition_for(view.store, person)
    state = SENSOR_STATE.of(partition, person)
    zones = zone_history(view.study.timezone, state)
    names = None if sources is None else tuple(sources)
    allowed = consent.consent_of(enrolment.start, enrolment.end, names, zones)

    found, catalog = {}, with_imported(view.catalog, [partition])
    days, table = FeatureStore(partition, catalog.names, catalog.epochs).read_person(person)
    is_covered = allowed.covers(days)
    for name, block in catalog.blocks.items():
        has_values = ~np.isnan(table[:, :, block]).all(axis=(1, 2))
        if lost := days[has_values & ~(is_covered & (name in allowed.sources))].tolist():
            dates = [*map(date_of, lost)]
            found[name] = f"{counted(len(lost), 'day')} of features, {_span(dates)}"
        elif name in state.latest and not allowed.allows(name, state.latest[name]):
            found[name] = "Samples that have given no features"

    times = [post.time for post in POSTS.all(partition, person).values()]
    if lost := sorted(time for time in times if not allowed.allows(consent.POSTS, time)):
        zone = person_zone(view, person)
        dates = [moment(time).astimezone(zone).date() for time in lost]
        found[consent.POSTS] = f"{counted(len(lost), 'post')}, {_span(dates)}"
    return found


def _span(dates: Sequence[date]) -> str:
    return f"on {dates[0]}" if dates[0] == dates[-1] else f"between {dates[0]} and {dates[-1]}"
