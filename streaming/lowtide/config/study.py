"""Reads the study file, and notices when it changes. docs/study.md describes the file."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Annotated
from zoneinfo import available_timezones

import msgspec
from msgspec import Meta, Struct, field
from msgspec.structs import replace

from lowtide.change.detector import ChangeSettings
from lowtide.events.inputs import DAY_MS, TASKS, Task
from lowtide.features import FeatureSettings
from lowtide.features.sensors.app import load_categories
from lowtide.features.sensors.location.campus import load_map
from lowtide.features.valid_days import ValidDays
from lowtide.invalid import msgspec_fault
from lowtide.relevance import MODELS, check_model_name
from lowtide.ss3 import Model
from lowtide.ss3.policies import Detector, TaskSettings
from lowtide.urgent import StatementFinder
from lowtide.urgent.encoder import encoder_folder

from .connections import Connections
from .connectors import ConnectSettings
from .instruments import look_up
from .labels import LabelSettings
from .notifications import NotifySettings
from .text_scorers import STARTER

Positive = Annotated[int, Meta(ge=1)]


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class TopicSettings(_Table, frozen=True):
    partitions: Annotated[int, Meta(ge=1, le=4096)] = 12
    replicas: Positive | None = None
    """The broker's default, when absent."""


class ReferenceSettings(_Table, frozen=True):
    """An earlier study's files, to train on beside this study's own labelled people."""

    features: str
    labels: str
    task: Task = "depression"


class BehaviorSettings(_Table, frozen=True):
    models: Annotated[tuple[str, ...], Meta(min_length=1)] = ("relevance",)
    """`relevance`, `levels`, or `module:name` for a function that returns a scikit-learn
    classifier. Only the job and `behavior evaluate` import it."""
    folder: str | None = None
    """Where such a module is looked for, if not beside the study file."""
    permutations: Annotated[int, Meta(ge=0, le=100_000)] = 199
    """The least number of shuffles in a test against chance. A strict test takes more."""
    reference: ReferenceSettings | None = None
    window_days: Annotated[int, Meta(ge=7, le=366)] = 28
    every_minutes: Annotated[float, Meta(gt=0)] = 60

    def __post_init__(self) -> None:
        for name in self.models:
            try:
                check_model_name(name)
            except ValueError as error:
                raise ValueError(str(error).rstrip(".")) from None


class EnrolmentSettings(_Table, frozen=True):
    required: bool = False
    """Whether to refuse data from ids that have no enrolment."""


_WindowDays = Annotated[int, Meta(ge=1, le=366)]


class ExportSettings(_Table, frozen=True):
    window_days: _WindowDays | Annotated[tuple[_WindowDays, ...], Meta(min_length=1)] = 14
    """How many days before each questionnaire `windows.csv` averages. With a list, such as
    `[7, 14]`, each answer has a row for each length."""

    @property
    def lengths(self) -> list[int]:
        days = self.window_days
        return [days] if isinstance(days, int) else sorted(set(days))


class BackupSettings(_Table, frozen=True):
    folder: str | None = None
    """Where a backup is written each day. It belongs on another disk than the study."""
    keep_days: Positive | None = None
    """For how many days. It must be less than `purge_after_days`, and is 7 where that allows."""

    @property
    def path(self) -> Path | None:
        return Path(self.folder) if self.folder else None


class UrgentSettings(_Table, frozen=True):
    """Which single posts and questionnaires raise an urgent alert."""

    enabled: bool = True
    posts: bool = True
    questionnaires: bool = True
    encoder: bool = True
    """Without the sentence encoder, only the English rules and `phrases` read posts."""
    phrases: tuple[str, ...] = ()
    """Plain text in any language, which always raises an alert."""
    totals: dict[str, float] = {}
    """By instrument: the least total that is urgent."""
    items: dict[str, tuple[Positive, ...]] = {}
    """By instrument: the numbers of the items on which any answer above 0 is urgent."""
    past_after_days: Annotated[float, Meta(gt=0)] = 14
    """An event that is older than this when it arrives pages nobody."""

    def __post_init__(self) -> None:
        # A bad phrase is named now, not in a worker's log.
        StatementFinder(self.phrases, encoder=False)

    def urgent_total(self, instrument: str) -> float | None:
        # The severe ranges of Kroenke et al. (2001) and of Beck et al. (1996).
        return look_up({"PHQ-9": 20, "BDI-II": 29, **self.totals}, instrument)

    def urgent_items(self, instrument: str, risk_item: int | None) -> tuple[int, ...]:
        chosen = look_up(self.items, instrument)
        return (risk_item,) if chosen is None and risk_item else chosen or ()


class WorseningSettings(_Table, frozen=True):
    """Which rise in a questionnaire's total raises a worsening alert."""

    enabled: bool = True
    points: dict[str, Annotated[float, Meta(ge=0, le=100_000)]] = {}
    """By instrument: the least rise, or 0 for no alert. It is 5 for PHQ-9 and 4 for GAD-7."""

    def points_of(self, instrument: str) -> float | None:
        # Löwe et al. (2004) and Toussaint et al. (2020).
        return look_up({"PHQ-9": 5.0, "GAD-7": 4.0, **self.points}, instrument)


class Study(_Table, frozen=True):
    timezone: str = "UTC"
    purge_after_days: Annotated[int, Meta(ge=2, le=3650)] = 14
    """What is withdrawn, deleted or outside consent is gone from everywhere within this time.
    Kafka keeps no input, alert or dead letter for longer."""
    feature_delay_s: Annotated[float, Meta(ge=0, le=300)] = 30
    """While samples keep coming, they gather for up to this long before features are computed.
    No post, questionnaire or command waits for it."""
    columns: dict[str, str] = {}
    """By a column's title in the study's files, the name that Lowtide knows it by."""
    backup: BackupSettings = field(default_factory=BackupSettings)
    topics: TopicSettings = field(default_factory=TopicSettings)
    features: FeatureSettings = field(default_factory=FeatureSettings)
    text: dict[Task, TaskSettings] = {}
    behavior: BehaviorSettings = field(default_factory=BehaviorSettings)
    change: ChangeSettings = field(default_factory=ChangeSettings)
    labels: LabelSettings = field(default_factory=LabelSettings)
    enrolment: EnrolmentSettings = field(default_factory=EnrolmentSettings)
    urgent: UrgentSettings = field(default_factory=UrgentSettings)
    worsening: WorseningSettings = field(default_factory=WorseningSettings)
    notify: NotifySettings = field(default_factory=NotifySettings)
    export: ExportSettings = field(default_factory=ExportSettings)
    valid_days: ValidDays = field(default_factory=ValidDays)
    connect: ConnectSettings = field(default_factory=ConnectSettings)

    def __post_init__(self) -> None:
        if self.timezone != "UTC" and self.timezone not in available_timezones():
            raise ValueError(f"{self.timezone!r} is not an IANA zone such as Europe/Oslo")
        if self.backup_days > self.days_before_purge:
            raise ValueError(
                f"[backup] keep_days must be less than purge_after_days, {self.purge_after_days}, "
                "or backups would hold what has been erased for longer than that"
            )
        reference = self.behavior.reference
        for task in (*self.text, *([reference.task] if reference else [])):
            if unknown := self.labels.unknown_task(task):
                raise ValueError(unknown.rstrip("."))
        for name in self.worsening.points:
            if self.labels.cutoff(name) is None:
                raise ValueError(
                    f"[worsening.points] names {name!r}, which has no cut-off; the instruments "
                    f"are {', '.join(self.labels.all_cutoffs)}"
                )
        for task, settings in self.text.items():
            if task not in TASKS and settings.enabled and settings.model == STARTER:
                raise ValueError(f"{task} has no starter model; give [text.{task}] a `model`")

    def purge_day(self, time: int) -> int:
        """Return the UTC day at whose start the purge erases what was taken back at `time`."""
        return time // DAY_MS + self.purge_after_days

    @property
    def days_before_purge(self) -> int:
        """How many whole days are sure to pass between any moment and its `purge_day`."""
        return self.purge_after_days - 1

    @property
    def backup_days(self) -> int:
        return self.backup.keep_days or min(7, self.days_before_purge)

    def detectors(self) -> dict[Task, Detector]:
        """Load the model and policy of each text task that is on."""
        modelled = dict.fromkeys((*TASKS, *sorted(self.text)))
        on = (task for task in modelled if self.text.get(task, TaskSettings()).enabled)
        return {task: self.detector(task) for task in on}

    def detector(self, task: Task) -> Detector:
        settings = self.text.get(task, TaskSettings())
        if task not in TASKS and settings.model == STARTER:
            raise ValueError(f"{task} has no starter model. Give [text.{task}] a `model`.")
        model = Model.starter(task) if settings.model == STARTER else Model.load(settings.model)
        return Detector(model, settings, {c: Model.load(f) for c, f in settings.models.items()})

    def model_files(self) -> list[str]:
        """Return the paths of all the text models that the study file names."""
        mains = [each.model for each in self.text.values() if each.model != STARTER]
        return mains + [file for each in self.text.values() for file in each.models.values()]


def load_study(path: Path | None) -> Study:
    """Read a study file, or give the defaults. Paths in it are taken from its own folder."""
    if path is None:
        return Study()
    try:
        settings = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        study = msgspec.convert(settings, Study)
    except msgspec.ValidationError as error:
        fault = msgspec_fault(error, Study, settings, is_toml=True)
        raise ValueError(f"The study file {path} cannot be used: {fault}.") from None
    except ValueError as error:
        fault = "it is not in UTF-8" if isinstance(error, UnicodeError) else str(error)
        raise ValueError(f"The study file {path} cannot be used: {fault}.") from None
    folder, features = path.resolve().parent, study.features
    text = {
        task: replace(
            each,
            model=each.model if each.model == STARTER else str(folder / each.model),
            models={code: str(folder / file) for code, file in each.models.items()},
        )
        for task, each in study.text.items()
    }
    if features.campus_map:
        features = replace(features, campus_map=str(folder / features.campus_map))
        load_map(str(features.campus_map))  # A bad map is named now, not in a worker's log.
    if features.app_categories:
        features = replace(features, app_categories=str(folder / features.app_categories))
        load_categories(features.app_categories)
    behavior = study.behavior
    if behavior.folder or not set(behavior.models) <= set(MODELS):
        behavior = replace(behavior, folder=str(folder / (behavior.folder or "")))
    if reference := behavior.reference:
        files = {name: str(folder / getattr(reference, name)) for name in ("features", "labels")}
        behavior = replace(behavior, reference=replace(reference, **files))
    backup = replace(study.backup, folder=study.backup.folder and str(folder / study.backup.folder))
    return replace(study, text=text, features=features, behavior=behavior, backup=backup)


class StudyWatch:
    """Follows the parts of a study that can change while it runs, such as its text tasks."""

    def __init__(self, path: Path | None, study: Study) -> None:
        self._path, self._study = path, study
        self._seen = self._stamps()

    def changed(self) -> Study | None:
        """Return the study once after each change. Raises ValueError or OSError for a bad file."""
        if (stamps := self._stamps()) == self._seen:
            return None
        self._seen = stamps
        edited = load_study(self._path)
        self._study = replace(
            self._study,
            feature_delay_s=edited.feature_delay_s,
            text=edited.text,
            labels=edited.labels,
            urgent=edited.urgent,
            worsening=edited.worsening,
            notify=edited.notify,
        )
        return self._study

    def _stamps(self) -> dict[Path, tuple[int, int] | None]:
        models = map(Path, self._study.model_files())
        return {path: _stamp(path) for path in (self._path, encoder_folder(), *models) if path}


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


def load_settings(
    study_file: Path | None, timezone: str | None = None, *, local: bool = False
) -> tuple[Connections, Study]:
    """Return the environment's connections and their study, with what is given laid over them.

    With `local` they are for a local stack, as `Connections.local` describes.
    """
    read = Connections.local if local else Connections
    connections = read(study=study_file) if study_file else read()
    study = load_study(connections.study)
    timezone = timezone or connections.timezone
    return connections, replace(study, timezone=timezone) if timezone else study
