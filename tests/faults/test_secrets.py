"""What must never come out, and the cap per person."""

import numpy as np
import pytest
from pytest import approx
from support.files import lines


@pytest.mark.parametrize("epsilon", [1, 1000])
def test_no_name_id_ticket_or_unique_diagnosis_is_in_any_file(desk, epsilon):
    rng = np.random.default_rng(0)
    names = ["Zq" + "".join(letters) for letters in rng.choice(list("abcdefgh"), (3000, 8))]
    ids = [str(n) for n in 7_100_000_000 + rng.choice(10**8, 3000, replace=False)]
    tickets = [f"PC {n}" if n % 3 == 0 else str(n) for n in 8_200_000_000 + rng.choice(10**8, 1500).repeat(2)]
    diagnoses = ["kuru-variant", *rng.choice(["influenza", "gout"], 2999)]
    rows = map(",".join, zip(names, ids, tickets, diagnoses, strict=True))
    out = desk.release(lines("name,patient_id,ticket,diagnosis", *rows), epsilon=epsilon)
    published = out.all_bytes() + out.stderr.encode()
    assert b"influenza" in published
    assert not [
        secret for secret in ["Zq" + names[0][2:4], "kuru", *ids[:60], *tickets[:60]] if secret.encode() in published
    ]
    assert list(out.rows[0]) == ["diagnosis"]
    for name in ("name", "patient_id", "ticket"):
        assert f"{name!r} is left out" in out.stderr
        assert "left_out" in out.receipt["columns"][name]
    assert str(desk.folder).encode() not in out.all_bytes()


@pytest.mark.parametrize("in_schema", [False, True])
def test_one_person_counts_no_more_than_the_cap(desk, in_schema):
    table = lines("who,x", *(f"p{n},usual" for n in range(300)), *["hog,peculiar"] * 700, *[",nobody"] * 50)
    schema = '[person]\ncolumn = "who"\nmax_rows = 2' if in_schema else None
    out = desk.release(table, *([] if in_schema else ["--person", "who", "--max-rows", 2]), schema=schema)
    assert len(out.rows) == approx(302, abs=3)
    assert list(out.rows[0]) == ["x"]
    assert not any(word in out.all_bytes() for word in (b"peculiar", b"nobody"))
    assert "dropped: 698" in out.stderr
    assert out.receipt["unit"] == "person"
    assert {step["sensitivity"] for step in out.receipt["steps"] if step["what"].startswith("x:")} == {2}


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--max-rows", 2], "--person"),
        (["--person", "woh", "--max-rows", 2], "'who'"),
    ],
)
def test_half_a_cap_is_refused(desk, options, remedy):
    assert remedy in desk.refusal(lines("who,x", "1,a", "2,a", times=9), *options)
