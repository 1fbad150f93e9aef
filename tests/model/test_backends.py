import os
import subprocess
import sys

import numpy as np
import pytest

from landtrace.errors import InputError
from landtrace.model import backends
from landtrace.model.backends import Runtime, choose_runtime, load
from landtrace.model.folder import FLOAT_FILE, open_model
from tests.models import tiny_model
from tests.rasters import texture

CPU = Runtime("cpu", "float32")


@pytest.mark.parametrize(
    ("device", "numerics", "precision"),
    [
        ("cpu", "auto", "int8"),
        ("auto", "int8", "int8"),
        ("cpu", "float", "float32"),
        ("cuda:1", "auto", "float16"),
        ("cuda", "float", "float32"),
    ],
)
def test_numerics_choose_the_precision(device, numerics, precision):
    assert choose_runtime(open_model("buildings"), device, numerics).precision == precision


@pytest.mark.parametrize(("device", "cause"), [("cpu", "no INT8 graph"), ("cuda", "CPU only")])
def test_int8_is_refused_where_there_is_none(tmp_path, device, cause):
    with pytest.raises(InputError, match=cause):
        choose_runtime(open_model(tiny_model(tmp_path)), device, "int8")


@pytest.mark.parametrize(
    ("architecture", "numerics", "native", "precision"),
    [
        ("dsnet", "auto", True, "bfloat16"),
        ("dsnet", "auto", False, "float32"),
        ("dsnet", "float", True, "float32"),
        ("compact", "auto", True, "bfloat16"),
    ],
)
def test_bfloat16_stands_in_for_a_missing_int8(
    tmp_path, monkeypatch, architecture, numerics, native, precision
):
    monkeypatch.setattr(backends, "has_bfloat16", lambda: native)
    model = open_model(tiny_model(tmp_path, architecture=architecture))
    assert choose_runtime(model, "cpu", numerics).precision == precision


def test_a_capped_instruction_set_has_no_bfloat16(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert not backends.has_bfloat16.__wrapped__()


def test_float_is_rounded_from_32_bits(tmp_path):
    image = texture(64, 96)
    score = image.reshape(32, 2, 48, 2, 3).mean(axis=(1, 3)) @ [0.1, -0.05, -0.05] - 4
    planes = load(open_model(tiny_model(tmp_path)), CPU)({"image": image[None]})
    assert np.abs(planes[0, 0] - 255 / (1 + np.exp(-score))).max() < 0.51


@pytest.mark.parametrize("precision", ["int8", "float32", "bfloat16"])
def test_threads_inside_one_stream_change_no_pixel(precision):
    model, inputs = open_model("buildings"), {"image": texture(256, 320)[None]}
    one, three = (load(model, Runtime("cpu", precision), 1, n)(inputs) for n in (1, 3))
    assert np.array_equal(one, three)


def test_a_model_is_compiled_once_until_it_changes(tmp_path):
    first = load(open_model(tiny_model(tmp_path)), CPU)
    assert load(open_model(tmp_path), CPU) is first
    assert load(open_model(tiny_model(tmp_path, "landcover")), CPU) is not first


@pytest.mark.parametrize("fault", ["truncated", "empty", "other inputs", "other outputs"])
def test_a_damaged_graph_is_named(tmp_path, fault):
    graph = tiny_model(tmp_path / "model") / FLOAT_FILE
    contents = {
        "truncated": graph.read_bytes()[:200],
        "empty": b"",
        "other inputs": (tiny_model(tmp_path / "a", "change") / FLOAT_FILE).read_bytes(),
        "other outputs": (tiny_model(tmp_path / "b", "landcover") / FLOAT_FILE).read_bytes(),
    }
    graph.write_bytes(contents[fault])
    with pytest.raises(InputError, match=r"model\.onnx is damaged"):
        load(open_model(graph.parent), CPU)({"image": texture(64)[None]})


def test_openvino_loads_without_telemetry_and_keeps_its_converter():
    program = """if True:
        import os, sys
        from landtrace.model.openvino import import_openvino
        openvino = import_openvino()
        assert "openvino_telemetry" not in sys.modules
        assert os.environ["OPENVINO_TELEMETRY_OPTOUT"] == "1"
        assert callable(openvino.convert_model)"""
    environment = {k: v for k, v in os.environ.items() if "TELEMETRY" not in k}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 0


def test_the_bundled_model_runs_every_convolution_in_int8():
    backend = load(open_model("buildings"), Runtime("cpu", "int8", (64, 64)), 1, 1)
    layers = [node.rt_info for node in backend._compiled.get_runtime_model().get_ops()]
    kinds = {
        layer["runtimePrecision"].astype(str)
        for layer in layers
        if layer["layerType"].astype(str) == "Convolution"
    }
    assert kinds <= {"u8", "i8"}
    assert kinds
