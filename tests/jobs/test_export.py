import json
import os

import cv2
import numpy as np
import onnx
import pytest
import rasterio

import landtrace
from landtrace.errors import InputError
from landtrace.jobs.demo import IMAGE, SAMPLE
from landtrace.scene.source import open_raster
from tests.models import tiny_model
from tests.rasters import town, write_raster


def geodeep_mask(image, graph):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return pytest.importorskip("geodeep").run(str(image), str(graph), max_threads=1)


def read(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1)


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.parametrize("fields", [{}, {"height": "optional"}, {"blend": True}])
def test_geodeep_finds_the_same_buildings(tmp_path, fields):
    model = tiny_model(tmp_path / "model", **fields)
    image = write_raster(tmp_path / "town.tif", town(1280)[0], tiled=True)
    ours = read(landtrace.buildings(image, tmp_path / "ours.tif", model=model).raster)
    theirs = geodeep_mask(image, landtrace.export(model, tmp_path / "model.onnx").output)
    assert iou(ours == 1, theirs == 1) > 0.98  # its median filter rounds the corners


def test_geodeep_agrees_with_the_bundled_model_on_real_imagery(tmp_path):
    sample = open_raster(SAMPLE / IMAGE)
    image = write_raster(tmp_path / "town.tif", sample.read(sample.grid.scaled(2)).values)
    ours = read(landtrace.buildings(image, tmp_path / "ours.tif", numerics="float").raster)
    theirs = geodeep_mask(image, landtrace.export("buildings", tmp_path / "model.onnx").output)
    assert iou(cv2.medianBlur(ours, 5) == 1, theirs == 1) > 0.99  # GeoDeep filters its mask so


def test_land_cover_comes_out_as_places_in_the_list_of_classes(tmp_path):
    colours = np.eye(3, dtype=np.uint8)[np.arange(300) // 100] * 200
    image = write_raster(tmp_path / "bands.tif", np.tile(colours, (100, 1, 1)))
    result = landtrace.export(tiny_model(tmp_path / "model", "landcover"), tmp_path / "model.onnx")
    assert geodeep_mask(image, result.output)[50, [50, 150, 250]].tolist() == [0, 1, 2]


def test_the_file_is_as_deepness_needs_it(tmp_path):
    result = landtrace.export(tiny_model(tmp_path / "model"), tmp_path / "model.onnx")
    model = onnx.load(result.output)
    ports = [*model.graph.input, *model.graph.output]
    shapes = [[axis.dim_value for axis in port.type.tensor_type.shape.dim] for port in ports]
    assert shapes == [[1, 3, 1024, 1024], [1, 2, 1024, 1024]]
    metadata = {entry.key: json.loads(entry.value) for entry in model.metadata_props}
    assert metadata["model_type"] == "Segmentor"
    assert metadata["class_names"] == {"0": "background", "1": "building"}
    assert (metadata["resolution"], metadata["tile_size"]) == (30, 1024)


def test_a_model_of_16_bit_imagery_says_how_to_scale_it(tmp_path):
    model = tiny_model(tmp_path / "model", value_range=(0, 4095))
    [note] = landtrace.export(model, tmp_path / "model.onnx").notes
    assert "0 is 0 and 4095 is 255" in note


@pytest.mark.parametrize(
    ("fields", "name", "cause"),
    [
        ({"task": "change"}, "out.onnx", "two dates"),
        ({"height": "required"}, "out.onnx", "reads heights"),
        ({}, "out.pt", r"ends in \.onnx"),
        ({}, "model/model.onnx", "is an input"),
        ({}, "model/model.json/out.onnx", "cannot be written"),
    ],
)
def test_what_cannot_be_exported_is_refused(tmp_path, fields, name, cause):
    with pytest.raises(InputError, match=cause):
        landtrace.export(tiny_model(tmp_path / "model", **fields), tmp_path / name, overwrite=True)


@pytest.mark.parametrize("content", [b"", b"not a graph"])
def test_a_damaged_graph_is_refused_and_nothing_is_left(tmp_path, content):
    model = tiny_model(tmp_path / "model")
    (model / "model.onnx").write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        landtrace.export(model, tmp_path / "out.onnx")
    assert list(tmp_path.iterdir()) == [model]
