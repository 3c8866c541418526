"""Made-up linked tables: patients with visits, the visits' tests, the patients' relatives, and public wards."""

import numpy as np
import pandas as pd

WARDS = pd.DataFrame({"ward": [f"W{k}" for k in range(8)], "site": ["north", "south"] * 4, "note": "=beds"})
WARDS["beds"] = [10, 10, 20, 20, 30, 30, 40, 40]
STATES = ["well", "ill", "frail"]


def hospital(patients=3000, seed=0):
    rng = np.random.default_rng(seed)
    people = pd.DataFrame({"id": np.arange(patients), "site": rng.choice(["north", "south"], patients)})
    people["joined"] = pd.Timestamp("2015-01-01") + pd.to_timedelta(rng.integers(0, 700, patients), "D")
    people["smoker"] = rng.choice(["no", "yes"], patients)
    visits = people.loc[people.index.repeat(rng.poisson(np.where(people.smoker == "yes", 4, 1.5)))]
    size, patient = len(visits), visits["id"].to_numpy()
    stay = rng.integers(0, 9, size)
    ends = pd.Series(stay + rng.integers(1, 120, size)).groupby(patient).cumsum().to_numpy()
    state = pd.Series(rng.choice(STATES, size)).where((rng.random(size) < 0.2) | (np.diff(patient, prepend=-1) > 0))
    visits = pd.DataFrame(
        {
            "visit": np.arange(size),
            "patient": patient,
            "admitted": visits.joined.to_numpy() + pd.to_timedelta(ends - stay, "D"),
            "discharged": visits.joined.to_numpy() + pd.to_timedelta(ends, "D"),
            "state": state.ffill(),
            "ward": [f"W{k}" for k in 2 * rng.integers(0, 4, size) + (visits.site == "south")],
        }
    )
    tests = visits.loc[visits.index.repeat(rng.poisson(np.where(visits.state == "well", 0.3, 1.5))), ["visit", "state"]]
    tests["result"] = np.where(
        rng.random(len(tests)) < np.where(tests.pop("state") == "frail", 0.8, 0.1), "high", "low"
    )
    relatives = people.loc[people.index.repeat(rng.integers(1, 4, patients)), ["id"]]
    relatives["role"] = np.where(relatives["id"].duplicated(), "other", "next of kin")
    tables = {"patients": people, "visits": visits, "tests": tests, "relatives": relatives}
    return {name: table.sample(frac=1, random_state=0) for name, table in tables.items()} | {"wards": WARDS}


def labels(*values):
    return {"values": list(values), "missing": False}


DATE = {"type": "date", "min": "2015-01-01", "max": "2020-12-31", "missing": False}
SCHEMA = {
    "tables": {
        "patients": {
            "key": "id",
            "rules": ["(SELECT count(*) FROM relatives WHERE role = 'next of kin') = 1"],
            "columns": {"site": labels("north", "south"), "joined": DATE, "smoker": labels("no", "yes")},
        },
        "visits": {
            "key": "visit",
            "parent": "patients",
            "link": "patient",
            "order": "admitted",
            "lookups": {"ward": "wards"},
            "rules": [
                "admitted >= patients.joined",
                "admitted >= previous.discharged",
                "discharged >= admitted",
                "wards.site = patients.site",
            ],
            "columns": {"admitted": DATE, "discharged": DATE, "state": labels(*STATES)},
        },
        "tests": {"parent": "visits", "link": "visit"},
        "relatives": {"parent": "patients", "link": "id", "columns": {"role": labels("next of kin", "other")}},
        "wards": {"key": "ward", "public": True},
    }
}
