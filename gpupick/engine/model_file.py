"""The one model file: an .npz of plain arrays and a JSON header, with no pickle."""

import contextlib
import io
import json
import operator
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpupick.backends.protocol import Cascade, Stages, Template, Trees
from gpupick.engine.cascade import check_cascade
from gpupick.errors import InputError
from gpupick.formats.output import require_marked, write_bytes

FORMAT_VERSION = 2
MAX_MODEL_BYTES = 256 << 20

Arrays = Mapping[str, NDArray[Any]]


def model_bytes(kind: str, settings: Mapping[str, Any], arrays: Arrays) -> bytes:
    """Return the file's bytes. Equal models give equal bytes."""
    header = {"format_version": FORMAT_VERSION, "kind": kind, "settings": settings}
    members: dict[str, Any] = {"header": np.array(json.dumps(header, sort_keys=True)), **arrays}
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **members)
    return buffer.getvalue()


def require_replaceable(path: str | Path) -> None:
    """Refuse to put a model in place of anything but an earlier model or an empty file."""
    require_marked(Path(path), b"header.npy", b"tree_leaves.npy")  # a zip file names its members


def save_model(path: str | Path, data: bytes) -> None:
    require_replaceable(path)
    write_bytes(path, data)


@contextlib.contextmanager
def open_model(path: str | Path, *kinds: str) -> Iterator[tuple[str, dict[str, Any], Arrays]]:
    """Yield a model's kind, settings and arrays. Errors in using them report a damaged file."""
    try:
        with Path(path).open("rb") as file:
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > MAX_MODEL_BYTES:
                raise ValueError(f"it unpacks to over {MAX_MODEL_BYTES >> 20} MB")
            file.seek(0)
            arrays = dict(np.load(file, allow_pickle=False))
        header = json.loads(str(arrays.pop("header")))
        if header["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path}: has model format {header['format_version']}, and this gpupick reads up "
                f"to {FORMAT_VERSION}; upgrade gpupick"
            )
        if header["kind"] not in kinds:
            raise InputError(
                f"{path}: is a model of {header['kind']}, but one of {' or '.join(kinds)} is needed"
            )
        yield header["kind"], header["settings"], arrays
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or error})") from None
    except (
        ValueError, KeyError, TypeError, IndexError, EOFError, NotImplementedError, RuntimeError,
        OverflowError, MemoryError, zipfile.BadZipFile, zlib.error,
    ) as error:  # fmt: skip
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(
            f"{path}: is damaged or no gpupick model ({cause}); copy it again or train again"
        ) from None


def tree_arrays(trees: Trees, stages: Stages) -> dict[str, NDArray[Any]]:
    return {
        f"{prefix}_{field.name}": getattr(part, field.name)
        for prefix, part in (("tree", trees), ("stage", stages))
        for field in fields(part)
    }


def trees_from(arrays: Arrays) -> tuple[Trees, Stages]:
    return (
        Trees(*(_integers(arrays[f"tree_{field.name}"]) for field in fields(Trees))),
        Stages(*(_integers(arrays[f"stage_{field.name}"]) for field in fields(Stages))),
    )


def cascade_arrays(cascade: Cascade) -> dict[str, NDArray[Any]]:
    window = {"window_px": np.array(cascade.window_px), "boxes": cascade.boxes}
    template = cascade.template
    limits = np.array([template.bias, template.ceiling], np.int32)
    window |= {"template_boxes": template.boxes, "template_bias_and_ceiling": limits}
    return window | tree_arrays(cascade.trees, cascade.stages)


def cascade_from(arrays: Arrays, n_channels: int) -> Cascade:
    bias, ceiling = _integers(arrays["template_bias_and_ceiling"]).tolist()
    template = Template(_integers(arrays["template_boxes"]), bias, ceiling)
    boxes = _integers(arrays["boxes"])
    cascade = Cascade(operator.index(arrays["window_px"]), boxes, *trees_from(arrays), template)
    check_cascade(cascade, n_channels)
    return cascade


def _integers(array: NDArray[Any]) -> NDArray[np.int32]:
    return array.astype(np.int32, order="C", casting="equiv")
