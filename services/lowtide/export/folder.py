"""Puts a whole export in a folder in place of the last one, and leaves all other files alone."""

from __future__ import annotations

import fcntl
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowtide.importers.exported import MANIFEST, PREFIX, digest, listed_files

# Inside the folder, so that a file gets to its place by a rename.
_WORK = ".lowtide-unfinished-export"
_BEGINNINGS = {
    "features.csv": rb"(participant,date,epoch|local_segment,local_segment_label,\w+,\w+),"
    rb"screen_coverage_share,",
    "text_scores.csv": rb"participant,task,posts,positive,negative,score,statistic,model",
    "behavior_scores.csv": rb"participant,task,model,score,positive,reason,as_of",
    "reviews.csv": rb"participant,alert_id,alert_kind,task,number,time,reviewer,decision,note",
    "safety_log.csv": rb"participant,alert_id,alert_kind,task,time,event,who,detail",
    "alerts.jsonl": rb'\Z|\{"kind":"[^\n]*"episode":',
    "dead_letters.jsonl": rb'\Z|\{[^\n]*"code":"[^\n]*"origin":',
    "stored.json": rb'\{"participant":"[^\n]*","(records|enrolment)":',
    "report.html": rb"(?s)<!doctype html>.*<title>Report \xc2\xb7 Lowtide</title>",
}


@dataclass
class Draft:
    """An export that is being written. Its files go in `path`."""

    path: Path
    manifest: dict[str, Any] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)
    """Once it is in place: each file's usual name, to the one that it got."""
    warnings: list[str] = field(default_factory=list)
    is_own_copy: bool = False


@contextmanager
def new_export(
    folder: Path, inputs: Iterable[Path] = (), *, is_own_copy: bool = False
) -> Iterator[Draft]:
    """Yield a draft, which replaces the folder's export if the block ends without an error.

    `inputs` stay even if an earlier export wrote them. Raises ValueError if another export is
    being written there, or if one person's copy would lie beside a changed file of an earlier one.
    """
    is_new, work = not folder.exists(), folder / _WORK
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        _clear(folder)  # An export that was killed could not do so itself.
        try:
            draft = Draft(work / "new", is_own_copy=is_own_copy)
            draft.path.mkdir(parents=True)
            yield draft
            _replace(folder, draft, {path.resolve() for path in inputs}, is_own_copy)
        finally:
            _clear(folder)
            if is_new:
                with suppress(OSError):  # It is empty only after a failure.
                    folder.rmdir()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"Another export is being written to {folder}.") from None
        yield
    finally:
        os.close(descriptor)


def _earlier_export(folder: Path) -> tuple[set[str], set[str]]:
    """Return the names of the last export's files, and of those that are someone's own by now."""
    manifest, listed = listed_files(folder)
    if manifest is None:
        return unlisted_export(folder), set()
    present = {name for name in listed if (folder / name).is_file()}
    ours = {
        name
        for name in present
        if digest(folder / name) == listed[name] or looks_exported(folder / name)
    }
    return {manifest, *ours}, present - ours


def _replace(folder: Path, draft: Draft, inputs: set[Path], is_own_copy: bool) -> None:
    ours, changed = _earlier_export(folder)
    ours = {name for name in ours if (folder / name).resolve() not in inputs}
    if changed:
        problem = (
            f"{', '.join(sorted(changed))} in {folder} changed after an earlier export wrote it, "
            "and may hold people who are not in this one."
        )
        if is_own_copy:
            raise ValueError(f"{problem} Move it, or choose another folder.")
        draft.warnings.append(f"{problem} It was left there.")
    others = {path.name for path in folder.iterdir()} - ours - {_WORK}
    if is_own_copy and any(not name.startswith(".") for name in others):
        draft.warnings.append(
            f"{folder} also holds other files. Hand over only those that the manifest lists."
        )
    _name_files(folder, draft, others)

    work, arriving = folder / _WORK, list(draft.names.values())
    (work / "old").mkdir()
    (work / "planned").write_text(json.dumps(arriving), encoding="utf-8")
    (work / "planned").rename(work / "moving")
    # The manifest goes first and comes last, so a folder that has one holds a whole export.
    for name in sorted(ours, key=lambda name: not name.endswith(MANIFEST)):
        (folder / name).rename(work / "old" / name)
    for name in arriving:
        (draft.path / name).rename(folder / name)
    (work / "moving").unlink()


def _name_files(folder: Path, draft: Draft, others: set[str]) -> None:
    """Give the draft's files names that are free, and list them in its manifest."""
    taken = {name.casefold() for name in others}  # Some file systems ignore case.
    written = sorted(path.name for path in draft.path.iterdir())
    for usual in (*written, MANIFEST):
        name = draft.names[usual] = PREFIX + usual if usual in taken else usual
        if name in taken:
            raise ValueError(
                f"{folder} has a {usual} and a {name} that are not from its last export. Move "
                "one, or choose another folder."
            )
        if name != usual:
            draft.warnings.append(f"{folder / usual} was left as it is. The export's is {name}.")
    files = {}
    for usual in written:
        path = (draft.path / usual).rename(draft.path / draft.names[usual])
        files[path.name] = digest(path)
    manifest = {"written_by": "lowtide", **draft.manifest, "files": files}
    text = json.dumps(manifest, indent=2, ensure_ascii=False)
    (draft.path / draft.names[MANIFEST]).write_text(f"{text}\n", encoding="utf-8")


def _clear(folder: Path) -> None:
    """Undo a replacement that did not finish, and remove the draft. It is safe to repeat."""
    work = folder / _WORK
    if (work / "moving").exists():
        for name in json.loads((work / "moving").read_text(encoding="utf-8")):
            if not (work / "new" / name).exists() and (folder / name).exists():
                (folder / name).rename(work / "new" / name)
        for path in sorted((work / "old").iterdir(), key=lambda p: p.name.endswith(MANIFEST)):
            path.rename(folder / path.name)
        (work / "moving").unlink()
    if work.exists():
        shutil.rmtree(work)


def looks_exported(path: Path) -> bool:
    """Tell whether a file has the name and the beginning of one that every release has written."""
    if not path.is_file():
        return False
    if path.name == "features.parquet":
        return _is_exported_parquet(path)
    if path.name not in _BEGINNINGS:
        return False
    with path.open("rb") as file:
        return bool(re.match(_BEGINNINGS[path.name], file.read(8192)))


def unlisted_export(folder: Path) -> set[str]:
    """Return the names of an export's files in a folder that has no manifest."""
    found = {name for name in (*_BEGINNINGS, "features.parquet") if looks_exported(folder / name)}
    # Every export has these. Without them, a table of features is someone's own.
    if not found & {"text_scores.csv", "behavior_scores.csv"}:
        return set()
    # Its lines look like anyone's input, but it is always written with `stored.json`.
    if "stored.json" in found and (folder / "messages.jsonl").is_file():
        found.add("messages.jsonl")
    return found


def _is_exported_parquet(path: Path) -> bool:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        schema = pq.read_schema(path)
    except pa.ArrowInvalid:
        return False
    # A copy that someone made with pandas carries pandas' metadata.
    return not schema.metadata and "screen_coverage_share" in schema.names
