from collections import Counter
from fractions import Fraction

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.linked_counts import true_counts, write_untidy
from support.neighbours import leaks
from support.tables import rows_of

from emwem import RefusedError, Schema
from emwem.coding.context import Context, Feature
from emwem.curator import pieces
from emwem.curator.pieces import ContextRows
from emwem.curator.private_tree import PrivateTree
from emwem.curator.spending import make_accountant
from emwem.discovery import discover
from emwem.marginals import Layout
from emwem.privacy import Accountant, Budget
from emwem.readers import frames, hashing, links, source

DAY = {"type": "integer", "min": 0, "max": 9, "missing": True}
SCHEMA = Schema(
    tables={
        "patients": {"key": "id", "columns": {"day": DAY}},
        "visits": {"key": "visit", "parent": "patients", "link": "id", "order": "day", "columns": {"day": DAY}},
        "tests": {"parent": "visits", "link": "visit", "columns": {"day": DAY}},
    }
)
HEADERS = {"patients": ("id", "day"), "visits": ("visit", "id", "day"), "tests": ("visit", "day")}
SCHEMAS = {name: Schema(columns={"day": DAY}) for name in HEADERS}
LINKS = (("visits", "patients"), ("tests", "visits"))


def frames_of(**rows):
    return {
        name: pa.table({column: pa.array([str(row[at]) for row in rows[name]], pa.string()) for at, column in header})
        for name, header in ((name, enumerate(header)) for name, header in HEADERS.items())
    }


def members(**rows):
    """Each table's rows, with the ID of the person whom each was given to."""
    families = PrivateTree.open(frames_of(**rows), SCHEMA)._families
    linked = {name: (table, families.findings[name]) for name, table in families.tables.items()}
    ids = [row[0] for row in rows_of(linked["patients"][0])]
    return Counter(
        (name, ids[person], row)
        for name, (table, _) in linked.items()
        for row, person in zip(rows_of(table), table.members.people, strict=True)
    )


IDS, KEYS, DAYS = st.sampled_from(["a", "b", "c", ""]), st.sampled_from(["p", "q", "r", ""]), st.integers(0, 2)


@settings(max_examples=40)
@given(
    st.lists(st.tuples(IDS, DAYS), max_size=5),
    st.lists(st.tuples(KEYS, IDS, DAYS), max_size=8),
    st.lists(st.tuples(KEYS, DAYS), max_size=8),
)
def test_a_persons_rows_depend_on_that_person_alone(patients, visits, tests):
    alone = Counter()
    for person in "abc":
        own = [row for row in visits if row[1] == person]
        theirs = [row for row in tests if row[0] in {visit[0] for visit in own}]
        alone += members(patients=[row for row in patients if row[0] == person], visits=own, tests=theirs)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "CELLS_PER_BATCH", 8)
        patch.setattr(source, "CELLS_PER_BATCH", 8)
        patch.setattr(hashing, "_VALUES_PER_SHARE", 3)
        assert members(patients=patients[::-1], visits=visits[::-1], tests=tests[::-1]) == alone


UNTIDY = {
    "patients": [("007", 1), ("7", 1), ("ab", 2), ("", 3), ("c", 4)],
    "visits": [
        *[("p", "7.0", 5), ("q", "AB", 2), ("q", "ab", 2), ("r", "nobody", 1)],
        *[("p", "c", 3), ("s", "7", ""), ("t", "7", 1)],
    ],
    "tests": [("p", 1), ("q", 2), ("r", 3)],
}


def test_the_fixed_rules_and_what_the_steward_is_told(caplog):
    tree = PrivateTree.open(frames_of(**UNTIDY), SCHEMA)
    assert tree.report(SCHEMAS).links == {
        "patients": links.Findings(5, blank_keys=1, repeated_keys=1),
        "visits": links.Findings(7, orphans=1, repeated_keys=1, shared_keys=2, largest_family=3),
        "tests": links.Findings(3, orphans=1),
    }
    with pytest.raises(RefusedError, match=r"(?s)Confidential.*'visits': 2 of 7 rows .* share their key"):
        tree.preflight(SCHEMAS, force=False)
    tree.preflight(SCHEMAS, force=True)
    told = [record.getMessage() for record in caplog.records]
    assert any("link to no row of 'patients'" in line for line in told)
    assert all(line.startswith("Confidential:") for line in told)


def test_a_key_that_everybody_shares_is_refused_before_it_fills_memory():
    people = [(number, 1) for number in range(1000)]
    tables = frames_of(patients=people, visits=[(1, *row) for row in people], tests=[(1, 1)] * 1000)
    with pytest.raises(RefusedError, match="two columns each"):
        PrivateTree.open(tables, SCHEMA).preflight(SCHEMAS, force=True)


def test_a_key_of_two_columns_matches_in_both():
    schema = Schema(tables={"a": {"key": ["x", "y"]}, "b": {"parent": "a", "link": ["u", "v"]}})
    tables = {"a": pa.table({"x": [1, 1, 2], "y": [1, 2, 1]}), "b": pa.table({"v": [1, 2, 2, None], "u": [2, 1, 2, 1]})}
    families = PrivateTree.open(tables, schema)._families
    table, found = families.tables["b"], families.findings["b"]
    assert (table.members.people.tolist(), found.orphans) == ([2, 1], 2)


def test_a_folder_a_workbook_and_frames_are_alike(tmp_path):
    tables, book = frames_of(**UNTIDY), openpyxl.Workbook()
    (tmp_path / "visits.toml").touch()
    for name, table in tables.items():
        pyarrow.csv.write_csv(table, tmp_path / f"{name.title()}.CSV")
        sheet = book.create_sheet(name, 0)
        for row in [HEADERS[name], *UNTIDY[name]]:
            sheet.append(row)
    book.save(tmp_path / "all.xlsx")
    found = [PrivateTree.open(each, SCHEMA).report(SCHEMAS).links for each in (tables, tmp_path, tmp_path / "all.xlsx")]
    assert found[0] == found[1] == found[2]

    (tmp_path / "Tests.tsv").touch()
    for data, message in [
        (tmp_path, "Several files or frames could be the table 'tests'"),
        (tmp_path / "Visits.CSV", "a folder, a workbook"),
        ({"patients": tables["patients"]}, "no table 'visits'"),
        (tables | {"tests": tables["patients"]}, "In table 'tests': The table has no column 'visit'"),
    ]:
        with pytest.raises(RefusedError, match=message):
            PrivateTree.open(data, SCHEMA)
    with pytest.raises(ValueError, match="Only a public table"):
        PrivateTree.open(tables, SCHEMA).public("visits")


def coded(tree, accountant):
    curator, rho = tree.curator(accountant), accountant.budget.rho / 20
    encodings = {
        name: discover(curator.table(name, rho), schema, rho, Fraction(0), rho_in_all=rho).codebook.encoding
        for name, schema in SCHEMAS.items()
    }
    return curator.encoded(encodings), rho


def test_a_selection_goes_on_when_every_candidate_has_been_measured_too_often():
    tree, rho = coded(PrivateTree.open(frames_of(**UNTIDY), SCHEMA), Accountant(Budget(Fraction(10**6))))
    context = tree.context(Context("visits", LINKS, (Feature("own", 11, "visits", "code"),)))
    layout = Layout.of(context.domain, [(0,)])
    assert context.capped(1).select(layout, np.ones(layout.cells, np.int32), 1.0, [0], 0.0, rho) == (0,)


def test_children_are_put_in_order_under_their_parents():
    tree, _ = coded(PrivateTree.open(frames_of(**UNTIDY), SCHEMA), Accountant(Budget(Fraction(10**6))))
    features = (Feature("own", 11, "visits", "code"), Feature("gap", 11, "visits", "gap"))
    context = tree.context(Context("visits", LINKS, (*features, Feature("n", 3, "visits", "children", child="tests"))))
    rows = ContextRows(tree._total, context._choice, context.domain).total_by_person(lambda codes, _: codes.ravel(), 15)
    assert rows.reshape(3, 5).T.tolist() == [[1, 10, 0], [5, 4, 1], [10, 10, 0], [2, 10, 1], [3, 10, 1]]
    for wrong in [
        Context("tests", (("visits", "patients"), ("tests", "patients")), ()),
        Context("patients", LINKS, (Feature("n", 3, "patients", "children", child="tests"),)),
    ]:
        with pytest.raises(ValueError, match="own links"):
            tree.context(wrong)


@pytest.mark.parametrize("cut", [True, False])
def test_a_person_with_rows_everywhere_moves_nothing_too_far(cut, monkeypatch):
    def run(tables):
        tree, rho = coded(PrivateTree.open(tables, SCHEMA), make_accountant.get()(Budget(Fraction(1))))
        features = [Feature(name, 11, name, "code") for name in HEADERS] + [Feature("gap", 5, "visits", "gap")]
        context = tree.context(Context("tests", LINKS, tuple(features)))
        layout, norm = Layout.of(context.domain, [(0, 1), (2, 3)]), 2.5
        chosen = context.capped(3).select(layout, np.ones(layout.cells, np.int32), 1.0, [1, 1], 0.0, rho)
        errors = context.capped(3).errors(np.zeros((4, 5), np.uint16), 100, [(0, 1, 2)], Budget(rho))
        return context.measure(chosen, rho, norm).counts.tolist(), errors

    rng = np.random.default_rng(0)
    rows = {
        "patients": [(number, rng.integers(10)) for number in range(200)],
        "visits": [(number, rng.integers(200), rng.integers(10)) for number in range(400)],
        "tests": [(rng.integers(400), rng.integers(10)) for _ in range(900)],
    }
    newcomer = {
        "patients": [("new", 1), ("NEW", 2)],
        "visits": [(key, "new", 1) for key in [*range(50), "n", "n"]] + [("o", "lost", 1)],
        "tests": [("n", 1)] * 60 + [("o", 1)],
    }
    if not cut:
        monkeypatch.setattr(links.MemberTable, "capped", lambda self, *_: self)
    faults = leaks(run, frames_of(**rows), frames_of(**{name: newcomer[name] + rows[name] for name in rows}))
    assert (faults == []) == cut


def test_the_columns_that_are_constant_within_a_person():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(3000), 3)
    table = pa.table(
        {
            "who": who,
            "sex": np.where(who % 2, "m", rng.choice(["f", "F"], len(who))),
            "age": who % 50 + (rng.random(len(who)) < 0.1),
            "day": rng.integers(100, size=len(who)),
        }
    ).take(rng.permutation(len(who)))

    def run(rows):
        curator = PrivateTree.open_flat(rows, Schema(), "who", "day").curator(
            make_accountant.get()(Budget(Fraction(1)))
        )
        return curator.constant_columns(["sex", "age", "day"], Fraction(1, 1000))

    assert run(table) == ["sex"]
    varied = pa.table({"who": [-1] * 9, "sex": list("abcdefghi"), "age": range(9), "day": range(9)}, table.schema)
    assert leaks(run, table, pa.concat_tables([varied, table])) == []


def test_counts_do_not_depend_on_how_people_are_divided_into_pieces(tmp_path, monkeypatch):
    whole, orphans = true_counts(write_untidy(tmp_path))
    assert min(orphans["visits"], orphans["tests"], *map(sum, whole[-2:])) > 0
    monkeypatch.setattr(pieces, "_ROWS_A_PIECE", 7)
    monkeypatch.setattr(pieces, "_MAX_ROWS_REMEMBERED", 0)
    assert true_counts(tmp_path)[0] == whole
