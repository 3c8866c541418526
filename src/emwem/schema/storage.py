"""What a column's name says of it, and what its storage type says once the steward has declared that public."""

import re
from typing import Any

import pyarrow as pa

from emwem.coding.clocks import ISO_TIME
from emwem.coding.dates import ISO_DATE, ISO_DATETIME
from emwem.coding.limits import MAX_DECIMALS
from emwem.errors import RefusedError

_CODE_WORDS = frozenset(
    (
        *("id", "uid", "uuid", "guid", "ssn", "nino", "mrn", "npi", "iban", "isbn", "ticket", "passport", "serial"),
        *("phone", "telephone", "tel", "mobile", "fax", "zip", "zipcode", "postcode", "postal", "plz", "fips", "code"),
    )
)
_OWNERS = frozenset(
    (
        *("patient", "person", "customer", "client", "user", "member", "subject", "respondent", "student", "employee"),
        *("account", "card", "case", "record", "row", "order", "invoice", "policy", "nhs", "security", "household"),
        *("encounter", "participant", "claim", "beneficiary", "enrollee", "pupil", "voter", "licence", "license"),
    )
)
_SHORT_OWNERS = frozenset(("pat", "pt", "subj", "usubj", "resp", "hh", "acct", "cust", "emp", "mbr", "enc", "bene"))
_NUMBER_WORDS = ("no", "nr", "nbr", "num", "number", "key")
_CODE_LISTS = frozenset(
    (
        *("icd", "diag", "dx", "cpt", "hcpcs", "drg", "msdrg", "opcs", "ndc", "loinc", "snomed", "rxnorm", "rxcui"),
        *("naics", "sic", "isic", "nace", "isco", "occ", "occp", "occsoc", "socp", "indp", "cip", "hts", "mcc"),
        *("diagnosis", "procedure", "proc", "occupation", "code"),
    )
)
_OF_CODES = frozenset(
    (
        *("primary", "principal", "secondary", "main", "other", "first", "final", "prim", "sec", "pri", "princ"),
        *("admit", "admitting", "admission", "discharge", "cause", "death", "ms", "apr", "cm", "pcs", "cd"),
    )
)
"""Words that leave a code list's name a name of codes, as `age`, `count` or `weight` would not."""
_DURATION_WORDS = frozenset(
    ("duration", "dur", "elapsed", "length", "wait", "waited", "waiting", "delay", "lap", "pace", "spent", "runtime")
)
_QUANTITY_WORDS = frozenset(
    (
        *("size", "count", "total", "amount", "price", "cost", "fee", "income", "salary", "wage", "pay", "rent"),
        *("population", "capacity", "volume", "weight", "height", "length", "distance", "altitude", "dose"),
        *("miles", "km", "grams", "kg", "mg", "minutes", "hours", "days", "weeks", "months", "years"),
    )
)


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def names_a_code_list(name: str) -> bool:
    """Whether any number under this name is a label from a list such as ICD, fractions included."""
    words = _words(name)
    if words[-1:] == ["code"] or re.search(r"(?i:[_ ]cd)$", name):
        return True
    return not _CODE_LISTS.isdisjoint(words) and set(words) <= _CODE_LISTS | _OF_CODES


def names_a_code(name: str) -> bool:
    """Whether whole numbers under this name identify something. They are then labels, so that IDs are left out."""
    words = _words(name)
    if len(words) > 1 and words[-1] in _NUMBER_WORDS:
        return words[-2] in _CODE_WORDS | _OWNERS | _SHORT_OWNERS
    if len(words) == 1:
        stems = {words[0].removesuffix(end) for end in ("id", *_NUMBER_WORDS)} - set(words)
        return words[0] in _CODE_WORDS | _OWNERS or not stems.isdisjoint(_OWNERS | _SHORT_OWNERS)
    return bool(words) and (words[-1] in _CODE_WORDS or words[0] == "id")


def names_a_quantity(name: str) -> bool:
    """Whether numbers under this name measure something, however like codes they are scattered."""
    return not _QUANTITY_WORDS.isdisjoint(_words(name))


def names_a_duration(name: str) -> bool:
    """Whether 00:50:49 under this name is a length of time rather than a time of day."""
    return not _DURATION_WORDS.isdisjoint(_words(name))


def stored_facts(stored: pa.DataType) -> dict[str, Any]:
    """Strings settle nothing: they may hold numbers or dates."""
    if pa.types.is_dictionary(stored):
        return {"type": "category"}
    if pa.types.is_boolean(stored):
        return {"type": "boolean", "values": ("false", "true")}
    if pa.types.is_integer(stored):
        return {"type": "integer"}
    if pa.types.is_floating(stored) or pa.types.is_decimal(stored):
        exact = pa.types.is_decimal(stored) and stored.scale >= 0 and stored.precision <= MAX_DECIMALS
        return {"type": "number", "decimals": stored.scale} if exact else {"type": "number"}
    if pa.types.is_date(stored):
        return {"type": "date", "format": ISO_DATE}
    if pa.types.is_time(stored):
        return {"type": "time", "format": ISO_TIME}
    if pa.types.is_duration(stored) or pa.types.is_interval(stored):
        return {"type": "duration"}
    return {"type": "datetime", "format": ISO_DATETIME} if pa.types.is_timestamp(stored) else {}


def frame_facts(frame: Any) -> dict[str, dict[str, Any]]:
    """Each column's storage type, and its category list where the dtype has one."""
    library = type(frame).__module__.partition(".")[0]
    if library == "pandas":
        # No rows are passed, so the contents of `object` columns decide nothing.
        table = pa.Table.from_pandas(frame.iloc[:0].rename(columns=str), preserve_index=False)
        lists = [list(dtype.categories) if hasattr(dtype, "categories") else [] for dtype in frame.dtypes]
    elif library == "polars" and hasattr(frame, "to_arrow"):  # Before 1.3 it offers no Arrow stream.
        table = pa.table(frame.to_arrow())
        lists = [_dictionary(column) for column in table.columns]
    elif hasattr(frame, "__arrow_c_stream__"):
        table = pa.table(frame.limit(0) if library.strip("_") == "duckdb" else frame)
        lists = [_dictionary(column) for column in table.columns]
    else:
        raise RefusedError("Schema.from_dtypes takes a pandas, Polars, Arrow or DuckDB frame.")
    return {
        field.name: stored_facts(field.type) | ({"values": labels} if (labels := [x for x in found if x != ""]) else {})
        for field, found in zip(table.schema, lists, strict=True)
    }


def _dictionary(column: pa.ChunkedArray) -> list[Any]:
    if not pa.types.is_dictionary(column.type):
        return []
    return list(dict.fromkeys(label for chunk in column.chunks for label in chunk.dictionary.drop_null().to_pylist()))
