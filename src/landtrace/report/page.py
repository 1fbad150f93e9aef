"""Fills a template and writes it as one file that asks for nothing outside itself."""

import base64
import hashlib
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

import jinja2

from landtrace import wording
from landtrace.model.card import ModelCard
from landtrace.report.pictures import THUMBNAIL_PX
from landtrace.version import __version__

TEMPLATES = Path(__file__).parent / "templates"
MAX_TEXT = 600
MAX_ROWS = 60


def write_page(path: str | Path, template: str, **content: object) -> None:
    """Write the page. Its policy lets only our own script run, whatever the content holds."""
    script = (TEMPLATES / "viewer.js").read_text(encoding="utf-8")
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(label=wording.label, area=wording.area, shown=_text, rows=_rows)
    environment.globals.update(thumbnail_px=THUMBNAIL_PX)
    page = environment.get_template(template).render(
        script=script, script_hash=script_hash, version=__version__, **content
    )
    # A file's name may hold bytes that are not text.
    Path(path).write_bytes(page.encode(errors="replace"))


def model_facts(card: ModelCard | None) -> dict[str, object]:
    """What a reader needs to know of a model to judge its results."""
    if card is None:
        return {}
    return {
        "task": card.task,
        "architecture": card.architecture,
        "options": card.options,
        "bands": card.bands,
        "height": card.height,
        "pixel_size_m": card.pixel_size_m,
        "scores": {name: score for name, score in card.scores.items() if name != "classes"},
        "limitations": " ".join(card.limitations),
        "licence": card.licence,
        "credits": " ".join(card.credits),
    }


def _text(value: object) -> str:
    text = wording.shown(value)
    return text if len(text) <= MAX_TEXT else text[:MAX_TEXT] + "…"


def _rows(facts: Mapping[str, object]) -> list[tuple[str, str]]:
    texts = ((name, _text(value)) for name, value in facts.items() if value is not None)
    return list(islice(((wording.label(name), text) for name, text in texts if text), MAX_ROWS))
