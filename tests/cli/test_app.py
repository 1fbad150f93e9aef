"""The command line, with each job replaced by a stand-in."""

import errno
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import landtrace
from landtrace.cli.app import run
from landtrace.progress import say

BUILDINGS = ["buildings", "in.tif", "-o", "out.gpkg"]


@dataclass(frozen=True)
class Result:
    output: Path = Path("[red]out[/red].gpkg")
    count: object = 1200
    score: float = float("nan")
    notes: tuple = ("from https://me:pw@host/a.tif?sig=1",)

    def summary(self):
        return f"{self.count:,} buildings: {self.output}"


@pytest.fixture
def stand_in(monkeypatch):
    def replace(name, outcome=None):
        calls = []

        def job(*arguments, **options):
            calls.append((arguments, options))
            if isinstance(outcome, BaseException):
                raise outcome
            say("working")
            print("a library's chatter")
            return Result(count=np.int64(1200))

        monkeypatch.setitem(vars(landtrace), name, job)
        return calls

    return replace


def test_only_given_options_are_passed(stand_in):
    calls = stand_in("buildings")
    url = "https://host//a.tif?sig=1"
    options = ["--no-square", "--aoi", "-71.1,-4,-71,-3", "--nodata", "0", "--min-area", "0"]
    assert run(["buildings", url, "-o", "out", *options]) == 0
    given = {"square": False, "aoi": "-71.1,-4,-71,-3", "nodata": 0, "min_area": 0}
    assert calls == [((url, "out"), given)]


def test_train_takes_repeated_options(stand_in):
    calls = stand_in("train")
    options = ["--option", "depth=18", "--option", "fusion=add", "--from", "m", "--ignore", "0"]
    assert run(["train", "landcover", "data", "-o", "model", *options]) == 0
    given = {"options": {"depth": "18", "fusion": "add"}, "start_from": "m", "ignore": ["0"]}
    assert calls == [(("landcover", "data", "model"), given)]


def test_json_is_alone_on_stdout_and_strict(stand_in, capsys):
    stand_in("buildings")
    assert run([*BUILDINGS, "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == {
        "output": "[red]out[/red].gpkg",
        "count": 1200,
        "score": None,
        "notes": ["from https://host/a.tif"],
    }
    assert "working" in err


def test_the_summary_shows_text_as_it_is(stand_in, capsys):
    stand_in("buildings")
    run(BUILDINGS)
    lines = ["1,200 buildings: [red]out[/red].gpkg", "Note: from https://host/a.tif"]
    assert capsys.readouterr().out.splitlines() == lines


def test_quiet_prints_only_answers(stand_in, capsys):
    stand_in("buildings")
    stand_in("evaluate")
    run([*BUILDINGS, "--quiet"])
    out, err = capsys.readouterr()
    assert out == "" and "working" not in err
    run(["evaluate", "a.tif", "b.tif", "--quiet"])
    assert "1,200" in capsys.readouterr().out


def gdal_full_disk():
    error = RuntimeError("Write failed. See previous exception for details.")
    error.__cause__ = RuntimeError(f"_tiffWriteProc: {os.strerror(errno.ENOSPC)}")
    return error


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (landtrace.InputError("http://u:SECRET@h/[/a].tif?k=SECRET: bad"), 2, "h/[/a].tif: bad"),
        (ModuleNotFoundError(name="torch"), 2, 'pip install "landtrace[train]"'),
        (ModuleNotFoundError(name="dask.distributed"), 2, 'pip install "landtrace[cluster]"'),
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 2, "out.gpkg: the disk is full"),
        (UnicodeEncodeError("utf-8", "caf\udce9", 3, 4, "surrogates not allowed"), 2, "Rename"),
        (gdal_full_disk(), 2, "the disk is full"),
        (PermissionError(errno.EACCES, "Permission denied", "a.tif"), 2, "a.tif: Permission"),
        (OSError("out.gpkg could not be written: no such table"), 2, "has room"),
        (MemoryError(), 2, "--memory"),
        (RuntimeError("Failed to allocate 4096 bytes of memory"), 2, "--memory"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"), 2, "--batch"),
        (KeyboardInterrupt(), 130, "Run the same command again"),
    ],
)
def test_a_failure_is_one_line(stand_in, capsys, error, status, words):
    stand_in("buildings", error)
    assert run([*BUILDINGS, "--json"]) == status
    out, err = capsys.readouterr()
    assert out == "" and words in err and err.count("\n") == 1 and "SECRET" not in err


def test_a_fault_keeps_its_traceback_but_no_secret(stand_in, capsys):
    stand_in("buildings", KeyError("http://host/a.tif?sig=SECRET"))
    assert run(BUILDINGS) == 1
    err = capsys.readouterr().err
    assert "Traceback" in err and "SECRET" not in err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["buildings", "in.tif"], "--output"),
        (["landcover", "in.tif", "-o", "out"], "--model"),
        ([*BUILDINGS, "--threads", "many"], "--threads"),
        ([*BUILDINGS, "http://host/a.tif?sig=SECRET"], "extra argument"),
        (["train", "change", "d", "-o", "m", "--option", "depth"], "depth=18"),
        (["building"], "buildings"),
        (["buildings", "a.tif", "b.tif", "-o", "out"], "give their folder"),
        (["buildings", "", "-o", "out"], "IMAGE cannot be ''"),
        ([*BUILDINGS, "--dsm", ""], "--dsm cannot be ''"),
        (["buildings", "in.tif", "-o", "--overwrite"], "OUTPUT cannot be '--overwrite'"),
    ],
)
def test_bad_usage_exits_2(capsys, arguments, words):
    assert run(arguments) == 2
    err = capsys.readouterr().err
    assert words in err and "SECRET" not in err


def test_a_terminal_that_lacks_a_letter_still_gets_the_result():
    code = (
        "import landtrace.cli, types; result = types.SimpleNamespace(summary=lambda: 'caf\\xe9'); "
    )
    code += "landtrace.export = lambda *_: result; landtrace.cli.main()"
    command = [sys.executable, "-c", code, "export", "model", "-o", "a.onnx"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, capture_output=True, text=True, env=ascii_only, check=True)
    assert done.stdout == "caf\\xe9\n"


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "landtrace", "train", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--labelled-area" in done.stdout and "typer" in loaded
    assert not loaded & {"numpy", "rasterio", "rich", "torch", "openvino"}
