import numpy as np

from landtrace.model.folder import open_model
from landtrace.report.content import ScoredTile, TrainingReport
from landtrace.report.training import write_training_report
from landtrace.scene.classes import LandClass
from tests.models import tiny_model
from tests.rasters import town

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_page_shows_curves_confusion_and_the_worst_tile_first(tmp_path, visit):
    classes = [
        LandClass(code, name, "#336699") for code, name in enumerate([MARKUP, "b", "unseen"])
    ]
    card = open_model(tiny_model(tmp_path / "model", "landcover", classes=classes)).card
    rgb, mask, _ = town(384)
    tiles = [
        ScoredTile(name, score, rgb, mask, mask) for name, score in [("b", 0.9), (MARKUP, 0.1)]
    ]
    curves = {
        "loss": [(step, 1 / step) for step in range(1, 5000)],
        "one point": [(10, 0.5)],
        "diverged": [(1, float("nan"))],
        "never measured": [],
    }
    confusion = np.array([[90, 10, 0], [30, 70, 0], [0, 0, 0]])
    path = tmp_path / "report.html"
    write_training_report(path, TrainingReport(card, classes, curves, confusion, tiles))

    page = visit(path)
    assert page.locator("#curves polyline").count() == 2
    cells = page.locator("#confusion td").all_inner_texts()
    assert cells[:8] == [MARKUP, "90%", "10%", "0%", "b", "30%", "70%", "0%"]
    scores = page.locator("#scores td").all_inner_texts()
    assert scores[:5] == [MARKUP, "100", "0.692", "0.750", "0.900"] and scores[-1] == "n/a"
    assert page.locator("figcaption dd").all_inner_texts() == [MARKUP, "0.1", "b", "0.9"]


def test_many_classes_and_large_tiles_stay_small(tmp_path):
    classes = [LandClass(code, f"class {code}", "#336699") for code in range(255)]
    card = open_model(tiny_model(tmp_path / "model", "change")).card
    noise = np.random.default_rng(0).integers(0, 256, (700, 500, 3), np.uint8)
    tiles = [ScoredTile("tile", 0.0, noise, noise[..., 0], noise[..., 1], noise)] * 100
    path = tmp_path / "report.html"
    write_training_report(path, TrainingReport(card, classes, {}, np.ones((255, 255)), tiles))
    assert path.stat().st_size < 10_000_000
    assert "Only the 30 commonest classes" in path.read_text("utf-8")
