"""The options with which a folder was last picked, so that the page can pick it alike."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from gpupick.facility.outputs import OVERLAY
from gpupick.facility.records import Records
from gpupick.facility.settings import Distance, Job, ScanSettings, SelectionSettings
from gpupick.facility.summary import read_rows
from gpupick.formats.coordinates.writing import SUFFIXES
from gpupick.formats.folders import absolute
from gpupick.formats.output import OutputFolder, write_bytes
from gpupick.imaging.mask_files import as_text, each_of
from gpupick.particles.model import Model

_NOTE, _EXCLUDED = "last_call", "excluded_model.npz"


@dataclass(frozen=True)
class Call:
    """What decides a job's files, but for its model and its marks."""

    traces_filaments: bool = False
    scan: ScanSettings = field(default_factory=ScanSettings)
    selection: SelectionSettings = field(default_factory=SelectionSettings)
    file_format: str = "star"
    overlay: bool = False

    @classmethod
    def of(cls, job: Job, model: Model) -> Self:
        return cls(model.traces_filaments, job.scan, job.selection, job.file_format, job.overlay)

    def job(self, out: Path, model: Model) -> Job:
        return Job(out, model, self.scan, self.selection, self.file_format, self.overlay)

    def note_in(self, folder: OutputFolder) -> None:
        if excluded := self.scan.exclude:
            write_bytes(folder.state / _EXCLUDED, excluded.to_bytes())
        inside = f"{absolute(folder.path)}/"  # masks there move with the folder
        masks = as_text([path.removeprefix(inside) for path in each_of(self.scan.mask)])
        fields = asdict(replace(self, scan=replace(self.scan, exclude=None, mask=masks)))
        folder.write_json(_NOTE, fields | {"excludes": bool(excluded)})

    def words(self, folder: OutputFolder) -> list[str]:
        """Return it as options of `pick`, for the folder in which it is noted."""
        scan, selection = self.scan, self.selection
        size = Distance(scan.diameter_angstrom, scan.diameter_px)
        values = [
            ("--filament-width" if self.traces_filaments else "--diameter", _typed(size)),
            ("--pixel-size", scan.pixel_size_angstrom),
            ("--threshold", selection.threshold),
            ("--border", _typed(selection.border)),
            ("--min-distance", _typed(selection.min_distance)),
            ("--spacing", _typed(selection.spacing)),
            ("--min-length", _typed(selection.min_length)),
            ("--stride", scan.stride if scan.stride > 1 else None),
            ("--exclude", scan.exclude and folder.state / _EXCLUDED),
            ("--format", self.file_format if self.file_format != "star" else None),
            *(("--mask", path) for path in each_of(scan.mask)),
        ]
        words = [str(word) for pair in values if pair[1] is not None for word in pair]
        return words + ["--no-auto-mask"] * (not scan.auto_mask) + ["--overlay"] * self.overlay


def last_call(folder: OutputFolder) -> Call | None:
    if not (fields := folder.read_json(_NOTE, None)):
        return _from_a_record(folder)
    excluded = Model.load(folder.state / _EXCLUDED) if fields.pop("excludes") else None
    masks = as_text([absolute(folder.path / path) for path in each_of(fields["scan"]["mask"])])
    scan = fields["scan"] | {"exclude": excluded, "mask": masks}
    selection: dict[str, Any] = {
        name: Distance(**value) if isinstance(value, dict) else value
        for name, value in fields["selection"].items()
    }
    parts = {"scan": ScanSettings(**scan), "selection": SelectionSettings(**selection)}
    return Call(**fields | parts)


def _from_a_record(folder: OutputFolder) -> Call | None:
    """A folder of format 1 has no note, but its records tell some of the options."""
    row = next((row for row in read_rows(folder) if row.suffix), None)
    if not (row and (record := Records(folder).read(row.name))):
        return None
    border, min_distance = (
        Distance(px=round(diameters * record.scan.diameter_px, 3)) if diameters else None
        for diameters in (record.border_diameters, record.min_distance_diameters)
    )
    return Call(
        bool(record.segmenting),
        selection=SelectionSettings(border=border, min_distance=min_distance),
        file_format=next(name for name, suffix in SUFFIXES.items() if suffix == row.suffix),
        overlay=OVERLAY in record.files,
    )


def _typed(length: Distance | None) -> str | None:
    if length is None or (length.angstrom, length.px) == (None, None):
        return None
    return f"{length.px:.10g}px" if length.angstrom is None else f"{length.angstrom:.10g}A"
