import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from landtrace.wording import area, label, shown, without_secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:pw@host/a.tif?sig=1&x=2: not found.", "https://host/a.tif: not found."),
        ("'/vsicurl/http://host/a.tif?sig=1' failed", "'/vsicurl/http://host/a.tif' failed"),
        ("/vsicurl?url=https%3A%2F%2Fhost%3Fsig%3D1 failed", "/vsicurl failed"),
        ("tcp://me:p@ss@host:8786", "tcp://host:8786"),
        ("https://me:a/b#c?d@host/a.tif?sig=1", "https://host/a.tif"),
        ("/data/https:/me:pw@host/a.tif?sig=1/x", "/data/https:/host/a.tif"),
        ("https://host/my town.gpkg?sig=1&x=2 failed", "https://host/my town.gpkg failed"),
        ("http://host:80/tiles@2x.png", "http://host:80/tiles@2x.png"),
        ("Is it a@b.tif? Check.", "Is it a@b.tif? Check."),
        ("https://host/tiles@2x.png", "https://host/tiles@2x.png"),
    ],
)
def test_secrets_go_and_the_rest_stays(text, expected):
    assert without_secrets(text) == expected


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.text(string.ascii_letters + string.digits + "%=&+-_.~:,'()", max_size=20))
def test_no_signature_survives(noise):
    text = f"cannot read (http://me:{noise}SECRET@host/a.tif?{noise}SECRET{noise}), sorry"
    assert "SECRET" not in without_secrets(text)


def test_field_names_become_headings():
    names = ["area_m2", "input_crs", "miou", "Validation IoU", "building_iou"]
    expected = ["Area (m²)", "Input CRS", "mIoU", "Validation IoU", "Building IoU"]
    assert list(map(label, names)) == expected


def test_values_are_rounded_for_reading():
    values = [True, 12345, np.float32(0.12345), 1234.56, float("nan"), {"a": [1, 2], "b": None}]
    assert list(map(shown, values)) == ["yes", "12,345", "0.123", "1,235", "undefined", "a: (1, 2)"]
    assert list(map(area, [1234.4, 250_000, 3_456_000])) == ["1,234 m²", "250,000 m²", "3.46 km²"]
