"""The steward's `--analysis`, `--analyses` and `--analysis-share`, checked before anything is spent."""

import json
import numbers
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Self

from emwem._checks import user_path
from emwem.analyses.design import check_formula
from emwem.analyses.formula import Formula
from emwem.analyses.tables import check_query
from emwem.errors import RefusedError
from emwem.schema import Schema

Analyses = Sequence[str] | str | os.PathLike[str]
"""Texts, or the path of a file with one on each line."""

MAX_ANALYSES = 200
_MAX_FILE_BYTES = 2**20
_DEFAULT_SHARE, _MIN_SHARE, _MAX_SHARE = 0.3, 0.01, 0.9
_QUERY = re.compile(r"[\s(]*(select|with)\b(?!\s*\)?\s*~)", re.IGNORECASE)


@dataclass(frozen=True)
class Named:
    queries: tuple[str, ...] = ()
    formulas: tuple[Formula, ...] = ()
    share: Fraction = Fraction(0)
    """Of the whole budget."""

    @classmethod
    def read(cls, analyses: Analyses, share: float | None, family: str | None) -> Self:
        texts = lines_of(analyses) if isinstance(analyses, os.PathLike) else analyses
        texts = [texts] if isinstance(texts, str) else list(texts)
        if not all(isinstance(text, str) for text in texts):
            raise RefusedError("Each analysis is a text: a query, or a formula such as 'y ~ x + z'.")
        texts = list(dict.fromkeys(text.strip() for text in texts))
        if len(texts) > MAX_ANALYSES:
            raise RefusedError(
                f"The limit is {MAX_ANALYSES} analyses, not {len(texts):,}. Name those that matter most."
            )
        queries = tuple(text for text in texts if _QUERY.match(text))
        parsed = [_formula(text, family) for text in texts if text not in queries]
        formulas = tuple({(each.key, each.family): each for each in parsed}.values())
        if family is not None and not formulas:
            raise RefusedError("--family is for a formula. Name one with --analysis.")
        if share is not None and not texts:
            raise RefusedError("--analysis-share is for named analyses. Name one with --analysis.")
        return cls(queries, formulas, _checked_share(share) if texts else Fraction(0))

    def __bool__(self) -> bool:
        return bool(self.queries or self.formulas)

    @property
    def texts(self) -> tuple[str, ...]:
        return (*self.queries, *map(str, self.formulas))

    def check(self, schema: Schema, weight: str | None = None) -> None:
        """Refuse an analysis that the header and the schema show to be of no use."""
        for query in self.queries:
            check_query(query, schema, weight)
        for formula in self.formulas:
            check_formula(formula, schema, weight)


def lines_of(path: str | os.PathLike[str]) -> list[str]:
    """The lines of a file of analyses, without blank ones and comments."""
    try:
        with user_path(path).open("rb") as file:
            raw = file.read(_MAX_FILE_BYTES + 1)
        if len(raw) > _MAX_FILE_BYTES:
            raise RefusedError(f"The list of analyses {path} is over 1 MB. Is it the table itself?")
        lines = re.split(r"[\r\n]+", raw.decode(json.detect_encoding(raw)))
    except OSError as error:
        raise RefusedError(f"Cannot read the list of analyses {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise RefusedError(f"The list of analyses {path} is not UTF-8 text. Save it as UTF-8.") from None
    if found := [line for line in map(str.strip, lines) if line and not line.startswith(("#", "--"))]:
        return found
    raise RefusedError(f"{path} lists no analysis. Write one query or formula on each line.")


def _formula(text: str, family: str | None) -> Formula:
    if "~" not in text:
        raise RefusedError(
            f"The analysis {text[:80]!r} is neither a query, which starts with SELECT, nor a formula, which has a ~."
        )
    return Formula.parse(text, family)


def _checked_share(share: float | None) -> Fraction:
    share = _DEFAULT_SHARE if share is None else share
    if not (isinstance(share, numbers.Real) and _MIN_SHARE <= share <= _MAX_SHARE):
        raise RefusedError(f"--analysis-share must be from {_MIN_SHARE} to {_MAX_SHARE}, not {share!r}.")
    return Fraction(float(share)).limit_denominator(1000)
