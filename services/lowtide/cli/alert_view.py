"""An alert and its evidence, in a few lines of plain text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from heapq import nlargest
from textwrap import shorten

from lowtide.events.outputs import Alert, BehaviorAlert, PostEvidence, TextAlert

from .terminal import counted, printable

NOTICE = "An alert is a prompt for a person to look. It is not a diagnosis."
_SHOWN = 3


def describe_alert(alert: Alert) -> str:
    heading = f"{alert.time:%Y-%m-%d %H:%M} UTC  {alert.participant}  {alert.task}  ({alert.kind})"
    details = _text_lines(alert) if isinstance(alert, TextAlert) else _behavior_lines(alert)
    return "\n".join(map(printable, [heading, *(f"  {line}" for line in details), ""]))


def _text_lines(alert: TextAlert) -> Iterator[str]:
    yield (
        f"The {alert.policy} statistic reached {alert.score:.1f} (threshold {alert.threshold:.1f}) "
        f"after {counted(alert.posts_read, 'post')}."
    )
    for post in alert.evidence.posts[:_SHOWN]:
        excerpt = shorten(post.text or "(text not kept)", 88, placeholder=" ...")
        yield f'{post.step:+.1f}  "{excerpt}"'
        if words := _top_words(post):
            yield f"      words: {', '.join(words)}"


def _top_words(post: PostEvidence) -> list[str]:
    weights: dict[str, float] = defaultdict(float)
    for word in post.words:
        weights[word.text.lower()] += word.positive - word.negative
    return [word for word in nlargest(6, weights, key=weights.__getitem__) if weights[word] > 0]


def _behavior_lines(alert: BehaviorAlert) -> Iterator[str]:
    evidence = alert.evidence
    yield (
        f"{alert.score:.0%} of {counted(evidence.votes_cast, 'feature')} voted for it, on the days "
        f"from {evidence.first_date} to {evidence.last_date}, among them:"
    )
    for vote in evidence.votes[:_SHOWN]:
        feature, epoch = vote.column.rsplit(":", 1)
        yield f"  {feature} ({epoch}, {vote.days})"
    yield alert.validation.summary
