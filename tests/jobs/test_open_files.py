"""A file left open cannot be moved or deleted on Windows, and holds its disk space elsewhere."""

import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import landtrace
from tests.rasters import town, write_raster

TRAINING = {"steps": 0, "start_from": "buildings", "numerics": "float", "quiet": True}
JOBS = {
    "buildings": lambda: landtrace.buildings("image.tif", "out", quiet=True),
    "change": lambda: landtrace.change("image.tif", "later.tif", "out", quiet=True),
    "evaluate": lambda: landtrace.evaluate("mask.tif", "mask.tif", quiet=True),
    "inspect": lambda: landtrace.inspect("image.tif", quiet=True),
    "train": lambda: landtrace.train("buildings", "image.tif", "m", labels="mask.tif", **TRAINING),
}


@pytest.fixture(autouse=True)
def rasters(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    image, mask, _ = town(640)
    for name, values in {"image": image, "later": image, "mask": mask}.items():
        write_raster(tmp_path / f"{name}.tif", values)


@pytest.mark.parametrize("job", JOBS)
def test_a_job_leaves_no_file_open(tmp_path, job):
    JOBS[job]()
    held = [Path(each.path) for each in psutil.Process().open_files()]
    assert [path for path in held if path.is_relative_to(tmp_path)] == []


def test_a_process_that_ends_with_rasters_open_prints_nothing():
    program = """
import sys
from landtrace.scene import handles, source
raster = source.open_raster("image.tif")
raster.read(raster.grid)
sys.kept_to_the_last = handles._pools
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
