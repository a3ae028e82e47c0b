"""The console's questionnaire form raises the alert for answers that it cannot save as a label."""

from lowtide.client import Steps, StepsSample
from lowtide.results.reader import partition_for
from lowtide.store.inbox import alerts_of
from lowtide.store.participants import LABELS
from tests.samples import at
from tests.web.staff import visible


def test_a_skipped_item_with_no_total_alerts_and_says_what_was_saved(console):
    console.send([Steps("p", [StepsSample(at("2026-03-02T12:00"), 7)])])
    partition = partition_for(console.store, "p")

    def enter(items, **more):
        fields = {"participant": "p", "task": "depression", "answer": "PHQ-9", "items": items}
        return console.admin.post("/participant/label", **fields, **more)

    def answers():
        return LABELS.of(partition, "p").answers.get("depression", [])

    assert "Nothing was saved. An item was skipped" in visible(enter("1 - 0 0 0 0 0 0 0").text)
    assert not alerts_of(partition, "p")

    refused = enter("1 - 0 0 0 0 0 0 3")
    assert refused.status_code == 422 and not answers()
    assert "The label was not saved. An item was skipped" in visible(refused.text)
    assert "saved in an urgent alert" in visible(refused.text)

    assert enter("1 - 0 0 0 0 0 0 3", score=4).status_code == 303
    console.study.tracker.settle()
    (alert,) = (each.alert for each in alerts_of(partition, "p"))
    assert (alert.task, alert.past) == ("self_harm", False)
    assert [(each.score, each.items) for each in answers()] == [(4, (1, None, *[0] * 6, 3))]
    assert len(alert.evidence.events) == 1
    assert len(console.study.records("alerts.urgent")) == 1
