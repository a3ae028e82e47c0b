"""Names the files that the console hands over."""

from __future__ import annotations

import re
from datetime import date
from hashlib import sha256
from urllib.parse import quote

_ID_CHARACTERS = 32  # A file's name may have 255 bytes, and a character four.


def attachment(title: str, participant: str, day: date, suffix: str) -> dict[str, str]:
    """Return the header of a download on one participant, or with "" on the whole study.

    The name has what is safe of the id, and a digest of it all. So ids that differ only in case or
    punctuation get different names on any file system.
    """
    parts = ["lowtide", title]
    if participant:
        parts += [participant[:_ID_CHARACTERS], sha256(participant.encode()).hexdigest()[:10]]
    stem = "-".join([*parts, str(day)])
    name, in_ascii = (re.sub(r"\W+", "-", stem, flags=flags) + suffix for flags in (0, re.ASCII))
    header = f'attachment; filename="{in_ascii}"'
    if name != in_ascii:
        header += f"; filename*=UTF-8''{quote(name)}"
    return {"Content-Disposition": header}
