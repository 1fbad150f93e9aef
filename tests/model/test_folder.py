import json

import huggingface_hub
import pytest

from landtrace.errors import InputError
from landtrace.model.backends import Runtime, load
from landtrace.model.folder import DEFAULT_MODEL, open_model
from tests.models import tiny_model


@pytest.fixture
def folder(tmp_path):
    return tiny_model(tmp_path / "model")


def rewrite(folder, **fields):
    card = folder / "model.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | fields))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2, "novelty": 1}, "Upgrade landtrace"),
        ({"novelty": 1}, "damaged .novelty"),
        ({"pixel_size_m": -1}, "damaged .pixel_size_m"),
        ({"stride": 48}, "divide"),
        ({"int8": True}, "lacks model.int8.onnx"),
    ],
)
def test_a_damaged_or_newer_card_is_refused(folder, fields, message):
    rewrite(folder, **fields)
    with pytest.raises(InputError, match=message):
        open_model(folder)


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff\x00\x01"])
def test_a_card_that_is_no_card_is_refused(folder, content):
    (folder / "model.json").write_bytes(content)
    with pytest.raises(InputError, match=r"model\.json is damaged"):
        open_model(folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_card_saved_by_notepad_opens(folder, encoding):
    card = open_model(folder).card
    (folder / "model.json").write_text(card.model_dump_json(), encoding=encoding)
    assert open_model(folder).card == card


def test_a_git_lfs_pointer_is_named_as_one(folder):
    (folder / "model.onnx").write_text("version https://git-lfs.github.com/spec/v1\nsize 123\n")
    with pytest.raises(InputError, match=r"model\.onnx is a Git LFS pointer.*git lfs pull"):
        load(open_model(folder), Runtime("cpu", "float32"))


def test_the_fingerprint_follows_the_files(folder):
    before = open_model(folder).fingerprint
    rewrite(folder, margin=64)
    assert open_model(folder).fingerprint != before


def test_a_hub_address_is_downloaded(folder, monkeypatch):
    hub = {"owner/name": str(folder)}
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda name, **_: hub[name])
    assert open_model("hf://owner/name").folder == folder
    with pytest.raises(InputError, match="cannot be downloaded"):
        open_model("hf://owner/other")


def test_the_bundled_model_is_small_and_says_where_it_came_from():
    model = open_model("buildings")
    assert sum(path.stat().st_size for path in model.folder.iterdir()) <= 10_000_000
    assert model.card.int8
    assert model.card.credits
    assert model.card.limitations


def test_a_name_means_the_users_model_if_there_is_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "buildings").mkdir()
    assert open_model("buildings").folder == DEFAULT_MODEL
    own = tiny_model(tmp_path / "buildings")
    assert open_model("buildings").folder == own
    assert open_model(DEFAULT_MODEL).folder != own
