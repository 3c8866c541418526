"""Synthetic rows that satisfy a condition, in the proportions that the model gives them.

Codes come from the model given the condition, as far as codes can tell. Values come from the parts of their bins that
the condition leaves. Rows that still fail it are rejected, which makes the rest exact.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from emwem.coding.columns import IdColumn
from emwem.coding.derivations import Derivation
from emwem.coding.ordered import OrderedColumn, anchor_of
from emwem.coding.regions import bound_to
from emwem.errors import RefusedError
from emwem.marginals import Codes, Forbidden
from emwem.model.model import Likelihoods, chances, conditioned
from emwem.notes import log
from emwem.releases.contents import Contents, Sample
from emwem.rules.cells import forbidden_cells
from emwem.rules.decoding import size_of
from emwem.rules.restricted import WideColumn, restricted
from emwem.schema import Codebook
from emwem.sql import Condition, parse_condition, tree
from emwem.sql.names import shortened
from emwem.transport.relations import worked_out

_CONDITIONING = 2**32
"""A seed word that keeps the random stream of conditioning apart from those of the chunks."""
_TRIAL_ROWS = 20_000
_MIN_TRIAL_PASSES = 20
_MAX_EXCLUDED_WIDTH = 6
_MAX_TRIES = 2_000_000
_MAX_TRIES_PER_ROW = 30


@dataclass(frozen=True)
class ConditionedCodebook(Codebook):
    """Treats more conditions as rules that must be true, not null. It is refused if no row is found to obey them."""

    conditions: tuple[Condition, ...] = ()

    @classmethod
    def on(cls, conditions: tuple[Condition, ...], codebook: Codebook) -> Self:
        columns = (WideColumn.model_construct(**dict(c)) if type(c) is OrderedColumn else c for c in codebook.columns)
        return cls(tuple(columns), codebook.rules, codebook.left_out, conditions)

    def _conditions(self) -> list[Condition]:
        return super()._conditions() + [Condition(tree.IsTrue(part.root), part.text) for part in self.conditions]


@dataclass(frozen=True, eq=False, kw_only=True)
class ConditionalSample(Sample):
    condition: Condition
    decoder: Codebook
    pass_rate: float
    """The share of decoded rows that are expected to satisfy the condition."""
    derivations: tuple[Derivation, ...]
    """Those to work out in place of the mover, where the condition is too narrow for that."""

    def passing(self, tries: int, rng: np.random.Generator) -> pa.Table:
        """Those of `tries` new rows that satisfy the condition."""
        drawn = self._drawn(self.decoder, self.model.draw(tries, rng), rng)
        drawn = worked_out(self.derivations, self.codebook, drawn)
        drawn = drawn if self.sieve is None else self.sieve.passing(drawn, rng)
        rows = self.codebook.typed(drawn, size_of(drawn))
        return rows.filter(self.condition.evaluate(self.codebook.without_words(rows)))

    def chunk(self, number: int) -> pa.Table:
        rng = np.random.default_rng([number, *self.entropy])
        start = number * self._rows_at_once
        wanted = missing = min(self.size - start, self._rows_at_once)
        parts = [self.codebook.decode(self.model.pool[:, :0], rng)]
        while missing > 0:
            tries = missing if self.pass_rate == 1 else math.ceil(1.05 * missing / self.pass_rate) + 100
            parts.append(self.passing(min(tries, self._rows_at_once), rng))
            missing -= parts[-1].num_rows
        table = pa.concat_tables(parts).slice(0, wanted).combine_chunks()
        for at, column in enumerate(self.codebook.columns):
            if isinstance(column, IdColumn):
                table = table.set_column(at, column.name, column.serials(start + 1, wanted))
        return self._weighted(table, start)


def sample_where(contents: Contents, size: int | None, seed: int | None, where: str | None) -> Sample:
    """Fresh synthetic rows, all of which satisfy `where` if it is given."""
    plain, codebook, mover = Sample.fresh(contents, size, seed), contents.codebook, contents.mover
    if where is None:
        return plain
    condition = bound_to(parse_condition(where, codebook.kinds), codebook.labels)
    rng, parts = np.random.default_rng([_CONDITIONING, *plain.entropy]), condition.conjuncts()
    decoder, likelihoods, joint = _restricted(codebook, parts)
    conditioned_codebook = _conditioned_codebook(decoder, condition, all(each.any() for each in likelihoods.values()))
    if not condition.columns:
        return plain
    pool = contents.model.pool
    derivations: tuple[Derivation, ...] = ()

    def examples() -> Codes:
        return codebook.codes_of(conditioned_codebook.draw(pool[:, rng.integers(pool.shape[1], size=_TRIAL_ROWS)], rng))

    def tried(decoder: Codebook, likelihoods: Likelihoods, joint: list[Condition]) -> tuple[ConditionalSample, float]:
        """The sample that starts from the model given these parts, and the model's chance of the whole condition."""
        excluded = _excluded(joint, codebook)
        model = conditioned(contents.model, likelihoods, excluded, examples, rng)
        sample = ConditionalSample(
            codebook,
            model,
            plain.size,
            plain.entropy,
            mover,
            plain.sieve,
            condition=condition,
            decoder=decoder,
            pass_rate=1,
            derivations=derivations,
        )
        pass_rate = sample.passing(_TRIAL_ROWS, rng).num_rows / _TRIAL_ROWS
        chance = chances(pool, likelihoods, excluded).mean() * pass_rate / (plain.sieve.pass_rate if plain.sieve else 1)
        return replace(sample, pass_rate=pass_rate, share=float(chance)), chance

    def is_affordable(sample: ConditionalSample) -> bool:
        return plain.size <= sample.pass_rate * max(_MAX_TRIES, _MAX_TRIES_PER_ROW * plain.size)

    # The transport moves rows into a condition on numbers as well as out of it, so only rejection gets that right.
    if mover is not None and mover.touches(condition.columns):
        sample, chance = tried(*_restricted(codebook, [part for part in parts if not mover.touches(part.columns)]))
        if is_affordable(sample) and sample.pass_rate * _TRIAL_ROWS >= _MIN_TRIAL_PASSES:
            _warn_if_small(contents, chance)
            return sample
    sample, chance = tried(decoder, likelihoods, joint)
    if mover is not None and mover.touches(condition.columns) and not is_affordable(sample):
        log.warning("The condition is too narrow to keep the relationships among numbers inside their bins.")
        # A formula would take its column out of the condition.
        for name in (each.column for each in mover.transport.derivations if each.column in condition.columns):
            log.warning("Column %r will not follow its formula. Put the condition on its sources instead.", name)
        derivations = tuple(each for each in mover.transport.derivations if each.column not in condition.columns)
        mover = None
        sample, chance = tried(decoder, likelihoods, joint)
    _warn_if_small(contents, chance)
    if is_affordable(sample):
        return sample
    log.warning("The model seldom meets this condition, so values were moved to fit it. Their spread is a guess.")
    return replace(sample, decoder=conditioned_codebook, pass_rate=1, sieve=None)


def _restricted(codebook: Codebook, parts: Sequence[Condition]) -> tuple[Codebook, Likelihoods, list[Condition]]:
    """A codebook that obeys the parts on single columns, each code's chance of them, and the other parts."""
    columns, likelihoods, joint = {column.name: column for column in codebook.columns}, {}, list(parts)
    for at, (name, column) in enumerate(codebook.modelled.items()):
        is_free = anchor_of(column) is None and not (isinstance(column, OrderedColumn) and column.by)
        if is_free and (own := [part for part in joint if part.columns == (name,)]):
            columns[name], likelihoods[at] = restricted(column, own)
            joint = [part for part in joint if part not in own]
    return Codebook(tuple(columns.values()), codebook.rules, codebook.left_out), likelihoods, joint


def _conditioned_codebook(codebook: Codebook, condition: Condition, each_column_can: bool) -> ConditionedCodebook:
    try:
        if each_column_can:
            return ConditionedCodebook.on(condition.conjuncts(), codebook)
    except RefusedError:
        pass
    raise RefusedError(
        f"No row can satisfy `{shortened(condition.text)}` with this release's labels, bounds, blanks and rules, "
        "which its receipt lists. Relax the condition."
    )


def _excluded(parts: list[Condition], codebook: Codebook) -> tuple[Forbidden, ...]:
    """Cells in which a part cannot be true. Parts that span too many cells or columns are left to rejection."""
    strict = [Condition(tree.IsTrue(part.root), part.text) for part in parts if part.columns]
    # The model never draws what lies outside its bins, so a part that only such values satisfy excludes everything.
    tables = (each for each in forbidden_cells(strict, codebook.modelled) if not each.cells.all())
    return tuple(each for each in tables if len(each.columns) <= _MAX_EXCLUDED_WIDTH)


def _warn_if_small(contents: Contents, share: float) -> None:
    joint = contents.measurements[len(contents.codebook.domain) :] or contents.measurements
    sigma = math.sqrt(np.median([np.median(each.variance) for each in joint]))
    if (rows := share * contents.model.total) < 3 * sigma:
        log.warning(
            "The model puts about %s rows in this group, under three times the noise on a count (%s). "
            "The rows drawn match the condition, but say little about the real group.",
            f"{rows:,.0f}",
            f"{sigma:,.3g}" if sigma < 100 else f"{sigma:,.0f}",
        )
