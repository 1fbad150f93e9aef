import errno
import json
import re
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
import rasterio
import torch
from safetensors.torch import load_file

import landtrace
from landtrace.errors import InputError
from landtrace.jobs.inputs import imagery_for
from landtrace.model.folder import BUNDLED, open_model
from landtrace.nets.compact import Compact
from landtrace.scene.imagery import open_imagery
from landtrace.scene.source import Declared
from landtrace.training import finish, fit, hardware
from landtrace.training.checkpoints import read_checkpoint
from tests.range_server import serve
from tests.rasters import raw_counts, town, write_raster
from tests.vectors import box, write_vector

QUICK = {"numerics": "float", "quiet": True, "threads": 1}


def write_tiles(root, task="buildings", height=False):
    for seed, split in enumerate(["train"] * 6 + ["val"] * 2):
        image, mask, _ = town(64, seed)
        layers = {"image": image, "label": mask * 255}
        if task == "landcover":
            layers["label"] = mask * 30 + 10
        if task == "change":
            layers = {"A": np.full_like(image, (45, 90, 50)), "B": image, "label": mask * 255}
        if height:
            layers["ndsm"] = 6 * mask.astype(np.float32)
        for name, values in layers.items():
            write_raster(root / split / name / f"{seed}.tif", values, crs=None)
    return root


@pytest.fixture
def tiles(tmp_path):
    return write_tiles(tmp_path / "data")


def read(path):
    with rasterio.open(path) as raster:
        return raster.read(1)


def test_a_trained_model_finds_buildings_that_it_has_not_seen(tiles, tmp_path):
    result = landtrace.train(
        "buildings", tiles, tmp_path / "model", steps=60, pixel_size=0.3, threads=1
    )
    card = open_model(result.model).card
    assert (card.pixel_size_m, card.training["steps"]) == (0.3, 60)
    assert card.training["tile_pixel_size_m"] == 0.3
    assert "bundled model's encoder" in result.started_from
    assert card.int8 == (result.scores["iou"] - result.scores["iou_int8"] <= 0.005)
    assert result.report.is_file()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "model"]

    image, mask, _ = town(256, seed=99)
    write_raster(tmp_path / "town.tif", image)
    landtrace.buildings(tmp_path / "town.tif", tmp_path / "out.tif", model=result.model)
    found = read(tmp_path / "out.tif") == 1
    assert (found & mask).sum() / (found | mask).sum() > 0.8


def test_a_model_folder_holds_no_signature_of_its_imagery(tmp_path):
    image, mask, _ = town(512)
    write_raster(tmp_path / "town.tif", image)
    write_raster(tmp_path / "mask.tif", mask)
    with serve(tmp_path) as address:
        scene, labels = (f"{address}/{name}.tif?sig=hush/hush" for name in ("town", "mask"))
        options = {"labels": labels, "start_from": "buildings", "steps": 0, **QUICK}
        result = landtrace.train("buildings", scene, tmp_path / "model", **options)
    assert open_model(result.model).card.training["data"] == "town.tif"
    assert not any(b"hush" in path.read_bytes() for path in result.model.iterdir())


def test_land_cover_keeps_codes_and_can_do_without_its_heights(tmp_path):
    data = write_tiles(tmp_path / "data", "landcover", height=True)
    options = {"learn_height": True}
    result = landtrace.train("landcover", data, tmp_path / "m", steps=50, options=options, **QUICK)
    assert open_model(result.model).card.height == "optional"
    landtrace.landcover(data / "val/image/7.tif", tmp_path / "out.tif", model=result.model)
    assert (read(tmp_path / "out.tif") == read(data / "val/label/7.tif")).mean() > 0.9


@pytest.mark.parametrize("start", ["buildings", None])
def test_change_starts_from_the_building_model_s_encoder(tmp_path, start):
    data = write_tiles(tmp_path / "data", "change")
    result = landtrace.train("change", data, tmp_path / "m", steps=0, start_from=start, **QUICK)
    assert result.started_from == "the model buildings"
    own, bundled = (
        load_file(at / "weights.safetensors") for at in (result.model, BUNDLED / "buildings")
    )
    encoder = [name for name in own if name.startswith("encoder.")]
    assert encoder
    assert all(torch.equal(own[name], bundled[name].to(own[name].dtype)) for name in encoder)


def test_raw_counts_are_scaled_as_the_starting_model_of_the_same_task_has_them(tiles, tmp_path):
    for path in tiles.glob("*/image/*"):
        write_raster(path, raw_counts(town(64, int(path.stem))[0]), crs=None)
    options = {"steps": 0, "pixel_size": 0.3, **QUICK}
    tuned = landtrace.train(
        "buildings", tiles, tmp_path / "tuned", start_from="buildings", **options
    )
    fresh = landtrace.train("buildings", tiles, tmp_path / "fresh", **options)
    assert [open_model(each.model).card.scaling for each in (tuned, fresh)] == ["balanced", "0-255"]


@pytest.mark.parametrize(
    ("given", "start"), [(None, None), ((100, 3000), None), ((100, 3000), "buildings")]
)
def test_a_model_reads_other_scenes_in_the_range_that_it_learned(tiles, tmp_path, given, start):
    for path in tiles.glob("*/image/*"):
        write_raster(path, raw_counts(town(64, int(path.stem))[0]) * 4, crs=None)
    options = {"steps": 0, "value_range": given, "start_from": start, "pixel_size": 0.3, **QUICK}
    card = open_model(landtrace.train("buildings", tiles, tmp_path / "m", **options).model).card
    assert card.value_range == (given or (0, 4095))
    field = write_raster(tmp_path / "field.tif", raw_counts(town(64)[0] // 4) * 4)
    assert imagery_for(card, field, Declared()).value_range == card.value_range
    assert open_imagery(field).value_range != card.value_range


def test_a_model_that_is_only_exported_again_runs_as_it_did(tiles, tmp_path):
    settings = {"start_from": "buildings", "steps": 0, "pixel_size": 0.3, **QUICK}
    again = landtrace.train("buildings", tiles, tmp_path / "m", **settings).model
    cards = [open_model(each).card for each in (again, "buildings")]
    assert len({(card.window, card.margin, card.blend) for card in cards}) == 1


def test_int8_is_dropped_when_it_costs_too_much(tiles, tmp_path, monkeypatch):
    monkeypatch.setattr(finish, "MAX_INT8_LOSS", -2)
    result = landtrace.train("buildings", tiles, tmp_path / "m", steps=1, quiet=True, threads=1)
    assert not result.int8
    assert not (result.model / "model.int8.onnx").exists()


def test_a_magnifying_model_with_heights_keeps_its_answers_in_int8(tmp_path):
    data = write_tiles(tmp_path / "data", "landcover", height=True)
    settings = {"steps": 40, "options": {"magnify": 2}, "crop": 64, "quiet": True, "threads": 1}
    scores = landtrace.train("landcover", data, tmp_path / "m", **settings).scores
    assert scores["iou"] > 0.7
    assert scores["iou_int8"] == pytest.approx(scores["iou"], abs=0.02)


def test_a_run_from_scratch_says_so_in_its_card(tiles, tmp_path):
    settings = {"arch": "fcn", "options": {"depth": 18}, "steps": 1, "batch": 2, **QUICK}
    result = landtrace.train("buildings", tiles, tmp_path / "m", **settings)
    assert "from scratch" in result.started_from
    assert "from scratch" in open_model(result.model).card.limitations[0]


def test_a_budget_in_minutes_ends_the_run(tiles, tmp_path):
    result = landtrace.train(
        "buildings",
        tiles,
        tmp_path / "m",
        minutes=0.01,
        start_from="buildings",
        pixel_size=0.3,
        **QUICK,
    )
    assert result.steps > 0
    assert result.seconds >= 0.6


def interrupt(batch, patch):
    raise KeyboardInterrupt


def spoil(batch, patch):
    batch["image"][0, 0, 0, 0] = torch.nan


def fill_disk(batch, patch):
    patch.setattr("os.fsync", Mock(side_effect=OSError(errno.ENOSPC, "No space left on device")))


@contextmanager
def after_three_steps(mishap):
    step = fit.Fitter.training_step

    def troubled(self, batch, number):
        if self.history.steps == 3:
            mishap(batch, patch)
        return step(self, batch, number)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fit, "CHECKPOINT_INTERVAL_S", -1e9)
        patch.setattr(fit, "_CURVE_POINTS", 1)
        patch.setattr(fit.Fitter, "training_step", troubled)
        yield


@pytest.mark.parametrize(
    ("mishap", "error"), [(interrupt, KeyboardInterrupt), (spoil, InputError), (fill_disk, OSError)]
)
def test_an_interrupted_run_goes_on_to_the_same_weights(tiles, tmp_path, capsys, mishap, error):
    whole = landtrace.train("buildings", tiles, tmp_path / "whole", steps=6, **QUICK)
    with pytest.raises(error), after_three_steps(mishap):
        landtrace.train("buildings", tiles, tmp_path / "cut", steps=6, **QUICK)
    assert not (tmp_path / "cut").exists()
    assert [path.suffix for path in tmp_path.glob(".cut*/work/*")] == [".ckpt"]
    resumed = landtrace.train(
        "buildings", tiles, tmp_path / "cut", steps=6, numerics="float", threads=1
    )
    assert "Going on from step 3" in capsys.readouterr().err
    weights = [load_file(each.model / "weights.safetensors") for each in (whole, resumed)]
    torch.testing.assert_close(*weights)


def test_other_settings_start_anew_and_spare_the_checkpoint(tiles, tmp_path, capsys):
    for steps in (6, 7, 6):
        with pytest.raises(KeyboardInterrupt), after_three_steps(interrupt):
            landtrace.train("buildings", tiles, tmp_path / "m", steps=steps, threads=1)
    said = re.findall("Starting anew|Going on from step 3", capsys.readouterr().err)
    assert said == ["Starting anew", "Going on from step 3"]
    landtrace.train("buildings", tiles, tmp_path / "m", steps=0, **QUICK)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "m"]


@pytest.mark.parametrize("size", [0, 10_000, 10**6])
def test_a_checkpoint_that_is_cut_short_is_named(tmp_path, size):
    path = tmp_path / "run.ckpt"
    torch.save({"weights": torch.zeros(10**6)}, path)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match=r"run\.ckpt cannot be read\. Delete it"):
        read_checkpoint(path)


@pytest.mark.parametrize(("crop", "ratio"), [(192, 1), (64, 9 / 25)])
def test_borders_are_hidden_unless_windows_are_blended(tiles, tmp_path, monkeypatch, crop, ratio):
    logits, seen = Compact.supervised_logits, []

    def probed(self, **inputs):
        if self.training:
            ones, kernel = torch.ones(2, 1, 6, 6), torch.ones(1, 1, 5, 5)
            sums = torch.conv2d(ones, kernel, None, (1, 1), (2, 2), (1, 1), 1)[1].float()
            seen.append((sums.min() / sums.max()).item())
        return logits(self, **inputs)

    monkeypatch.setattr(Compact, "supervised_logits", probed)
    monkeypatch.setattr(hardware, "precision", lambda _: "bf16-mixed")
    landtrace.train("buildings", tiles, tmp_path / "m", steps=1, batch=2, crop=crop, **QUICK)
    assert seen == [pytest.approx(ratio)]


def test_two_processes_go_on_with_one_model_quietly(tiles, tmp_path, capfd):
    with pytest.raises(KeyboardInterrupt), after_three_steps(interrupt):
        landtrace.train("buildings", tiles, tmp_path / "m", steps=25, **QUICK)
    result = landtrace.train("buildings", tiles, tmp_path / "m", steps=25, devices=2, **QUICK)
    assert capfd.readouterr().err == ""
    assert result.steps == 25
    assert result.scores["iou"] > 0.5


def test_a_student_learns_from_a_teacher(tiles, tmp_path):
    settings = {"steps": 2, "pixel_size": 0.3, **QUICK}
    alone = landtrace.train("buildings", tiles, tmp_path / "alone", **settings)
    taught = landtrace.train(
        "buildings", tiles, tmp_path / "taught", teacher="buildings", **settings
    )
    heads = [
        load_file(each.model / "weights.safetensors")["head.0.weight"] for each in (alone, taught)
    ]
    assert not torch.equal(*heads)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"arch": "segformer"}, "no architecture 'segformer'"),
        ({"options": {"depth": 18}}, "no option 'depth'"),
        ({"steps": 1, "minutes": 1}, "not both"),
        ({"start_from": "buildings", "encoder_weights": "a.pth"}, "has its encoder"),
        ({"minutes": 0}, "more than 0"),
        ({"steps": 1, "memory": "600MB", "device": "cpu"}, r"too little .* at least \d+MB"),
        ({"recipe": "dsnet"}, "train change"),
        ({"recipe": "quick"}, "no recipe 'quick'"),
        ({"minutes": 1, "arch": "unet"}, "--encoder-weights"),
        ({"recipe": "mdnnet", "options": {"depth": 18}}, "--encoder-weights"),
        ({"arch": "dsnet", "steps": 1}, "two dates"),
        ({"arch": "unet", "start_from": "buildings"}, "is a compact"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(tiles, tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        landtrace.train("buildings", tiles, tmp_path / "m", pixel_size=0.3, **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


def test_only_a_model_that_is_no_input_is_overwritten(tiles, tmp_path):
    model = landtrace.train("buildings", tiles, tmp_path / "m", steps=0, **QUICK).model
    with pytest.raises(InputError, match="--overwrite"):
        landtrace.train("buildings", tiles, model, steps=0)
    with pytest.raises(InputError, match="is an input"):
        landtrace.train("buildings", tiles, model, start_from=model, overwrite=True)
    with pytest.raises(InputError, match="other files"):
        landtrace.train("buildings", tiles, tiles, overwrite=True)
    landtrace.train("buildings", tiles, model, steps=1, overwrite=True, **QUICK)
    assert json.loads((model / "model.json").read_text())["training"]["steps"] == 1


def test_another_tasks_model_starts_one_of_other_bands(tmp_path):
    data = write_tiles(tmp_path / "data", "change")
    settings = {"arch": "Compact", "start_from": "buildings", "bands": "nir,red,green", **QUICK}
    result = landtrace.train("change", data, tmp_path / "new" / "m", steps=0, **settings)
    assert open_model(result.model).card.bands == ["nir", "red", "green"]


def test_hyperspectral_imagery_trains(tmp_path):
    image = write_raster(tmp_path / "image.tif", np.tile(town(192)[0], 44))
    stripes = [box(0, top, 192, top + 64) for top in (0, 64, 128)]
    labels = write_vector(tmp_path / "labels.gpkg", stripes, {"class": ["a", "b", "a"]})
    options = {"labels": labels, "bands": [f"band{n}" for n in range(1, 133)], **QUICK}
    result = landtrace.train("landcover", image, tmp_path / "m", steps=1, **options)
    assert len(open_model(result.model).card.bands) == 132


def test_named_polygons_give_usual_colours_and_restyling_keeps_the_classifier(tmp_path):
    image = write_raster(tmp_path / "image.tif", town(192)[0])
    stripes = [box(0, top, 192, top + 64) for top in (0, 64, 128)]

    def train(name, fields, **options):
        fields = {"class": ["grass", "road", "water"]} | fields
        labels = write_vector(tmp_path / f"{name}.gpkg", stripes, fields)
        options |= {"labels": labels, "steps": 0, **QUICK}
        return landtrace.train("landcover", image, tmp_path / name, **options)

    first = train("first", {})
    assert open_model(first.model).card.classes[2].color == "#4e79a7"
    assert re.search(r"the mean of: grass [\d.]+, road [\d.]+, water", first.summary())

    restyled = {"color": ["#00ff00", "#888888", "#0000ff"]}
    second = train("second", restyled, start_from=first.model, teacher=first.model, seed=1)
    before, after = (load_file(each.model / "weights.safetensors") for each in (first, second))
    assert all(torch.equal(before[name], after[name]) for name in before)


def test_classes_keep_their_codes_and_outputs_when_others_come_and_go(tmp_path):
    image = write_raster(tmp_path / "image.tif", town(192)[0])
    stripes = [box(0, top, 192, top + 64) for top in (0, 64, 128)]

    def train(name, classes, **options):
        labels = write_vector(tmp_path / f"{name}.gpkg", stripes, {"class": classes})
        options |= {"labels": labels, "steps": 0, **QUICK}
        result = landtrace.train("landcover", image, tmp_path / name, **options)
        kernels = load_file(result.model / "weights.safetensors")["head.0.weight"].chunk(3)
        return result, kernels

    first, old = train("first", ["car", "grass", "road"], seed=1)
    second, new = train("second", ["Grass", "road", "barn"], start_from=first.model)
    classes = [(each.code, each.name) for each in open_model(second.model).card.classes]
    assert classes == [(2, "Grass"), (3, "road"), (4, "barn")]
    assert list(map(torch.equal, new, (old[1], old[2], old[0]), strict=True)) == [True, True, False]
    assert second.started_from == "the model first, which lacks barn"
