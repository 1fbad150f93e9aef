import pickle
from pathlib import Path

import numpy as np
import pytest

import landtrace
from landtrace import InputError
from tests.models import tiny_model
from tests.rasters import town, write_raster


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_raster(tmp_path / "sheets" / "a.tif", town()[0])
    tiny_model(tmp_path / "model")


def test_every_path_may_start_with_a_tilde(tmp_path):
    result = landtrace.buildings(Path("~/sheets"), "~/v1.2/", model="~/model")
    assert (result.count, result.vector) == (16, tmp_path / "v1.2" / "buildings.gpkg")
    findings = landtrace.inspect("~/model", "~/v1.2/buildings.gpkg").findings
    assert [each.kind for each in findings] == ["model", "vector"]
    with pytest.raises(InputError, match="Write ~/"):
        landtrace.buildings("sheets", "~out.gpkg")


@pytest.mark.parametrize("threads", [np.int64(2), 4 / 2])
def test_none_is_the_default_and_any_number_counts_threads(threads):
    unset = dict.fromkeys(["device", "numerics", "threshold", "square"])
    result = landtrace.buildings("sheets", "a.gpkg", model="model", threads=threads, **unset)
    assert result.area_m2 == landtrace.buildings("sheets", "b.gpkg", model="model").area_m2


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize("keyword", ["model", "output", "probability", "workdir"])
def test_a_url_where_none_will_do_is_refused_without_its_secrets(tmp_path, kind, keyword):
    url = kind("http://me:SECRET@127.0.0.1:1/a.tif?sig=SECRET")
    with pytest.raises(InputError, match=r"http://127\.0\.0\.1:1/a\.tif") as error:
        landtrace.buildings("sheets", **{"output": "a.tif", "model": "model", keyword: url})
    assert "SECRET" not in str(error.value)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "sheets"]


def test_a_function_can_be_sent_to_another_process():
    assert pickle.loads(pickle.dumps(landtrace.buildings)) is landtrace.buildings
