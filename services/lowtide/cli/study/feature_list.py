"""`lowtide features`: the declarations, for people, programs and the manual."""

from __future__ import annotations

import json

from lowtide.wording import printable

from ..options import Json, StudyFile, configure

_FIELDS = ("name", "unit", "definition", "rapids")


def features(
    as_json: Json = False,
    study_file: StudyFile = None,
) -> None:
    """List every feature with its plain label, unit, definition and RAPIDS name."""
    from lowtide.change.glossary import label, meaning
    from lowtide.features.catalog import Catalog

    _, study = configure(study_file)
    declared = Catalog(study.features).features
    if as_json:
        listed = [
            {field: getattr(f, field) for field in _FIELDS}
            | {"label": label(f.name), "meaning": meaning(f.name)}
            for f in declared
        ]
        print(json.dumps(listed))
    else:
        for feature in declared:
            print(printable(f"{feature.name} ({feature.unit})"))
            print(printable(f"    {feature.definition}"))
            print(printable(f"    In alerts: {label(feature.name)}. {meaning(feature.name)}"))
            if feature.rapids:
                print(f"    In RAPIDS: {feature.rapids}")
