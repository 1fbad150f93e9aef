from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data, which is kept beside the repository."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data in ../shared/data is not here")
    return folder
