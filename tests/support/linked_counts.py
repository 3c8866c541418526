"""The true inputs of each kind of count on the hospital's tables, however their rows are held."""

from fractions import Fraction

import numpy as np
import pandas as pd
from support.hospital import labels

import emwem
from emwem.auditing.tape import Tape, running, seeded_bits
from emwem.coding.comparisons import Comparisons
from emwem.coding.context import Context, Feature, Wide, WideColumn
from emwem.curator.private_tree import PrivateTree
from emwem.curator.spending import make_accountant
from emwem.discovery.run import discover
from emwem.privacy import Accountant, Budget

_COLUMNS = {
    "patients": {"smoker": labels("no", "yes")},
    "visits": {"day": {"type": "integer", "min": 0, "max": 2, "missing": False}},
    "tests": {"result": labels("low", "high")},
}
_LINKS = (("visits", "patients"), ("tests", "visits"))
_SCHEMA = {
    "patients": {"key": "id"},
    "visits": {"key": "visit", "parent": "patients", "link": "patient", "order": "day"},
    "tests": {"parent": "visits", "link": "visit"},
}
_FEATURES = (
    Feature("result", 2, "tests", "code"),
    Feature("previous", 3, "tests", "code", row="previous"),
    Feature("place", 4, "visits", "before"),
    Feature("smoker", 2, "patients", "code"),
)


def write_untidy(folder):
    """With ties in time, orphans, and blank, respelled, repeated and shared keys."""
    rng = np.random.default_rng(0)
    tables = {
        "patients": {"id": [*range(200), "007", ""], "smoker": rng.choice(["no", "yes"], 202)},
        "visits": {"visit": rng.integers(700, size=600), "patient": rng.integers(210, size=600)},
        "tests": {"visit": rng.integers(700, size=1500), "result": rng.choice(["low", "high"], 1500)},
    }
    tables["visits"]["day"] = rng.integers(3, size=600)
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    return folder


def true_counts(folder, spark=None):
    """What the mechanisms were given, and the orphans that were found."""
    private, rho = PrivateTree.open(folder, emwem.Schema(tables=_SCHEMA), spark), Fraction(1)
    local = PrivateTree.open(folder, emwem.Schema(tables=_SCHEMA)).curator(Accountant(Budget(9 * rho), seeded_bits(0)))
    encodings = {name: _discovered(local, name, rho).codebook.encoding for name in _COLUMNS}
    with running(Tape(), seeded_bits(0)) as tape:
        _discovered(curator := private.curator(make_accountant.get()(Budget(9 * rho))), "tests", rho)
        context = curator.encoded(encodings).context(Context("tests", _LINKS, _FEATURES))
        context.measure((0, 1, 2, 3), rho, 1.5)
        context.where(2, 0).capped(2).measure((0, 1, 3), rho)
        visits = WideColumn("day", "visits", "day"), WideColumn("size", "visits", child="tests")
        day = encodings["visits"].modelled[0]
        pair = Comparisons(((day, day.model_copy(update={"name": "size"})),), encodings["tests"].modelled)
        curator.wide(Wide("tests", visits, 2, None), curator.budget).comparisons(pair).measure(0, 0, rho)
    orphans = {name: found.orphans for name, found in private._families.findings.items()}
    return [np.ravel(call.private_input).tolist() for call in tape.calls], orphans


def _discovered(curator, name, rho):
    return discover(curator.table(name, rho), emwem.Schema(columns=_COLUMNS[name]), rho, Fraction(0), rho_in_all=rho)
