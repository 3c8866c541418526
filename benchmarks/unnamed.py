"""How often the limits of formulas that were not named cover the population's coefficients.

    python benchmarks/unnamed.py [TABLE.csv.gz ...] [--epsilons 0.3 1 10] [--formulas 25] [--bounds] [--seed 0]

Each table, and each of some awkward generated ones, is a population. A release is made of a sample of it,
and is asked random formulas. The truth is the plain fit to the whole population.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import emwem
from emwem.analyses.design import Design
from emwem.analyses.fitting import fit
from emwem.analyses.formula import Formula, quoted

POPULATION, SAMPLE = 120_000, 20_000


def generated(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    def normal() -> np.ndarray:
        return rng.normal(size=POPULATION)

    def labels(*shares: float) -> np.ndarray:
        return rng.choice([*"abcdefgh"[: len(shares)]], POPULATION, p=shares)

    x, z, g, h = normal(), normal(), labels(0.6, 0.25, 0.13, 0.02), labels(0.5, 0.5)
    size, sign, spending = np.exp(1.3 * x), np.where(h == "a", 1, -1), np.exp(z + 0.5 * x + 6)
    bits = rng.random((6, POPULATION)) < np.linspace(0.1, 0.6, 6)[:, None]
    odds = 2.0 * (bits[1] ^ bits[2] ^ bits[3]) + 1.5 * bits[0] * bits[4] - 2
    tables = {
        "confounded": {
            "x": x,
            "z": 0.9 * x + 0.3 * z,
            "y": 2 * x + 0.5 * normal(),
            "copy": x + 0.03 * normal(),
            "g": g,
        },
        "heavy tails": {
            **{
                "size": size,
                "cost": size * np.exp(0.4 * z + (g == "c")),
                "g": g,
                "t": rng.standard_t(3, POPULATION) + x,
            },
            **{"visits": rng.poisson(np.exp(0.6 * x + 0.7 * normal())), "spent": np.where(normal() < z, 0, spending)},
        },
        "interactions": {
            **{"x": x, "z": z, "g": g, "h": h, "y": sign * x + x * z + normal() * np.exp(z / 2)},
            **{
                "wave": np.sin(3 * x) + 2 * (g == "d") + 0.2 * normal(),
                "event": 1 * (rng.logistic(size=POPULATION) < 2 * x * sign - 2),
            },
        },
        "blanks and outliers": {
            **{"x": np.where(z > 0.8, np.nan, x), "z": z, "g": np.where(x > 1.3, None, g), "h": h},
            **{"y": np.where(rng.random(POPULATION) < 0.01, 30 * sign, x + z + normal()), "top": np.minimum(x + z, 1)},
        },
        "codes and slips of units": {
            "age": np.where(rng.random(POPULATION) < 0.005, 999, np.clip(45 + 12 * x, 18, 90)).astype(int),
            "dose": np.exp(0.5 * z + 0.3 * x) * np.where(rng.random(POPULATION) < 0.005, 1000, 1),
            "grade": np.clip(3 + x + z + normal(), 0, 6).astype(int),
            "h": np.where(rng.logistic(size=POPULATION) < x, "a", "b"),
        },
        "labels alone": {f"b{at}": np.where(each, "yes", "no") for at, each in enumerate(bits)}
        | {"g": g, "event": np.where(rng.logistic(size=POPULATION) < odds + (g == "b"), "yes", "no")},
    }
    return {name: pd.DataFrame(columns).round(3) for name, columns in tables.items()}


def formulas(table: pd.DataFrame, rng: np.random.Generator) -> Iterator[str]:
    numeric = set(table.select_dtypes("number"))
    usable = [name for name in table if name in numeric or table[name].nunique() < 10]
    outcomes = [name for name in usable if name in numeric or table[name].nunique() == 2]

    def term(name: str) -> str:
        takes_log = name in numeric and table[name].min() > 0 and table[name].nunique() > 20 and rng.random() < 0.5
        return f"log({quoted(name)})" if takes_log else quoted(name)

    while True:
        outcome = str(rng.choice(outcomes))
        names = rng.permutation([name for name in usable if name != outcome])[: rng.integers(1, 6)].tolist()
        left, terms, chance = term(outcome), list(map(term, names)), rng.random()
        if chance < 0.15 and len(terms) > 1:
            terms.append(f"{terms[0]}:{terms[1]}")
        elif chance < 0.3 and names[0] in numeric and table[names[0]].nunique() > 20:
            terms.append(f"I({terms[0]} ** 2)")
        is_count = table[outcome].dtype.kind == "i" and table[outcome].min() == 0 and table[outcome].max() > 1
        yield f"{'poisson: ' * bool(is_count and rng.random() < 0.5)}{left} ~ {' + '.join(terms)}"


def judged(
    name: str, population: pd.DataFrame, epsilon: float, declared: bool, count: int, rng: np.random.Generator
) -> Iterator[dict]:
    sample = population.sample(
        SAMPLE if len(population) == POPULATION else len(population), replace=True, random_state=rng
    )
    numbers = population.select_dtypes("number")
    bounds = {
        each: {"min": numbers[each].min(), "max": numbers[each].max()} if each in numbers else {} for each in sample
    }
    schema = {"columns": bounds} if declared else None
    release = emwem.release(sample.reset_index(drop=True), epsilon=epsilon, schema=schema, force=True)
    cells = pa.record_batch(
        {
            each: pa.array(population[each].astype(str).fillna(""), pa.string()).dictionary_encode()
            for each in population
        }
    )
    for _, text in zip(range(count), formulas(population, rng), strict=False):
        try:
            answer = release.regress(text)
        except emwem.RefusedError:
            continue
        design = Design.of(Formula.parse(text), release._contents.codebook)
        true = fit(design.family, design.matrix.of_batch(cells))
        errors = true.standard_errors * np.sqrt(len(population) / len(sample))
        for entry, value, error in zip(answer, true.coefficients, errors, strict=True):
            yield entry | {
                "table": name,
                "epsilon": epsilon,
                "formula": text,
                "family": design.family,
                "true": value,
                "error": error,
            }


def summary(terms: pd.DataFrame) -> pd.Series:
    limited = terms.dropna(subset=["low", "true"])
    return pd.Series(
        {
            "terms": len(terms),
            "with limits": len(limited) / len(terms),
            "coverage": limited.true.between(limited.low, limited.high).mean(),
            "width / real": ((limited.high - limited.low) / (3.92 * limited.error)).median(),
        }
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--epsilons", nargs="+", type=float, default=[0.3, 1, 10])
    parser.add_argument("--formulas", type=int, default=25)
    parser.add_argument("--bounds", action="store_true", help="declare each number's true least and greatest")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    logging.getLogger("emwem").setLevel(logging.ERROR)
    rng = np.random.default_rng(args.seed)
    tables = generated(rng) | {path.name.split(".")[0]: pd.read_csv(path) for path in args.tables}
    found = pd.DataFrame(
        term
        for each in tables.items()
        for epsilon in args.epsilons
        for term in judged(*each, epsilon, args.bounds, args.formulas, rng)
    )
    for keys in ("table", "epsilon", "family"):
        print(found.groupby(keys).apply(summary).round(3), end="\n\n")
    print(summary(found).round(3))
