import os

import pytest

import landtrace
from landtrace.errors import InputError
from landtrace.jobs.options import Options
from landtrace.jobs.outputs import open_job


def write(output, text="new", *, inputs=(), probability=None, stems=None, **options):
    extras = {"inputs": inputs, "probability": probability, "stems": stems}
    with open_job("map", output, Options(**options), **extras) as job:
        for path in (job.raster, job.vector, job.report, job.probability, *job.tiles.values()):
            if path:
                path.write_text(text)
                assert not job.final(path).exists() or job.final(path).read_text() != text


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


@pytest.mark.parametrize(
    ("name", "extras", "files"),
    [
        ("é a.TIFF", {}, ["é a.TIFF"]),
        ("a/b/c.tif", {}, ["a", "a/b", "a/b/c.tif"]),
        ("a/b", {"stems": ["x"]}, ["a", "a/b", "a/b/report.html", "a/b/x.tif"]),
        ("a" * 250 + ".fgb", {}, ["a" * 250 + ".fgb"]),
        ("out", {}, ["out", "out/map.gpkg", "out/map.tif", "out/report.html"]),
        ("v1.2/", {"stems": ["a.b"]}, ["v1.2", "v1.2/a.b.tif", "v1.2/report.html"]),
    ],
)
def test_only_the_outputs_are_left(tmp_path, name, extras, files):
    write(f"{tmp_path}/{name}", **extras)
    assert listing(tmp_path) == files


@pytest.mark.parametrize("probability", ["p.tif", "out/p.tif"])
def test_probabilities_go_beside_or_inside_a_folder(tmp_path, probability):
    write(tmp_path / "out", probability=tmp_path / probability, workdir=tmp_path / "scratch")
    others = ["out", "out/map.gpkg", "out/map.tif", "out/report.html", "scratch"]
    assert listing(tmp_path) == sorted([probability, *others])


@pytest.mark.parametrize(
    ("name", "extras", "cause"),
    [
        ("a.png", {}, "extension .png"),
        ("/no-such-disk/a.tif", {}, "does not exist"),
        ("new/a.tif", {"probability": "p.png"}, "a .tif file"),
        ("file/a.tif", {}, "cannot be written"),
        ("file", {}, "is a file"),
        ("folder.tif", {}, "is a folder"),
        ("old.tif", {}, "--overwrite"),
        ("old.shp", {}, r"old\.prj exists"),
        ("a.gpkg", {"stems": ["x"]}, "folder of tiles"),
        ("a.tif", {"crs": 4326}, "--crs cannot apply"),
        ("a.tif", {"probability": "a.tif"}, "two outputs"),
        ("a.tif", {"probability": "old.tif"}, "--overwrite"),
        ("a.tif", {"probability": "p.png"}, "a .tif file"),
        ("a.tif", {"workdir": "file"}, "cannot be written"),
        ("old.tif", {"inputs": ["link.tif"], "overwrite": True}, "is an input"),
        ("link.tif", {"inputs": ["old.tif"], "overwrite": True}, "is an input"),
        (".", {"inputs": ["."], "stems": ["x"], "overwrite": True}, "input folder"),
    ],
)
def test_refusals_come_first_and_leave_nothing(tmp_path, monkeypatch, name, extras, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder.tif").mkdir()
    for file in ("file", "old.tif", "old.prj"):
        (tmp_path / file).write_text("old")
    os.link("old.tif", "link.tif")
    before = listing(tmp_path)
    with pytest.raises(InputError, match=cause):
        write(name, text=None, **extras)
    assert listing(tmp_path) == before


def test_a_url_is_refused_without_its_signature():
    with pytest.raises(InputError, match="not a local path") as error:
        write("http://127.0.0.1:1/a.tif?signature=secret")
    assert "secret" not in str(error.value)


def test_overwriting_drops_stale_overviews_and_keeps_other_files(tmp_path):
    for file in ("map.tif", "map.tif.ovr", "map.tif.aux.xml", "notes.txt"):
        (tmp_path / file).write_text("old")
    write(tmp_path, overwrite=True)
    assert listing(tmp_path) == ["map.gpkg", "map.tif", "notes.txt", "report.html"]
    assert (tmp_path / "map.tif").read_text() == "new"


def test_a_style_of_the_users_is_kept(tmp_path):
    (tmp_path / "a.qml").write_text("mine")
    with open_job("map", tmp_path / "a.fgb", Options(overwrite=True)) as job:
        job.vector.write_text("new")
        job.vector.with_suffix(".qml").write_text("ours")
    assert (tmp_path / "a.qml").read_text() == "mine"


def test_a_failure_keeps_the_old_output(tmp_path):
    write(tmp_path / "a.tif", "old")
    with (
        pytest.raises(OSError),
        open_job("map", tmp_path / "a.tif", Options(overwrite=True)) as job,
    ):
        job.raster.write_text("half")
        raise OSError
    assert listing(tmp_path) == ["a.tif"]
    assert (tmp_path / "a.tif").read_text() == "old"


def test_an_error_names_the_output_and_not_its_staged_copy(tmp_path):
    with pytest.raises(InputError) as error, open_job("map", tmp_path / "a.shp", Options()) as job:
        raise InputError(f"{job.vector} is wrong.")
    assert str(error.value) == f"{tmp_path / 'a.shp'} is wrong."


def test_a_second_run_on_one_output_is_refused_and_harms_nothing(tmp_path):
    with open_job("map", tmp_path / "a.tif", Options()) as job:
        job.raster.write_text("first")
        with pytest.raises(InputError, match="Another run"):
            write(tmp_path / "a.tif", workdir=tmp_path, overwrite=True)
    assert listing(tmp_path) == ["a.tif"]
    assert (tmp_path / "a.tif").read_text() == "first"


@pytest.mark.parametrize(
    ("job", "inputs"), [("train", ["buildings", "data"]), ("export", ["buildings"]), ("demo", [])]
)
def test_no_job_takes_a_url_for_a_folder_to_make(tmp_path, monkeypatch, job, inputs):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="not a local path"):
        getattr(landtrace, job)(*inputs, "s3://bucket/out.onnx")
    assert not any(tmp_path.iterdir())


def test_a_batch_never_replaces_the_files_behind_its_links(tmp_path):
    for folder in ("all", "some"):
        (tmp_path / folder).mkdir()
    (tmp_path / "all" / "x.tif").write_text("old")
    (tmp_path / "some" / "x.tif").symlink_to(tmp_path / "all" / "x.tif")
    with pytest.raises(InputError, match="is an input"):
        write(tmp_path / "all", inputs=[tmp_path / "some"], stems=["x"], overwrite=True)


def test_finished_blocks_move_to_a_workdir_that_is_given_later(tmp_path):
    with pytest.raises(OSError), open_job("map", tmp_path / "a.tif", Options()) as job:
        (job.work.folder / "a.block").write_text("finished")
        raise OSError
    with open_job("map", tmp_path / "a.tif", Options(workdir=tmp_path / "new" / "disk")) as job:
        assert list(tmp_path.rglob("*.block")) == [job.work.folder / "a.block"]
        assert job.work.folder.parent == tmp_path / "new" / "disk"
