"""All that a release of linked tables holds, and its `model.emwem`: a zip archive of JSON, arrays and Arrow tables."""

import json
from dataclasses import dataclass
from typing import Annotated, BinaryIO, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from emwem.coding.scale import Frozen
from emwem.linked.files import File
from emwem.linked.histories import ChildModel
from emwem.linked.moves import Move, movable
from emwem.linked.population import Population
from emwem.linked.published import Published
from emwem.linked.receipt import LinkedReceipt
from emwem.linked.table import Shape, Table
from emwem.marginals import Marginal, Measurement
from emwem.model import Model
from emwem.releases.archive import LINKED_FORMAT, Archive, measurement_members, require, write_archive
from emwem.schema import Codebook
from emwem.schema.tables import MAX_TABLES, is_file_name

VERSION = 3
_Chances = dict[int, Annotated[float, Field(ge=0, le=1)]]


@dataclass(frozen=True, eq=False)
class LinkedContents:
    published: Published
    public: dict[str, pa.Table]
    """As text."""
    measurements: tuple[Measurement, ...]
    """Of the root's columns."""
    receipt: LinkedReceipt


class _Manifest(Frozen):
    format: str
    version: Literal[1, 2, 3]
    """Version 2 adds `moves`, and 3 their `persistence`."""
    total: Annotated[float, Field(ge=1, lt=np.inf)]
    pool_size: Annotated[int, Field(ge=1)]
    shapes: Annotated[tuple[Shape, ...], Field(min_length=1, max_length=MAX_TABLES)]
    terms: tuple[list[Marginal], ...]
    repeats: tuple[_Chances, ...]
    carried: tuple[_Chances, ...]
    measured: list[Marginal]
    files: Annotated[tuple[File, ...], Field(min_length=1)]
    public: tuple[str, ...]
    moves: dict[str, Move] = Field(default_factory=dict)


def write_model(file: BinaryIO, contents: LinkedContents) -> None:
    population, root = contents.published.population, contents.published.population.root
    assert root is not None
    models: list[Model | ChildModel] = [root, *population.models.values()]
    manifest = _Manifest(
        format=LINKED_FORMAT,
        version=3,
        total=root.total,
        pool_size=root.pool.shape[1],
        shapes=tuple(table.shape for table in population.tables.values()),
        terms=tuple(list(model.terms.layout.marginals) for model in models),
        repeats=tuple(dict(model.repeats) for model in population.models.values()),
        carried=tuple(dict(model.carried) for model in population.models.values()),
        measured=[each.columns for each in contents.measurements],
        files=contents.published.files,
        public=tuple(contents.public),
        moves=population.moves,
    )
    members = {
        "manifest.json": manifest.model_dump_json().encode(),
        "receipt.json": json.dumps(contents.receipt.to_json(), allow_nan=False).encode(),
        "counts.f4": root.counts.astype("<f4").tobytes(),
        "pool.u2": root.pool.astype("<u2").tobytes(),
        **measurement_members(contents.measurements),
    }
    for at, (table, model) in enumerate(zip(population.tables.values(), models, strict=True)):
        members[f"codebook-{at}.json"] = table.codebook.to_json().encode()
        members[f"theta-{at}.f4"] = model.theta.astype("<f4").tobytes()
    for at, table in enumerate([*contents.published.tables.values(), *contents.public.values()]):
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        members[f"rows-{at}.arrows"] = sink.getvalue().to_pybytes()
    write_archive(file, members)


def read_model(archive: Archive) -> LinkedContents:
    archive.check_version(VERSION)
    manifest = _Manifest.model_validate(archive.manifest)
    population = _population(archive, manifest)
    names = [*(file.table for file in manifest.files), *manifest.public]
    require(all(map(is_file_name, names)) and len(set(names)) == len(names))
    rows = {name: _table(archive, f"rows-{at}.arrows") for at, name in enumerate(names)}
    public = {name: rows.pop(name) for name in manifest.public}
    receipt = LinkedReceipt.model_validate_json(archive.text("receipt.json"))
    measurements = archive.measurements(population.tables[population.root_name].codebook.domain, manifest.measured)
    contents = LinkedContents(Published(population, manifest.files, rows), public, measurements, receipt)
    require(receipt.tables.keys() == population.tables.keys())
    require(all(pa.types.is_string(field.type) for table in public.values() for field in table.schema))
    for name, codebook in contents.published.codebooks.items():
        nothing = codebook.decode(np.zeros((len(codebook.modelled), 0), np.uint16), np.random.default_rng(0))
        require(rows[name].schema == nothing.schema)
    return contents


def _population(archive: Archive, manifest: _Manifest) -> Population:
    tables: dict[str, Table] = {}
    for at, shape in enumerate(manifest.shapes):
        require(shape.name not in tables and (shape.parent in tables if tables else shape.parent is None))
        tables[shape.name] = Table(shape, Codebook.from_json(archive.text(f"codebook-{at}.json")))
        require(tables[shape.name].is_sound)
    population = Population(tables, moves=manifest.moves)
    for name, move in manifest.moves.items():
        require(name in tables)
        require(move.suits(population.widened(name).codebook, movable(tables[name], population.rules)))
    for at, ((name, view), marginals) in enumerate(zip(population.views.items(), manifest.terms, strict=True)):
        terms, theta = archive.theta(f"theta-{at}.f4", view.domain, marginals)
        require(bool(marginals) == bool(len(view.domain)))
        if at:
            repeats, carried = manifest.repeats[at - 1], manifest.carried[at - 1]
            require({*repeats, *carried} <= set(view.coded) - {view.swept})
            population.models[name] = ChildModel(terms, theta, repeats, carried)
        else:
            counts, pool = (
                archive.array("counts.f4", len(theta)),
                archive.codes("pool.u2", view.domain, manifest.pool_size),
            )
            require((counts >= 0).all())
            population.root = Model(terms, theta, counts, pool, manifest.total, tuple(view.forbidden))
    return population


def _table(archive: Archive, name: str) -> pa.Table:
    table = pa.ipc.open_stream(archive.data(name)).read_all()
    table.validate(full=True)
    return table
