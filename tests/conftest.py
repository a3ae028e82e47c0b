import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("LOWTIDE_REFERENCE_DATA")
    if not folder:
        pytest.skip("set LOWTIDE_REFERENCE_DATA to the folder of public data sets")
    return Path(folder)
