"""What a review board is handed."""

import datetime as dt
import hashlib
import json

import pyarrow as pa
import pytest
from support.command import emwem as command
from support.pages import Page

import emwem
from emwem import RefusedError, Schema

ABOUT = {
    "title": "Visits <script>2024</script>",
    "steward": "Data & Records",
    "purpose": "Teaching.\nPlanning.",
    "date": dt.date(2025, 3, 1),
}
ROWS = pa.table(
    {
        "who": [n // 2 for n in range(600)],
        "day": [n % 2 for n in range(600)],
        "ward": ["ab"[n % 3 % 2] for n in range(600)],
        "note": [f"text {n}" for n in range(600)],
        "unlisted": ["a"] * 600,
    }
)
COLUMNS = {"day": {"type": "integer", "min": 0, "max": 1}, "ward": {"values": ["a", "b"]}, "note": {"type": "category"}}


@pytest.mark.parametrize("order", [None, "day"], ids=["single", "linked"])
def test_the_report_carries_the_occasion_the_ledger_and_a_place_to_sign(order, tmp_path):
    ledger = emwem.Ledger.create(tmp_path / "secret-name.ledger", epsilon=9)
    emwem.classify(ROWS, target="day", epsilon=2, schema={"columns": COLUMNS}, ledger=ledger, force=True, rounds=1)
    schema = {"about": ABOUT, "columns": COLUMNS}
    emwem.release(ROWS, epsilon=5, schema=schema, person="who", max_rows=2, order=order, ledger=ledger).save(
        out := tmp_path / "out"
    )
    html, receipt, statement = (out / "report.html").read_text("utf-8"), (out / "receipt.json"), ledger.statement()
    for text in [
        "Visits <script>2024</script> Steward Data & Records Purpose Teaching. Planning. Date 2025-03-01",
        "together private at ε = 9 and δ = 1e-06",
        f"one of 2 runs, which had used {statement['rho_spent'] / statement['rho_total']:.1%} of that budget",
        "tell people apart in different ways",
        hashlib.sha256(receipt.read_bytes()).hexdigest(),
        "Name Signature Date Steward For the board",
        "unlisted is left out: the schema does not list it.",
        "note is left out: no value is shared by enough rows",
        *["who is left out: it tells people apart."] * (order is None),
    ]:
        assert text in Page(html).text
    assert "secret-name" not in html + receipt.read_text("utf-8")
    assert json.loads(receipt.read_bytes())["ledger"]["epsilon_spent"] == statement["epsilon_spent"]
    emwem.load(out).save(tmp_path / "again")
    assert (tmp_path / "again" / "report.html").read_text("utf-8") == html


def test_about_is_kept_in_toml_and_checked(desk):
    schema = Schema(about=ABOUT)
    assert Schema.read(desk.file("s.toml", schema.to_toml())) == schema
    with pytest.raises(RefusedError, match=r"about\.titel: .* nearest is 'title'"):
        Schema(about={"titel": "x"})


def test_the_ledger_explains_why_more_fits_than_a_subtraction_shows(tmp_path):
    def shown(name, in_all, **options):
        ledger = emwem.Ledger.create(tmp_path / name, epsilon=3, delta=in_all)
        emwem.release(ROWS, epsilon=1.8, schema={"columns": {"day": COLUMNS["day"]}}, ledger=ledger, **options)
        return " ".join(command("budget", "show", ledger.path).stdout.split()), ledger.statement()

    text, statement = shown("usual", 1e-6)
    assert "Spent epsilon 1.4" in text and "one more run: 3 That is more than 3 less 1.4" in text
    assert f"{1 - statement['rho_spent'] / statement['rho_total']:.1%} of it is left" in text
    text, _ = shown("pure", 0, method="mwem", delta=0)
    assert text.startswith("Used 60.0% of the budget Spent epsilon 1.8 of 3") and text.endswith("one more run: 1.2")
