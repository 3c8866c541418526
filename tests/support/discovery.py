"""Runs discovery on small tables of text."""

import tomllib
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
import pyarrow as pa

from emwem.auditing.tape import TapedAccountant
from emwem.curator import Curator, PrivacyUnit
from emwem.discovery import Discovery, discover, discovery_share
from emwem.privacy import Accountant, Budget
from emwem.readers import open_table
from emwem.readers.local import LocalTable
from emwem.schema import Schema

EPSILON_ONE = Fraction(144, 10_000)
NO_NOISE = Fraction(10**6)
DELTA = Fraction(5, 10**10)


def schema_of(toml):
    return Schema.from_dict(tomllib.loads(toml))


def text_batch(columns):
    return pa.record_batch({name: pa.array(map(str, cells), pa.string()) for name, cells in columns.items()})


def text_table(columns):
    """The cells as a text file gives them, with no program's types in between."""
    return LocalTable.over(replace(open_table(pa.table(text_batch(columns))).source, storage={}, inference=None))


@dataclass
class Run:
    discovery: Discovery
    accountant: Accountant
    table: object

    @property
    def codebook(self):
        return self.discovery.codebook

    @property
    def notes(self):
        return " ".join(note.text for note in self.discovery.notes)

    def codes(self):
        return np.hstack([self.codebook.encode(batch) for batch in self.table.batches()])

    def typed(self):
        """The real rows through the codebook and back: what a perfect model would publish."""
        return self.codebook.decode(self.codes(), np.random.default_rng(1))

    def spelled(self):
        return self.codebook.format(self.typed()).to_pydict()

    def drawn(self, count=5000):
        """Typed rows whose columns are drawn independently from the measurements."""
        rng = np.random.default_rng(2)
        weights = [np.maximum(each.counts, 1e-9) for each in self.discovery.measurements]
        codes = np.array([rng.choice(len(each), count, p=each / each.sum()) for each in weights], np.uint16)
        return self.codebook.decode(codes.reshape(len(weights), count), rng)


def run(source, toml="", rho=NO_NOISE, seed=0, tape=None, person=None, max_rows=None, for_tails=Fraction(0)):
    """`source` maps names to cells of text, or is whatever `open_table` takes."""
    table = text_table(source) if isinstance(source, dict) else open_table(source)
    schema = schema_of(toml).for_table(table.names, person_column=person)
    share = Budget(rho * discovery_share(schema), Fraction(0) if schema.is_complete else DELTA)
    accountant = Accountant(share, bits=np.random.default_rng(seed).bytes)
    accountant = accountant if tape is None else TapedAccountant(accountant, tape)
    discovery = discover(
        Curator(table, accountant, PrivacyUnit.of(schema, person, max_rows)),
        schema,
        share.rho,
        share.delta,
        rho_in_all=rho,
        for_tails=for_tails,
    )
    return Run(discovery, accountant, table)
