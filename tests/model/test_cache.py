import errno
from pathlib import Path

import numpy as np
import pytest

from landtrace.model import cache, openvino
from landtrace.model.folder import open_model
from tests.rasters import texture


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LANDTRACE_CACHE", str(tmp_path))


@pytest.mark.parametrize(
    ("precision", "shape"), [("int8", None), ("int8", (256, 320)), ("float32", None)]
)
def test_a_kept_model_gives_the_same_pixels_without_compiling(monkeypatch, precision, shape):
    model, inputs = open_model("buildings"), {"image": texture(256, 320)[None]}
    compiled = openvino.OpenVinoBackend(model, precision, shape, 1, 1)
    monkeypatch.delattr(openvino, "_read")
    kept = openvino.OpenVinoBackend(model, precision, shape, 1, 1)
    assert np.array_equal(kept(inputs), compiled(inputs))


def test_a_spoiled_file_is_not_used(tmp_path):
    cache.keep("a", b"compiled")
    assert cache.recall("a") == b"compiled"
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert cache.recall("a") is None


def test_it_gives_back_the_last_room_of_a_full_disk(tmp_path, monkeypatch):
    def cut_short(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", cut_short)
    cache.keep("a", b"compiled")
    assert not list(tmp_path.iterdir())


def test_it_stays_small_and_leaves_other_files(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    for number in range(20):
        cache.keep(str(number), b"compiled")
    assert len(list(tmp_path.iterdir())) == cache.MOST_FILES + 1
    assert (tmp_path / "mine.txt").exists()


@pytest.mark.parametrize("place", ["", "file/cache"])
def test_it_may_be_off_or_unwritable(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("LANDTRACE_CACHE", place)
    cache.keep("a", b"compiled")
    assert cache.recall("a") is None
