"""`model.emwem`: all that the release of one table holds, in an archive."""

import json
from pathlib import Path
from typing import Annotated, BinaryIO

from pydantic import BaseModel, ConfigDict, Field

from emwem.analyses.agreement import bound
from emwem.analyses.curves import fates_of
from emwem.analyses.results import Results
from emwem.errors import RefusedError
from emwem.marginals import Codes, Marginal
from emwem.model import Model
from emwem.releases.archive import LINKED_FORMAT, Archive, measurement_members, opened, require, write_archive
from emwem.releases.contents import MAX_SYNTHETIC_ROWS, Contents
from emwem.releases.receipt import Receipt
from emwem.schema import Codebook
from emwem.transport import Transport

_FORMAT = "emwem-model"
VERSION = 10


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
    members = {
        "manifest.json": json.dumps(manifest).encode(),
        "codebook.json": contents.codebook.to_json().encode(),
        "receipt.json": json.dumps(contents.receipt.to_json(), allow_nan=False).encode(),
        "analyses.json": contents.analyses.model_dump_json().encode(),
        "theta.f4": model.theta.astype("<f4").tobytes(),
        "counts.f4": model.counts.astype("<f4").tobytes(),
        "pool.u2": model.pool.astype("<u2").tobytes(),
        "rows.u2": contents.rows.astype("<u2").tobytes(),
        **measurement_members(measurements),
    }
    if contents.transport is not None:
        members["transport.json"] = contents.transport.model_dump_json().encode()
    if contents.units is not None:
        members["units.i8"] = contents.units.astype("<i8").tobytes()
    if contents.weights is not None:
        members["weights.f8"] = contents.weights.astype("<f8").tobytes()
    write_archive(file, members)


def read_model(path: Path) -> Contents:
    with opened(path) as archive:
        if archive.manifest["format"] == LINKED_FORMAT:
            raise RefusedError(f"{path} holds linked tables or histories, on which this does not yet work.")
        require(archive.manifest["format"] == _FORMAT)
        archive.check_version(VERSION)
        return _read(archive)


def _read(archive: Archive) -> Contents:
    text, array, raw = archive.text, archive.array, archive.manifest

    def codes(name: str, length: int) -> Codes:
        return archive.codes(name, domain, length)

    manifest = _Manifest.model_validate(raw)
    require(manifest.version >= 1 and manifest.rows_stored <= manifest.row_count)
    codebook = Codebook.from_json(text("codebook.json"))
    receipt = Receipt.from_json(json.loads(text("receipt.json")))
    domain = codebook.domain

    terms, theta = archive.theta("theta.f4", domain, manifest.terms)
    counts = array("counts.f4", len(theta))
    require((counts >= 0).all())
    model = Model(terms, theta, counts, codes("pool.u2", manifest.pool_size), manifest.total, codebook.forbidden)

    measurements = archive.measurements(domain, manifest.measured)
    rows, transport, units = codes("rows.u2", manifest.rows_stored), None, None
    if manifest.transported:
        transport = Transport.model_validate_json(text("transport.json"))
        require(transport.suits(codebook))
    if manifest.transported or archive.has("units.i8"):
        columns = codebook.ordered_columns.values()
        units = array("units.i8", len(columns) * manifest.rows_stored).reshape(len(columns), manifest.rows_stored)
        drawn = codebook.rows_of(rows, units)
        for column in columns:
            values = drawn[column.name].units[~drawn[column.name].blank]
            require(((column.low <= values) & (values <= column.high)).all())
    analyses = Results.model_validate_json(text("analyses.json")) if manifest.version >= 3 else Results()
    require(analyses.sums is None or analyses.sums.suits(codebook))
    require(analyses.moments is None or analyses.moments.suits(transport))
    for target in analyses.targets:
        bound(target, codebook)
    for table in analyses.life_tables:
        fates_of(table, codebook)
    require(all(each.suits(codebook) for each in analyses.totals))
    weights = array("weights.f8", manifest.row_count) if archive.has("weights.f8") else None
    require(weights is None or (codebook.weight is not None and len(weights) == rows.shape[1] and (weights >= 0).all()))
    return Contents(
        codebook, model, rows, manifest.row_count, measurements, receipt, transport, units, analyses, weights
    )
