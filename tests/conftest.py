import os
from pathlib import Path

import pytest

# No test downloads weights: with none in the cache, runs given in steps start from scratch.
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["HF_HUB_CACHE"] = str(Path(__file__).parent / "no-weights")
# Nor does one write to the user's cache of compiled models.
os.environ["LANDTRACE_CACHE"] = ""


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data, which is kept beside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data in ../shared/data is not here")
    return folder
