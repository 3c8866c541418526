"""`model.emwem`: a zip archive of JSON and plain little-endian arrays. Opening one runs no code from it."""

import json
import zipfile
import zlib
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from emwem.analyses.agreement import design_of
from emwem.analyses.results import Results
from emwem.errors import RefusedError
from emwem.marginals import Codes, Domain, Marginal, Measurement
from emwem.model import Model, Terms
from emwem.releases.contents import MAX_SYNTHETIC_ROWS, Contents
from emwem.releases.receipt import Receipt
from emwem.schema import Codebook
from emwem.transport import Transport

_FORMAT = "emwem-model"
VERSION = 3
_MAX_BYTES = 2**32
_MAX_TEXT_BYTES = 2**28
_MAX_TERM_WIDTH = 12


class _Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    format: str
    version: int
    total: Annotated[float, Field(ge=1)]
    row_count: Annotated[int, Field(ge=0, le=MAX_SYNTHETIC_ROWS)]
    rows_stored: Annotated[int, Field(ge=0)]
    pool_size: Annotated[int, Field(ge=1)]
    terms: list[Marginal]
    measured: list[Marginal]
    transported: bool = False


def write_model(file: BinaryIO, contents: Contents) -> None:
    model, measurements = contents.model, contents.measurements
    manifest = {
        "format": _FORMAT,
        "version": VERSION,
        "total": model.total,
        "row_count": contents.row_count,
        "rows_stored": contents.rows.shape[1],
        "pool_size": model.pool.shape[1],
        "terms": model.terms.layout.marginals,
        "measured": [measurement.columns for measurement in measurements],
        "transported": contents.transport is not None,
    }
    variances = [np.broadcast_to(each.variance, each.counts.shape) for each in measurements]
    members = {
        "manifest.json": json.dumps(manifest).encode(),
        "codebook.json": contents.codebook.to_json().encode(),
        "receipt.json": json.dumps(contents.receipt.to_json(), allow_nan=False).encode(),
        "analyses.json": contents.analyses.model_dump_json().encode(),
        "theta.f4": model.theta.astype("<f4").tobytes(),
        "counts.f4": model.counts.astype("<f4").tobytes(),
        "pool.u2": model.pool.astype("<u2").tobytes(),
        "rows.u2": contents.rows.astype("<u2").tobytes(),
        "measurements.f8": b"".join(each.counts.astype("<f8").tobytes() for each in measurements),
        "variances.f8": b"".join(each.astype("<f8").tobytes() for each in variances),
    }
    if contents.transport is not None:
        members["transport.json"] = contents.transport.model_dump_json().encode()
    if contents.units is not None:
        members["units.i8"] = contents.units.astype("<i8").tobytes()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            # A bare ZipInfo has a fixed date, so the file says nothing of when it was made.
            packing = zipfile.ZIP_STORED if name.endswith(".f4") else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), data, packing, compresslevel=1)


def read_model(path: Path) -> Contents:
    try:
        with zipfile.ZipFile(path) as archive:
            return _read(archive, path)
    except (FileNotFoundError, NotADirectoryError):
        raise RefusedError(f"There is no release at {path}. Give the folder that `emwem release` wrote.") from None
    except PermissionError:
        raise RefusedError(f"{path} may not be read. Check its permissions.") from None
    except RefusedError:
        raise
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        RuntimeError,
        OverflowError,
    ):
        raise RefusedError(f"{path} is damaged, or is not an emwem model. Restore it from a copy.") from None


def _read(archive: zipfile.ZipFile, path: Path) -> Contents:
    def text(name: str) -> bytes:
        _require(archive.getinfo(name).file_size <= _MAX_TEXT_BYTES)
        return archive.read(name)

    def array(name: str, length: int) -> NDArray[Any]:
        kind = np.dtype("<" + name.rpartition(".")[2])
        _require(archive.getinfo(name).file_size == length * kind.itemsize <= _MAX_BYTES)
        values = np.frombuffer(archive.read(name), kind).astype(kind.newbyteorder("="))
        _require(len(values) == length and np.isfinite(values).all())
        return values

    def codes(name: str, length: int) -> Codes:
        values = array(name, len(domain) * length).reshape(len(domain), length)
        _require((values.max(axis=1, initial=0) < domain.sizes).all())
        return values

    raw = json.loads(text("manifest.json"))
    _require(isinstance(raw, dict) and raw["format"] == _FORMAT and isinstance(raw["version"], int))
    if raw["version"] > VERSION:
        raise RefusedError(
            f"{path} has format version {raw['version']}, which is newer than this emwem's {VERSION}. Upgrade emwem."
        )
    manifest = _Manifest.model_validate(raw)
    _require(manifest.version >= 1 and manifest.rows_stored <= manifest.row_count)
    codebook = Codebook.from_json(text("codebook.json"))
    receipt = Receipt.from_json(json.loads(text("receipt.json")))
    domain = codebook.domain

    # The kernels check no bounds, so every position and code is checked here.
    _require(all(_is_marginal(marginal, domain) for marginal in (*manifest.terms, *manifest.measured)))
    _require(all(len(term) <= _MAX_TERM_WIDTH for term in manifest.terms))
    cells = sum(map(domain.cells, manifest.terms))
    theta, counts = array("theta.f4", cells), array("counts.f4", cells)
    terms = Terms.of(domain, manifest.terms)
    _require(list(terms.layout.marginals) == manifest.terms and (counts >= 0).all())
    _require(not manifest.terms or all((column,) in terms.position for column in range(len(domain))))
    model = Model(terms, theta, counts, codes("pool.u2", manifest.pool_size), manifest.total, codebook.forbidden)

    ends = np.cumsum([0, *map(domain.cells, manifest.measured)]).tolist()
    noisy, variances = array("measurements.f8", ends[-1]), array("variances.f8", ends[-1])
    _require((variances >= 0).all())
    measurements = tuple(
        Measurement(marginal, *(flat[start:stop].reshape(domain.shape(marginal)) for flat in (noisy, variances)))
        for marginal, start, stop in zip(manifest.measured, ends, ends[1:], strict=False)
    )
    rows, transport, units = codes("rows.u2", manifest.rows_stored), None, None
    if manifest.transported:
        transport = Transport.model_validate_json(text("transport.json"))
        _require(transport.suits(codebook))
    if manifest.transported or "units.i8" in archive.namelist():
        columns = codebook.ordered_columns.values()
        units = array("units.i8", len(columns) * manifest.rows_stored).reshape(len(columns), manifest.rows_stored)
        drawn = codebook.rows_of(rows, units)
        for column in columns:
            values = drawn[column.name].units[~drawn[column.name].blank]
            _require(((column.low <= values) & (values <= column.high)).all())
    analyses = Results.model_validate_json(text("analyses.json")) if manifest.version >= 3 else Results()
    for target in analyses.targets:
        design_of(target, codebook)
    return Contents(codebook, model, rows, manifest.row_count, measurements, receipt, transport, units, analyses)


def _is_marginal(columns: Marginal, domain: Domain) -> bool:
    return bool(columns) and list(columns) == sorted(set(columns)) and columns[0] >= 0 and columns[-1] < len(domain)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError
