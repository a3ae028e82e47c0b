"""What a model is worth on a study's own people: held-out metrics and a permutation test."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise

import numpy as np
from msgspec import Struct, structs

from lowtide.relevance import MODELS
from lowtide.relevance.base import FOLDS, MOST_LEFT_OUT_SINGLY, Classifier
from lowtide.relevance.cohort import TOLERANCE, Cohort, Flags, Floats, Rows

_Z = 1.959964  # 95% of a normal distribution lies within this many standard deviations.
# Leave-one-out takes time in people cubed, too long to repeat for each shuffle of a large cohort.
_MOST_SHUFFLED_SINGLY = 50
_MOST_WORK_SINGLY = 400 * _MOST_SHUFFLED_SINGLY**3  # Shuffles times people cubed.
_FIRST_BATCH, _BATCH = 31, 200

SIGNIFICANCE = 0.05


class Evaluation(Struct, frozen=True):
    """How well held-out predictions match the labels. A metric is None where it is undefined.

    Attributes:
        people: Everyone with a label, scored or not.
        positives: How many of `people` are labelled positive.
        unscored: How many of `people` got no prediction. The metrics leave them out.
        intervals: The 95% interval of each metric that is defined, by the metric's name.
        p_value: The chance of so high a balanced accuracy if the labels were unrelated to the data.
        permutations: How many shuffles of the labels the p-value rests on.
        reason: Why there is no balanced accuracy, as a sentence.
    """

    people: int
    positives: int
    unscored: int
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    intervals: dict[str, tuple[float, float]] = {}
    p_value: float | None = None
    permutations: int = 0
    reason: str | None = None

    def is_significant(self, level: float = SIGNIFICANCE) -> bool:
        """Tell whether this one test finds the model better than guessing."""
        is_rare = self.p_value is not None and self.p_value <= level + TOLERANCE
        return is_rare and (self.balanced_accuracy or 0) > 0.5


def evaluate(
    model: str,
    cohort: Cohort,
    labels: Mapping[str, bool],
    *,
    permutations: int = 199,
    seed: int = 0,
    heartbeat: Callable[[int], None] = lambda _: None,
) -> Evaluation:
    """Predict each labelled person from the others, and measure the predictions.

    The result is tested against at most `permutations` shuffles of the labels. A cohort too poor
    to evaluate is no error: the result then carries the reason.

    Raises:
        ValueError: If there is no such model, or `permutations` is negative.
    """
    if model not in MODELS:
        raise ValueError(f"There is no model {model!r}. The models are {' and '.join(MODELS)}.")
    classifier = MODELS[model](cohort, labels)
    return evaluate_trained(
        classifier, cohort, labels, permutations=permutations, seed=seed, heartbeat=heartbeat
    )


def evaluate_trained(
    classifier: Classifier,
    cohort: Cohort,
    labels: Mapping[str, bool],
    *,
    permutations: int,
    seed: int = 0,
    level: float = SIGNIFICANCE,
    heartbeat: Callable[[int], None] = lambda _: None,
) -> Evaluation:
    """`evaluate` a classifier that was trained on `cohort`, sharing its held-out predictions.

    Only the people in `labels` are tested. Its other training people are learnt from in every
    fold of the test, with their true labels. The test stops early once it cannot reach `level`,
    and after each batch of shuffles calls `heartbeat` with their number so far.
    """
    if permutations < 0:
        raise ValueError(f"The number of permutations must be 0 or more, not {permutations}.")
    predictions = classifier.predict(cohort.only([p for p in cohort.participants if p in labels]))
    result = summarise(
        [labels[p.participant] for p in predictions], [p.positive for p in predictions]
    )
    if result.reason:
        causes = Counter(p.reason for p in predictions if p.reason).most_common(1)
        return structs.replace(result, reason=" ".join([result.reason, *dict(causes)]))
    if permutations == 0:
        return result
    tested = np.flatnonzero([person in labels for person in classifier.members.participants])
    shuffles = _retrained if classifier.cohort_size <= MOST_LEFT_OUT_SINGLY else _within_folds
    batches = shuffles(classifier, tested, permutations, np.random.default_rng(seed))
    p_value, run = _permutation_test(batches, permutations, level, heartbeat)
    return structs.replace(result, p_value=p_value, permutations=run)


def summarise(truth: Iterable[bool], predicted: Iterable[bool | None]) -> Evaluation:
    """Compare labels with predictions, of which None is unscored. There is no p-value.

    >>> result = summarise([True, True, False, False, False], [True, False, False, False, None])
    >>> result.unscored, result.balanced_accuracy, result.precision
    (1, 0.75, 1.0)
    """
    pairs = Counter(zip(truth, predicted, strict=True))
    hits, misses = pairs[True, True], pairs[True, False]
    false_alarms, rejections = pairs[False, True], pairs[False, False]
    recall, specificity = _wilson(hits, misses), _wilson(rejections, false_alarms)
    overlap = _wilson(hits, misses + false_alarms)
    metrics = {
        "accuracy": _wilson(hits + rejections, misses + false_alarms),
        "balanced_accuracy": _mean(recall, specificity) if recall and specificity else None,
        "precision": _wilson(hits, false_alarms),
        "recall": recall,
        # F1 rises with this proportion (Jaccard's index), so its interval carries over.
        "f1": overlap and tuple(2 * share / (1 + share) for share in overlap),
    }
    reason = None
    if not pairs:
        reason = "No participant has both a label and data."
    elif not metrics["balanced_accuracy"]:
        reason = (
            f"Of the labelled participants, {hits + misses} positive and "
            f"{rejections + false_alarms} negative could be scored, and an evaluation needs both."
        )
    result = Evaluation(
        people=pairs.total(),
        positives=hits + misses + pairs[True, None],
        unscored=pairs[True, None] + pairs[False, None],
        intervals={name: (found[1], found[2]) for name, found in metrics.items() if found},
        reason=reason,
    )
    return structs.replace(result, **{name: found[0] for name, found in metrics.items() if found})


def _wilson(right: int, wrong: int) -> tuple[float, ...] | None:
    """Return a proportion and the ends of its Wilson interval."""
    count = right + wrong
    if count == 0:
        return None
    share = right / count
    centre = (right + _Z**2 / 2) / (count + _Z**2)
    half = _Z * math.sqrt(share * wrong + _Z**2 / 4) / (count + _Z**2)
    return share, centre - half if right else 0.0, centre + half if wrong else 1.0


def _mean(a: tuple[float, ...], b: tuple[float, ...]) -> tuple[float, ...]:
    """Average two independent proportions, and their intervals by Newcombe's square-and-add."""
    mean = (a[0] + b[0]) / 2
    below, above = (math.hypot(a[end] - a[0], b[end] - b[0]) / 2 for end in (1, 2))
    return mean, mean - below, mean + above


def _permutation_test(
    batches: Iterator[Floats], limit: int, level: float, heartbeat: Callable[[int], None]
) -> tuple[float, int]:
    """Return Besag and Clifford's sequential p-value, and the number of shuffles it took.

    It stops once so many shuffles have matched the true labels that p must exceed `level`.
    """
    enough = max(10, math.ceil((limit + 1) * level))
    matched = run = 0
    for observed, *shuffled in batches:
        heartbeat(run + len(shuffled))
        for accuracy in shuffled:
            run += 1
            matched += bool(accuracy >= observed - TOLERANCE)
            if matched == enough:
                return matched / run, run
    return (matched + 1) / (run + 1), run


def _retrained(
    model: Classifier, tested: Rows, limit: int, rng: np.random.Generator
) -> Iterator[Floats]:
    """Yield batches of balanced accuracies: the true labels' and then those of shuffles.

    Every shuffle is trained on, in the same folds, which depend on no label, so the test is exact.
    """
    people = model.cohort_size
    is_quick = people <= _MOST_SHUFFLED_SINGLY and limit * people**3 <= _MOST_WORK_SINGLY
    count = people if is_quick else FOLDS
    folds = np.array_split(rng.permutation(tested), min(count, len(tested)))
    for size in _batches(limit):
        labellings = np.tile(model.positive, (1 + size, 1))
        labellings[1:, tested] = [rng.permutation(model.positive[tested]) for _ in range(size)]
        yield _balanced(labellings, model.cross_validate(labellings, folds))


def _within_folds(
    model: Classifier, tested: Rows, limit: int, rng: np.random.Generator
) -> Iterator[Floats]:
    """Do as `_retrained` does, but train only once a fold, on the folds before it.

    Under chance, a fold's labels are then in random order whatever happened in the earlier folds,
    so they can be shuffled against fixed predictions. That would not hold if folds trained on each
    other, as they do in cross-validation.
    """
    untested = np.delete(np.arange(model.cohort_size), tested)
    parts = untested, *np.array_split(rng.permutation(tested), FOLDS)
    folds = [part for part in parts if len(part)]
    ids, labels, scores = model.members.participants, dict[str, bool](), []
    for earlier, fold in pairwise(folds):
        labels |= {ids[row]: bool(model.positive[row]) for row in earlier}
        people = model.members.only([ids[row] for row in fold])
        scores += [each.score for each in type(model)(model.members, labels).predict(people)]
    fixed, truths = np.array(scores, dtype=np.float64), [model.positive[f] for f in folds[1:]]
    for size in _batches(limit):
        shuffled = [np.concatenate([*map(rng.permutation, truths)]) for _ in range(size)]
        yield _balanced(np.array([np.concatenate(truths), *shuffled]), fixed)


def _batches(limit: int) -> Iterator[int]:
    """Split `limit` shuffles, with few at first, since a useless model needs no more."""
    run, size = 0, _FIRST_BATCH
    while run < limit:
        yield (size := min(size, _BATCH, limit - run))
        run, size = run + size, 2 * size + 1  # With the true labels, they fill whole vectors.


def _balanced(truth: Flags, scores: Floats) -> Floats:
    """Return each row's balanced accuracy, in which a class with nobody scored has recall 0."""
    scored, right = ~np.isnan(scores), (scores > 0.5) == truth
    recalls = [
        (members & right).sum(axis=1) / np.maximum(members.sum(axis=1), 1)
        for members in (scored & truth, scored & ~truth)
    ]
    mean: Floats = np.mean(recalls, axis=0)
    return mean
