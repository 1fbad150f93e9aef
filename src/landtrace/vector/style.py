"""QGIS styles, so that a layer opens in its classes' colours and with their names."""

import re
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from landtrace.scene.classes import LandClass
from landtrace.vector.formats import STYLE_SIGNATURE

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")

_STYLE_TABLE = """
CREATE TABLE layer_styles (
    id INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, f_table_catalog TEXT(256),
    f_table_schema TEXT(256), f_table_name TEXT(256), f_geometry_column TEXT(256),
    styleName TEXT(30), styleQML TEXT, styleSLD TEXT, useAsDefault BOOLEAN, description TEXT,
    owner TEXT(30), ui TEXT(30), update_time DATETIME
);
INSERT INTO gpkg_contents (table_name, data_type, srs_id) VALUES ('layer_styles', 'attributes', 0);
"""
_STYLE_ROW = """
INSERT INTO layer_styles (
    f_table_catalog, f_table_schema, f_table_name, f_geometry_column, styleName, styleQML,
    styleSLD, useAsDefault
) SELECT '', '', table_name, column_name, 'landtrace', ?, '', 1 FROM gpkg_geometry_columns
"""


@dataclass(frozen=True)
class Style:
    """A fill for each value of `field`. A category is (value, label, `#rrggbb`)."""

    field: str
    categories: tuple[tuple[int | str, str, str], ...]
    outlined: bool = True

    @classmethod
    def of_classes(cls, legend: Iterable[LandClass]) -> Style:
        """The style of a land-cover layer. It has no outlines, which would show the cuts."""
        return cls("class", tuple((c.code, c.name, c.color) for c in legend), outlined=False)

    def to_qml(self) -> str:
        """The style in QGIS's own format."""
        root = Element("qgis", version="3.22.0", styleCategories="Symbology")
        field = '"{}"'.format(self.field.replace('"', '""'))
        attribute = self.field if self.field.isidentifier() else field
        renderer = SubElement(root, "renderer-v2", type="categorizedSymbol", attr=attribute)
        categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
        for index, (value, label, color) in enumerate(self.categories):
            category = {"value": str(value), "label": label, "symbol": str(index), "render": "true"}
            SubElement(categories, "category", category)
            symbols.append(self._symbol(str(index), color))
        return f"{STYLE_SIGNATURE}\n{_NOT_XML.sub(' ', tostring(root, encoding='unicode'))}\n"

    def embed(self, geopackage: Path) -> None:
        """Store the style in a new GeoPackage, as the default of its layer."""
        with closing(sqlite3.connect(geopackage)) as database, database:
            database.executescript(_STYLE_TABLE)
            database.execute(_STYLE_ROW, [self.to_qml()])

    def _symbol(self, name: str, color: str) -> Element:
        fill = "{},{},{},255".format(*bytes.fromhex(color[1:7]))
        settings = {
            "color": fill,
            "style": "solid",
            # A hairline in the fill's colour hides the pale seams that antialiasing leaves.
            "outline_color": "35,35,35,255" if self.outlined else fill,
            "outline_width": "0.15" if self.outlined else "0",
        }
        symbol = Element("symbol", type="fill", name=name, alpha="1")
        layer = SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"})
        options = SubElement(layer, "Option", type="Map")
        for key, value in settings.items():
            SubElement(options, "Option", type="QString", name=key, value=value)
        return symbol
