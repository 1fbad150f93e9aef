import base64
import re
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pyarrow as pa
import pytest
import shapely
from affine import Affine
from rasterio.windows import Window

from landtrace.report.atlas import lay_out
from landtrace.report.content import MAX_THUMBNAILS, PICTURE_PIXELS, LegendRow, Report, View
from landtrace.report.job import write_report
from landtrace.report.objects import MAX_OUTLINE_POINTS, Objects
from landtrace.scene.classes import CHANGE_CLASSES, LandClass
from landtrace.scene.crs import parse_crs
from landtrace.scene.features import Features
from landtrace.scene.grid import Grid
from landtrace.scene.imagery import open_imagery
from landtrace.scene.layer import Patch
from landtrace.scene.source import open_raster
from tests.rasters import CRS, NORTH, TRANSFORM, WEST, north_up, town, write_raster

MARKUP = """</script><img src=x onerror=alert(1)>"'&amp;{{ 7*7 }}"""
BLUE = LandClass(1, "building", "#0000ff")


def features(polygons, **fields):
    fields = {"id": range(len(polygons)), **fields}
    return Features(np.array(polygons, object), pa.table(fields), parse_crs(CRS))


def watched(*batches, **options):
    objects = Objects(**options)
    assert list(map(id, objects.watch(batches))) == list(map(id, batches))
    return objects


def view_of(folder, rgb, result, **placing):
    image = open_imagery(write_raster(folder / "image.tif", rgb, **placing))
    return View(
        image, open_raster(write_raster(folder / "result.tif", result, **placing), nearest=True)
    )


def decode(address):
    data = np.frombuffer(base64.b64decode(address.partition(",")[2]), np.uint8)
    return cv2.imdecode(data, cv2.IMREAD_UNCHANGED)


def overlay_of(path):
    return decode(re.search('id="overlay" src="([^"]+)"', path.read_text("utf-8"))[1])


def blue_share(page):
    """How much of the viewer shows the overlay's blue, which the town itself lacks."""
    shot = cv2.imdecode(np.frombuffer(page.locator("#viewer").screenshot(), np.uint8), 1)
    return ((shot[..., 0] > 130) & (shot[..., 1] < 70)).mean()


@dataclass
class Noise:
    """A layer of any size that compresses as badly as can be."""

    grid: Grid
    channels: int
    sheets: tuple = ()
    pixels_read: int = 0

    def footprints(self):
        return list(self.sheets) or [self.grid]

    def read(self, grid):
        self.pixels_read += grid.width * grid.height
        values = np.random.default_rng(0).integers(0, 256, (*grid.shape, self.channels), np.uint8)
        return Patch(values, np.ones(grid.shape, bool))


@pytest.fixture
def report(tmp_path):
    rgb, mask, polygons = town(256)
    objects = watched(features(polygons, confidence=np.linspace(0.9, 0.5, len(polygons))))
    legend = [LegendRow(BLUE, 1234.5, len(polygons))]
    return Report("Buildings", [view_of(tmp_path, rgb, mask)], legend, objects)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def test_the_swipe_and_the_slider_uncover_the_image(report, path, visit):
    write_report(path, report)
    page = visit(path)
    assert page.locator("#legend td").all_inner_texts() == ["building", "16", "1,234 m²"]
    assert blue_share(page) > 0.05
    viewer = page.locator("#viewer").bounding_box()
    page.locator("#swipe").hover()
    page.mouse.down()
    page.mouse.move(viewer["x"] + viewer["width"], 400)
    page.mouse.up()
    assert blue_share(page) == 0
    for _ in range(10):
        page.locator("#swipe").press("ArrowLeft")
    assert blue_share(page) > 0.05
    page.locator("#opacity").fill("0")
    assert blue_share(page) == 0


def test_zooming_keeps_the_ground_under_the_pointer(report, path, visit):
    write_report(path, report)
    page = visit(path)
    box = page.locator("#overlay").bounding_box
    first = box()
    x, y = round(first["x"] + first["width"] * 0.75), round(first["y"] + first["height"] * 0.25)
    page.mouse.move(x, y)
    page.locator("#viewer").dispatch_event("wheel", {"deltaY": -120, "clientX": x, "clientY": y})
    zoomed = box()
    assert zoomed["width"] > 1.2 * first["width"]
    assert (x - zoomed["x"]) / zoomed["width"] == pytest.approx(0.75, abs=0.01)
    page.mouse.down()
    page.mouse.move(x + 40, y)
    page.mouse.up()
    assert box()["x"] == pytest.approx(zoomed["x"] + 40, abs=1)
    page.click("#fit")
    assert box() == first


def test_the_least_certain_object_comes_first_and_leads_to_its_place(report, path, visit):
    write_report(path, report)
    page = visit(path)
    figure = page.locator("#thumbnails figure").first
    assert figure.locator("dd").all_inner_texts() == ["15", "0.5"]
    thumbnail = decode(figure.locator("img").get_attribute("src"))
    assert thumbnail[104, 104, 2] > 200  # its red roof
    figure.click()
    viewer, picture = (page.locator(name).bounding_box() for name in ("#viewer", "#overlay"))
    column = 256 * (viewer["x"] + viewer["width"] / 2 - picture["x"]) / picture["width"]
    assert column == pytest.approx((town(256)[2][15].centroid.x - WEST) / 0.3, abs=1.5)


def test_markup_in_names_stays_text_and_secrets_stay_out(report, path, visit):
    [view], polygons = report.views, town(256)[2]
    write_report(
        path,
        Report(
            MARKUP,
            [replace(view, name=MARKUP)],
            [LegendRow(replace(BLUE, name=MARKUP))],
            watched(features(polygons[:1], id=[MARKUP], status=[MARKUP])),
            figures={MARKUP: MARKUP},
            inputs={"image": MARKUP, "url": "https://me:SECRET@host/a.tif?sig=SECRET"},
            settings={"name that is not text": "caf\udce9.tif"},
            notes=[MARKUP],
        ),
    )
    page = visit(path)
    for place in ("h1", "#legend td", ".stage .tag", "figcaption dd", "#notes li", "#method dd"):
        assert page.locator(place).first.text_content().strip() == MARKUP
    assert page.locator("script").count() == 1
    assert "SECRET" not in page.content()


def test_changes_show_both_dates_most_certain_first(report, path, tmp_path, visit):
    before = open_imagery(write_raster(tmp_path / "before.tif", np.full((256, 256, 3), 9, "uint8")))
    status = ["new", "unchanged", "demolished", "not_seen"]
    batch = features(town(256)[2][:4], status=status, confidence=[0.6, 0.99, 0.8, None])
    legend = [LegendRow(each) for each in CHANGE_CLASSES[1:]]
    views = [replace(report.views[0], before=before)]
    write_report(path, Report("Change", views, legend, watched(batch, surest_first=True)))
    page = visit(path)
    assert page.locator("figcaption dd:nth-of-type(2)").all_inner_texts() == ["demolished", "new"]
    earlier, later = page.locator("figure").first.locator("img").all()
    reds = [decode(each.get_attribute("src"))[104, 104, 2] for each in (earlier, later)]
    assert reds[0] < 20 and reds[1] > 200


def test_a_south_up_scene_is_drawn_north_up(tmp_path, path):
    rgb, mask, _ = town(128)
    transform = TRANSFORM @ Affine(1, 0, 0, 0, -1, 128)
    view = view_of(tmp_path, rgb[::-1], mask[::-1], transform=transform)
    write_report(path, Report("Buildings", [view], [LegendRow(BLUE)], Objects()))
    assert np.array_equal(overlay_of(path)[..., 3] > 0, mask)


def test_oblong_pixels_in_degrees_are_drawn_square_and_to_scale(tmp_path, path):
    rgb, mask, _ = town(256)
    degrees = {"crs": "EPSG:4326", "transform": Affine(0.3 / 55_800, 0, 10, 0, -0.3 / 55_800, 60)}
    view = view_of(tmp_path, rgb[::2], mask[::2], **degrees)  # 0.3 m across and 0.6 m down
    square = shapely.box(10.0005, 59.9995, 10.0007, 59.9996)
    objects = watched(replace(features([square]), crs=view.image.grid.crs))
    write_report(path, Report("Buildings", [view], [LegendRow(BLUE)], objects))
    page = path.read_text("utf-8")
    width, metres = (
        float(re.search(f'data-{key}="([^"]+)', page)[1]) for key in ("width", "metres")
    )
    assert width * metres == pytest.approx(256 * 0.3, rel=0.01)
    in_picture, in_thumbnail = re.findall('<path d="M([^"]+)"', page)
    for outline in in_picture, in_thumbnail:
        across, down = np.ptp(np.float64([pair.split(",") for pair in outline.split()]), axis=0)
        assert across == pytest.approx(down, rel=0.05)


def test_a_note_says_when_outlines_are_left_out(report, path):
    crowd = watched(features([town(256)[2][0]] * (MAX_OUTLINE_POINTS // 4)))
    write_report(path, replace(report, objects=crowd))
    assert "too many outlines" in path.read_text("utf-8")


def test_heights_are_a_ramp_over_a_shaded_surface(tmp_path, path):
    heights = 30 * town(128)[1].astype("float32")
    surface = open_raster(write_raster(tmp_path / "dsm.tif", heights + 400))
    view = View(surface, open_raster(write_raster(tmp_path / "ndsm.tif", heights)))
    write_report(path, Report("Height", [view]))
    assert np.array_equal(overlay_of(path)[..., 1] > 200, heights > 0)


def test_land_cover_shows_its_least_certain_place(report, tmp_path, path):
    sure = np.zeros((256, 256, 2), np.uint8) + np.uint8([250, 5])
    sure[192:, 64:128] = 153, 102
    view = replace(
        report.views[0], probabilities=open_raster(write_raster(tmp_path / "p.tif", sure))
    )
    write_report(path, Report("Land cover", [view], report.legend))
    page = path.read_text("utf-8")
    assert re.search('data-place="([^"]+)"', page)[1] == "96.0,224.0,80.0"
    assert re.search("Confidence</dt><dd>([^<]+)", page)[1] == "0.6"


def test_a_long_batch_shows_some_tiles_and_says_so(tmp_path, path):
    rgb, mask, _ = town(64)
    view = view_of(tmp_path, rgb, mask, crs=None)
    views = [replace(view, name=f"tile {number}") for number in range(60)]
    write_report(path, Report("Buildings", views, [LegendRow(BLUE)], tile_count=2000))
    assert "48 of 2,000 tiles" in path.read_text("utf-8")
    assert (overlay_of(path)[..., 3] > 0).sum() == 48 * mask.sum()


def test_sheets_far_apart_are_drawn_side_by_side_in_full_detail(tmp_path, path):
    rgb, mask, _ = town(128)
    for name, west in {"a": WEST, "b": WEST + 38.4, "far": WEST + 99_999.9}.items():
        write_raster(tmp_path / "image" / f"{name}.tif", rgb, transform=north_up(west=west))
        write_raster(tmp_path / "result" / f"{name}.tif", mask, transform=north_up(west=west))
    view = View(open_imagery(tmp_path / "image"), open_raster(tmp_path / "result", nearest=True))
    assert [panel.grid.shape for panel in lay_out([view]).panels] == [(128, 256), (128, 128)]
    write_report(path, Report("Buildings", [view], [LegendRow(BLUE)]))
    assert (overlay_of(path)[..., 3] > 0).sum() == 3 * mask.sum()


@pytest.mark.parametrize("seed", range(8))
def test_any_scatter_of_sheets_fits_without_overlap(seed):
    random = np.random.default_rng(seed)
    whole = Grid(TRANSFORM, 10**7, 10**7, parse_crs(CRS))
    corners = random.uniform(0, 10 ** random.uniform(3, 6), (random.integers(1, 200), 2))
    sheets = [
        Grid(north_up(0.3, WEST + x, NORTH - y), *random.integers(1, 9000, 2).tolist(), whole.crs)
        for x, y in corners
    ]
    atlas = lay_out([View(Noise(whole, 3, tuple(sheets)), Noise(whole, 1))])
    boxes = [shapely.box(p.x, p.y, p.x + p.grid.width, p.y + p.grid.height) for p in atlas.panels]
    assert shapely.union_all(boxes).area == sum(box.area for box in boxes)
    assert shapely.box(0, 0, atlas.width, atlas.height).covers(shapely.union_all(boxes))
    assert atlas.width * atlas.height <= 1.3 * PICTURE_PIXELS


def test_a_few_of_very_many_areas_are_drawn_from_the_image_itself():
    whole = Grid(TRANSFORM, 10**7, 512, parse_crs(CRS))
    sheets = tuple(whole.window(Window(4096 * number, 0, 256, 256)) for number in range(1000))
    image, preview = Noise(whole, 3, sheets), Noise(whole.scaled(16), 3, sheets)
    atlas = lay_out([View(image, Noise(whole, 1), preview=preview)])
    assert [panel.grid.shape for panel in atlas.panels] == [(256, 256)] * 48
    assert atlas.left_out == 952 and atlas.panels[0].view.preview is None


def test_the_worst_scene_stays_under_10_mb_and_its_preview_is_used(path):
    grid = Grid(TRANSFORM, 3200 * 64, 3200 * 64, parse_crs(CRS))
    image, preview = Noise(grid, 3), Noise(grid.scaled(64), 3)
    view = View(image, Noise(grid, 1), image, preview, preview)
    legend = [LegendRow(LandClass(code, "class", f"#{code:06x}")) for code in range(255)]
    middles = shapely.points(
        np.random.default_rng(0).uniform((WEST, NORTH - 5e4), (WEST + 5e4, NORTH), (900, 2))
    )
    objects = watched(features(shapely.buffer(middles, 9)))
    write_report(path, Report("Change", [view], legend, objects, notes=["long " * 9999] * 999))
    assert objects.outlines and path.stat().st_size < 10_000_000
    assert image.pixels_read == 2 * MAX_THUMBNAILS * 208**2


def test_an_update_is_ranked_by_its_own_confidence_and_not_the_users():
    batch = features(town(256)[2][:2], confidence=["high", "low"], new_confidence=[0.2, 0.9])
    picks = watched(batch, surest_first=True).picks
    assert [(pick.fields["id"], pick.fields["confidence"]) for pick in picks] == [
        ("1", 0.9),
        ("0", 0.2),
    ]


def test_objects_are_picked_across_batches_in_bounded_memory():
    count = MAX_OUTLINE_POINTS // 10
    confidence = np.random.default_rng(0).random((3, count))
    boxes = [shapely.box(0, 0, 1, 1)] * count
    batches = [features(boxes, confidence=row) for row in confidence]
    objects = watched(features([]), features([None], confidence=[0.0]), *batches)
    assert [pick.rank for pick in objects.picks] == sorted(confidence.flat)[:MAX_THUMBNAILS]
    assert objects.outlines == []


def test_notes_are_seen_first_and_no_caption_breaks_a_word(report, path, visit):
    batch = features(town(256)[2][:1], status=["demolished"], confidence=[0.8])
    objects = watched(batch, surest_first=True)
    write_report(path, replace(report, objects=objects, notes=["Mind the collar."]))
    page = visit(path)
    assert page.locator("#notes").bounding_box()["y"] < page.locator("#viewer").bounding_box()["y"]
    for width in (1080, 1200, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert len({each.bounding_box()["height"] for each in page.locator("figure dd").all()}) == 1
