"""Writes clinic.csv.gz and linked/ beside this file. The clinic, its patients and its figures are all invented."""

import csv
import gzip
import io
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

VISITS = 20_000
FIRST_DAY, DAYS = date(2022, 1, 1), 1096
POSTCODES = {"01067": 22, "01099": 17, "01219": 14, "01445": 11, "02625": 9, "04109": 12, "09111": 8, "10115": 7}
WEALTHY_POSTCODES = {"01445", "10115"}
# For each diagnosis: the mean stay in nights, the share of emergencies, and the price of a night.
DIAGNOSES = {
    "appendicitis": (2.5, 0.95, 110),
    "asthma": (1.0, 0.80, 60),
    "cataract": (0.2, 0.01, 190),
    "childbirth": (2.5, 0.55, 90),
    "diabetes": (3.5, 0.40, 55),
    "fracture": (3.0, 0.90, 120),
    "heart failure": (8.0, 0.75, 100),
    "hip replacement": (9.0, 0.05, 170),
    "lung disease": (6.0, 0.70, 75),
    "pneumonia": (5.5, 0.90, 70),
}
CHRONIC = {"asthma", "diabetes", "heart failure", "lung disease"}
HEADER = "patient,age,sex,marital,postcode,insurance,smoker,bmi,diagnosis,arrival,admitted,discharged,paid"
OF_PATIENTS = ("patient", "age", "sex", "marital", "insurance", "smoker")
OF_VISITS = ("visit", "patient", "diagnosis", "arrival", "admitted", "discharged")

rng = random.Random(2024)


class Patient(NamedTuple):
    age: int
    sex: str
    marital: str
    postcode: str
    insurance: str
    smoker: bool
    bmi: float


def pick(weights: dict[str, float]) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def rise(value: float, middle: float, width: float) -> float:
    return 1 / (1 + math.exp((middle - value) / width))


def new_patient() -> Patient:
    mean, spread = rng.choices([(8, 5), (33, 9), (67, 12)], [12, 31, 57])[0]
    age = min(97, abs(round(rng.gauss(mean, spread))))
    sex = pick({"F": 54, "M": 46})
    wed, widowed = rise(age, 31, 4), rise(age, 80 if sex == "F" else 88, 6)
    states = {"never": 1.1 - wed, "married": wed * (1 - widowed), "divorced": 0.18 * wed, "widowed": wed * widowed}
    marital = pick(states) if age >= 18 else "never"
    postcode = pick(POSTCODES)
    insurance = pick({"public": 75, "private": 70 if postcode in WEALTHY_POSTCODES else 12, "none": 7})
    smoker = age >= 16 and rng.random() < (0.33 if sex == "M" else 0.19)
    bmi = min(55, (16.5 + 10.5 * rise(age, 19, 6)) * rng.lognormvariate(0, 0.15))
    return Patient(age, sex, marital, postcode, insurance, smoker, bmi)


def diagnose(patient: Patient) -> str:
    old, young = rise(patient.age, 62, 6), 1 - rise(patient.age, 25, 6)
    return pick(
        {
            "appendicitis": 0.3 + 3 * young,
            "asthma": 0.4 + 4 * young,
            "cataract": 4 * old,
            "childbirth": 12 * (patient.sex == "F" and 18 <= patient.age <= 44),
            "diabetes": 0.3 + 7 * rise(patient.bmi, 31, 1.5),
            "fracture": 1.8 + 2 * young,
            "heart failure": old * (4 if patient.sex == "M" else 2.5),
            "hip replacement": 2.5 * old,
            "lung disease": rise(patient.age, 45, 6) * (7 if patient.smoker else 0.4),
            "pneumonia": 1.2 + old,
        }
    )


def visits_of(number: int) -> Iterator[list[object]]:
    patient = new_patient()
    diagnosis = diagnose(patient)
    day = rng.randrange(DAYS)
    while day < DAYS:
        mean_stay, emergencies, price = DIAGNOSES[diagnosis]
        nights = min(45, round(rng.gammavariate(3, mean_stay / 3)))
        emergency = rng.random() < emergencies
        share = {"public": 0.1 * (rng.random() < 0.35), "private": 0.4 * (rng.random() < 0.9), "none": 1}
        paid = min(9000, share[patient.insurance] * price * (nights + 1) * rng.lognormvariate(0, 0.3))
        admitted = FIRST_DAY + timedelta(day)
        yield [
            f"P{number:06}",
            *(patient.age, patient.sex, patient.marital, patient.postcode, patient.insurance),
            "" if rng.random() < 0.06 else "yes" if patient.smoker else "no",
            "" if rng.random() < (0.25 if emergency else 0.03) else f"{max(12, patient.bmi):.1f}",
            *(diagnosis, "emergency" if emergency else "planned", admitted, admitted + timedelta(nights)),
            f"{paid:.2f}",
        ]
        if rng.random() > (0.42 if diagnosis in CHRONIC else 0.14):
            return
        day += nights + 7 + round(rng.expovariate(1 / 90))
        if diagnosis not in CHRONIC:
            diagnosis = diagnose(patient)


def write(name: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    data = text.getvalue().encode()
    (Path(__file__).parent / name).write_bytes(gzip.compress(data, mtime=0) if name.endswith(".gz") else data)


def main() -> None:
    rows: list[list[object]] = []
    numbers = iter(rng.sample(range(1_000_000), VISITS))
    while len(rows) < VISITS:
        rows.extend(visits_of(next(numbers)))
    header = HEADER.split(",")
    rows = sorted(rows[:VISITS], key=lambda row: str(row[header.index("admitted")]))
    write("clinic.csv.gz", header, rows)

    visits = [dict(zip(header, row, strict=True), visit=f"V{number:05}") for number, row in enumerate(rows, 1)]
    patients = {visit["patient"]: visit for visit in visits}
    for name, columns, table in (("patients", OF_PATIENTS, patients.values()), ("visits", OF_VISITS, visits)):
        write(f"linked/{name}.csv.gz", columns, ([row[column] for column in columns] for row in table))
    chronic = ([name, "yes" if name in CHRONIC else "no"] for name in DIAGNOSES)
    write("linked/diagnoses.csv", ["diagnosis", "chronic"], chronic)


if __name__ == "__main__":
    main()
