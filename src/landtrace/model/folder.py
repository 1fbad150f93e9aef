"""Finding and opening a model folder. It is data: nothing in it is run as code."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from landtrace.errors import InputError
from landtrace.model.card import FORMAT_VERSION, ModelCard

BUNDLED = Path(__file__).parent / "bundled"
DEFAULT_MODEL = BUNDLED / "buildings"
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
FLOAT_FILE = "model.onnx"
INT8_FILE = "model.int8.onnx"
_HUB = "hf://"
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Model:
    """A model folder and its card."""

    folder: Path
    card: ModelCard

    @property
    def weights(self) -> Path:
        """The tensors that PyTorch loads."""
        return self.folder / WEIGHTS_FILE

    def graph(self, int8: bool) -> Path:
        """The ONNX file, in INT8 or in float."""
        return self.folder / (INT8_FILE if int8 else FLOAT_FILE)

    @property
    def paths(self) -> list[Path]:
        """The files that make up the model."""
        graphs = [self.graph(False), self.graph(True)] if self.card.int8 else [self.graph(False)]
        return [self.folder / CARD_FILE, self.weights, *graphs]

    @cached_property
    def fingerprint(self) -> str:
        """Differs whenever one of its files does."""
        digest = hashlib.sha256()
        for path in self.paths:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def bundled_names() -> list[str]:
    """The models that come with the package."""
    return sorted(card.parent.name for card in BUNDLED.glob(f"*/{CARD_FILE}"))


def open_model(model: str | Path) -> Model:
    """The model of a bundled name, a folder, or `hf://owner/name`."""
    folder = _locate(model)
    opened = Model(folder, _read_card(folder / CARD_FILE))
    for path in opened.paths:
        if not path.is_file():
            raise InputError(f"The model {folder} lacks {path.name}. Copy the whole folder again.")
    return opened


def damaged(path: Path, cause: object) -> InputError:
    """The error for a file of a model folder that cannot be used."""
    with suppress(OSError), path.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            return InputError(
                f"{path} is a Git LFS pointer, not the file itself. "
                "Run `git lfs pull` in the clone that it came from."
            )
    return InputError(f"{path} is damaged ({cause}). Copy the model folder again, or train anew.")


def _locate(model: str | Path) -> Path:
    if isinstance(model, str) and model.startswith(_HUB):
        return _download(model)
    # After `train -o buildings`, that name means the user's own model.
    if str(model) in bundled_names() and not Path(model, CARD_FILE).is_file():
        return BUNDLED / model
    path = Path(model)
    folder = path.parent if path.name == CARD_FILE else path
    if not (folder / CARD_FILE).is_file():
        raise InputError(
            f"{model} is not a model: it holds no {CARD_FILE}. Give a folder made by "
            f"`landtrace train`, hf://owner/name, or a bundled name ({', '.join(bundled_names())})."
        )
    return folder.resolve()


def _download(address: str) -> Path:
    from huggingface_hub import snapshot_download

    files = [CARD_FILE, WEIGHTS_FILE, FLOAT_FILE, INT8_FILE]
    try:
        folder = Path(snapshot_download(address.removeprefix(_HUB), allow_patterns=files))
    except Exception as error:  # the hub's HTTP library, and so its errors, differ by version
        raise InputError(
            f"{address} cannot be downloaded ({type(error).__name__}). "
            "Check the name and the connection, or give a local folder."
        ) from error
    if not (folder / CARD_FILE).is_file():
        raise InputError(f"{address} holds no {CARD_FILE}. Give a model made by `landtrace train`.")
    return folder


def _read_card(path: Path) -> ModelCard:
    try:
        fields = json.loads(path.read_bytes())
    except (ValueError, OSError, RecursionError) as error:
        raise damaged(path, error) from error
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this landtrace reads up to "
            f"{FORMAT_VERSION}. Upgrade landtrace to use this newer model."
        )
    try:
        return ModelCard.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise damaged(path, cause) from error
