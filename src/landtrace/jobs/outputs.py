"""A job's outputs: checked before the work starts, and given their names only when it is done."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from landtrace.errors import InputError
from landtrace.jobs.options import Options
from landtrace.jobs.staging import claim, flush, local_path, unwritable, work_folder
from landtrace.predict.store import holds_blocks
from landtrace.predict.work import Work
from landtrace.progress import quietly, task
from landtrace.scene.cache import piece_cache
from landtrace.scene.source import releasing_files
from landtrace.vector.formats import VECTOR_FORMATS, companions, is_our_style

RASTER_FORMATS = (".tif", ".tiff")
# What GDAL keeps beside a raster. Those of an older raster would be shown in place of the new one.
_RASTER_CACHES = (".aux.xml", ".ovr", ".msk")
_MOST_FLUSHED = 16


@dataclass
class Job:
    """Where a job writes. A path is None if that output is not wanted.

    The paths are staged: they, and sidecars written beside them, get their final names when the
    job ends without an error. A batch has `tiles` in place of `raster` and `vector`.
    """

    options: Options
    work: Work
    output: Path
    maps_classes: bool
    raster: Path | None = None
    vector: Path | None = None
    report: Path | None = None
    probability: Path | None = None
    tiles: dict[str, Path] = field(default_factory=dict)
    _finals: dict[Path, Path] = field(default_factory=dict)

    @property
    def wants_previews(self) -> bool:
        """Whether to keep shrunken imagery for the report. A batch's tiles are small already."""
        return self.report is not None and not self.tiles

    def final(self, staged: Path | None) -> Path | None:
        """The name that a staged path will get."""
        return staged and self._finals[staged]

    def add_file(self, name: str) -> Path:
        """The staged path of one more file in a folder output. Call it before the work starts."""
        assert self.report is not None
        self._finals[self.report.with_name(name)] = self.output / name
        self._refuse_existing()
        return self.report.with_name(name)

    def map_tiles[Result](self, write: Callable[[str], Result]) -> list[Result]:
        """Call `write` with the stem of each tile of a batch, several at once, under one bar."""

        def quiet(stem: str) -> Result:
            with quietly():
                return write(stem)

        results = []
        with task("Mapping tiles", len(self.tiles)) as advance:
            for result in self.work.map(quiet, self.tiles):
                results.append(result)
                advance()
        return results

    def protect(self, inputs: Iterable[object]) -> None:
        """Refuse to write over any of these files, or to add rasters to any of these folders."""
        taken = {_identity(path): path for path in self._replaced()}
        # A class raster among sheets is known by its palette. These would not be.
        plain = self.probability, None if self.maps_classes else self.raster
        mistakable = [self._finals[p] for p in (*list(self.tiles.values())[:1], *plain) if p]
        raster_folders = {_identity(final.parent): final for final in mistakable}
        for path in inputs:
            if not isinstance(path, str | Path) or (identity := _identity(path)) is None:
                continue
            if identity in taken:
                raise InputError(
                    f"{taken[identity]} is an input, and an input is never overwritten. "
                    "Choose another output."
                )
            if identity in raster_folders:
                raise InputError(
                    f"{raster_folders[identity]} would be written into the input folder {path}, "
                    "and be read as an input next time. Choose an output outside it."
                )

    def _replaced(self) -> Iterator[Path]:
        """The files that exist and would be replaced."""
        for final in self._finals.values():
            sidecars = companions(final) if final.suffix.lower() in VECTOR_FORMATS else []
            yield from filter(os.path.lexists, [final, *sidecars])

    def _with_final_names(self, message: str) -> str:
        """A message that names outputs as the user knows them."""
        for staged, final in self._finals.items():
            message = message.replace(str(staged), str(final))
        return message

    def _stage(self, final: Path, home: Path) -> Path:
        staged = home / "staged" / final.name
        self._finals[staged] = final
        return staged

    def _refuse_existing(self) -> None:
        for path in self._replaced():
            if not path.is_file():
                raise InputError(f"{path} exists and is not a file. Choose another output.")
            if not self.options.overwrite:
                raise InputError(f"{path} exists. Give --overwrite, or choose another output.")

    def _publish(self) -> None:
        """Move the staged files to their places, a layer's sidecars before the layer itself."""
        self._refuse_existing()
        folders = {staged.parent: final.parent for staged, final in self._finals.items()}
        files = [path for folder in folders for path in folder.iterdir()]
        if len(files) <= _MOST_FLUSHED:  # Waiting on the disk for each tile would slow a batch.
            flush(files)
        for staged, final in self._finals.items():
            if staged.exists():
                _remove_sidecars(final)
        for folder, target in reversed(folders.items()):
            if not target.exists():
                folder.rename(target)
                continue
            for path in sorted(folder.iterdir(), key=lambda path: path in self._finals):
                final = target / path.name
                users_style = final.suffix == ".qml" and final.exists() and not is_our_style(final)
                if not users_style:
                    path.replace(final)


@contextmanager
def open_job(
    name: str,
    output: str | Path,
    options: Options,
    *,
    inputs: Iterable[object] = (),
    probability: str | Path | None = None,
    stems: Collection[str] | None = None,
    vectors: bool = True,
) -> Iterator[Job]:
    """Check and lock the outputs, and publish them when the `with` block ends without an error.

    `name` names the files in a folder output. `inputs` are the user's arguments; pass the files
    found behind them to `Job.protect`. `stems` are a batch's. `vectors` is False for a job that
    makes none. After an error, finished blocks stay for the next run.
    """
    path = local_path(output)
    names = _file_names(name, output, path, vectors, batch=stems is not None)
    _check_crs(options, names, path)
    with quietly(options.quiet), ExitStack() as stack:
        home = stack.enter_context(claim(path))
        scratch = stack.enter_context(work_folder(path, home, options.workdir, holds_blocks))
        with _start_work(scratch, options) as work:
            job = Job(options, work, path, maps_classes=vectors)
            folder = path if "report" in names else path.parent
            for role, file_name in names.items():
                setattr(job, role, job._stage(folder / file_name, home))
            job.tiles = {stem: job._stage(path / f"{stem}.tif", home) for stem in stems or ()}
            if probability is not None:
                final = _probability_path(probability, job)
                its_home = home if final.parent == folder else stack.enter_context(claim(final))
                job.probability = job._stage(final, its_home)
            inputs = [*inputs, options.aoi]
            job.protect(inputs)
            if stems:  # A tile may be a link to a file in the output folder.
                folders = (Path(each) for each in inputs if isinstance(each, str | Path))
                job.protect(file for each in folders for file in each.glob("*"))
            job._refuse_existing()
            try:
                yield job
            except InputError as error:
                error.args = (job._with_final_names(str(error)),)
                raise
        job._publish()


@contextmanager
def _start_work(folder: Path, options: Options) -> Iterator[Work]:
    with ExitStack() as stack:
        cluster = None
        if options.scheduler is not None:
            from landtrace.predict.cluster import Cluster

            cluster = stack.enter_context(Cluster(options.scheduler))
        piece_cache().folder = folder
        stack.enter_context(releasing_files())
        settings = options.thread_count, options.memory_mb, options.device, options.numerics
        yield stack.enter_context(Work(folder, *settings, cluster))


def _file_names(
    name: str, given: str | Path, path: Path, vectors: bool, batch: bool
) -> dict[str, str]:
    """The file name of each of a `Job`'s roles that the output asks for."""
    suffix = path.suffix.lower()
    formats = (*RASTER_FORMATS, *(VECTOR_FORMATS if vectors else ()))
    try:
        is_file, is_folder = path.exists() and not path.is_dir(), path.is_dir()
    except OSError as error:
        raise unwritable(path, error) from error
    if suffix in formats:
        if batch:
            raise InputError(
                f"{path} is one file, but the input is a folder of tiles with no georeferencing, "
                "which gives a raster for each. Give a folder, with no extension, as the output."
            )
        if is_folder:
            raise InputError(f"{path} is a folder. Choose another name for the output.")
        return {"raster" if suffix in RASTER_FORMATS else "vector": path.name}
    if suffix and not (is_folder or os.fspath(given).endswith(("/", os.sep))):
        raise InputError(
            f"{path} has the extension {path.suffix}, which {name} cannot write. "
            f"Use {', '.join(formats)}, or no extension for a folder."
        )
    if is_file:
        raise InputError(f"{path} is a file, so it cannot be a folder. Choose another output.")
    names = {"report": "report.html"}
    if not batch:
        names |= {"raster": f"{name}.tif"} | ({"vector": f"{name}.gpkg"} if vectors else {})
    return names


def _check_crs(options: Options, names: dict[str, str], path: Path) -> None:
    if options.crs is not None and "vector" not in names:
        raise InputError(
            f"{path} is a raster, which keeps the input's own grid, so --crs cannot apply. "
            "Write a vector layer, or give --input-crs to declare the input's CRS."
        )


def _probability_path(given: str | Path, job: Job) -> Path:
    path = local_path(given)
    if job.tiles:
        raise InputError(
            f"{path} cannot hold the probabilities of a folder of separate tiles. "
            "Leave out --probability, or give one tile."
        )
    if path.suffix.lower() not in RASTER_FORMATS:
        raise InputError(f"{path} cannot hold probabilities. Give --probability a .tif file.")
    if path in job._finals.values():
        raise InputError(f"{path} is named for two outputs. Give --probability another name.")
    return path


def _remove_sidecars(final: Path) -> None:
    """Remove what belonged to the file that `final` replaces."""
    if final.suffix.lower() in RASTER_FORMATS:
        stale = [Path(f"{final}{suffix}") for suffix in _RASTER_CACHES]
    elif final.suffix.lower() in VECTOR_FORMATS:
        # An old Shapefile goes first, so that it never opens with the new one's attributes.
        stale = companions(final)
        stale = [final, *stale] if final.suffix.lower() == ".shp" else stale
    else:
        return
    for path in stale:
        path.unlink(missing_ok=True)


def _identity(path: str | Path) -> tuple[int, int] | None:
    """What links and other spellings of one file have in common; None if it is no local file."""
    try:
        status = Path(path).stat()
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino
