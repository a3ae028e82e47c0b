"""One line of the benchmark's table."""

from dataclasses import dataclass, field
from statistics import median


@dataclass
class Row:
    """A figure from each repeat. Their median must reach `must`, from above or from below."""

    work: str
    unit: str
    values: list[float]
    must: float | None = None
    aim: float | None = None
    higher_is_better: bool = True
    details: dict[str, object] = field(default_factory=dict)
    """The absolute figures behind a ratio, and the size of the work."""

    @property
    def value(self) -> float:
        return median(self.values)

    @property
    def is_missed(self) -> bool:
        if self.must is None:
            return False
        return self.value < self.must if self.higher_is_better else self.value > self.must
