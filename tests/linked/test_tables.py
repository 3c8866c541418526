"""The schema of linked tables."""

import copy
import tomllib

import pytest

import emwem
from emwem.schema.tables import private_tables

TREE = {
    "tests": {"parent": "visits", "link": "visit"},
    "patients": {"key": ["site", "id"], "columns": {"age": {"min": 18}}},
    "visits": {"key": "visit", "parent": "patients", "link": ["site", "id"], "order": "day", "lookups": {"w": "wards"}},
    "wards": {"key": "ward", "public": True},
}


def changed(table, **fields):
    tables = copy.deepcopy(TREE)
    tables[table] = {key: value for key, value in (tables.get(table, {}) | fields).items() if value is not None}
    return {"tables": tables}


def test_a_tree_survives_its_file():
    schema = emwem.Schema.from_dict({"tables": TREE})
    assert private_tables(schema.tables) == ["patients", "visits", "tests"]
    assert emwem.Schema.from_dict(tomllib.loads(schema.to_toml())) == schema


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (changed("patients", parent="visits", link="visit"), "cycle"),
        (changed("visits", parent="visits", link="visit"), "cycle"),
        (changed("wards", public=None), "two private kinds of entity"),
        (changed("doctors", key="doctor"), "only one kind of entity"),
        (changed("visits", parent="patient"), "no table 'patient'.*'patients'"),
        (changed("visits", link="id"), "the 2 column"),
        (changed("visits", key=None), "needs a `key`"),
        (changed("visits", parent="wards"), "under `lookups`"),
        (changed("visits", odrer="day"), "no such key.*'order'"),
        (changed("patients", order="age"), "need a `parent`"),
        (changed("patients", columns={"id": {"type": "integer"}}), "fresh IDs"),
        (changed("wards", order="ward"), "published as it is"),
        (changed("../up", parent="patients", link=["site", "id"]), "names its file"),
        (changed("Tests", parent="visits", link="visit"), "letter case"),
        ({"tables": {"wards": TREE["wards"]}}, "nothing to protect"),
        ({"tables": TREE, "rules": ["age > 0"]}, "under each table"),
    ],
)
def test_what_is_no_tree_is_refused(schema, message):
    with pytest.raises(emwem.RefusedError, match=message):
        emwem.Schema.from_dict(schema)
