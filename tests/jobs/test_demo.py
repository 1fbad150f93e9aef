import cv2
import pytest

import landtrace
from landtrace.errors import InputError
from landtrace.jobs.demo import IMAGE, SAMPLE


def test_the_demo_finds_buildings_and_can_be_run_twice(tmp_path):
    first = landtrace.demo(tmp_path / "a.demo", quiet=True)
    second = landtrace.demo(tmp_path / "a.demo", quiet=True)
    assert first.count == second.count > 40
    assert {path.name for path in second.output.iterdir()} >= {
        *("buildings.gpkg", "buildings.tif", "report.html", "demo.jpg", "nairobi.tif", "CREDIT.txt")
    }
    assert cv2.imread(str(second.picture)).shape[1] > 1500


@pytest.mark.parametrize("name", ["buildings.gpkg", "demo.jpg", "nairobi.tif"])
def test_a_users_file_is_not_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        landtrace.demo(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_the_image_is_under_a_megabyte():
    assert (SAMPLE / IMAGE).stat().st_size < 1_000_000
