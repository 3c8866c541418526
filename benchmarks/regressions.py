"""Coverage, width and cost of the limits on named formulas, with no schema. statsmodels and lifelines are the judges.

    python benchmarks/regressions.py tables FOLDER [--only cps] [--runs 40]    # FOLDER holds NAME.csv.gz
    python benchmarks/regressions.py nulls [--runs 40]
    python benchmarks/regressions.py hard [--only ties] [--runs 40]
    python benchmarks/regressions.py time FOLDER [--only cps] [--runs 3] [--rows 1000000]

A table stands for a population, and each run releases a resample of it. A term with no limits counts as not covered.
To be quick, `hard` makes one release of each population, and measures each resample live with the same budget.
"""

import argparse
import logging
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lifelines import CoxPHFitter
from measuring import EMWEM, run
from patsy import EvalEnvironment, dmatrices

import emwem

FORMULAS = {
    "diamonds": "log(price) ~ log(carat) + cut + color + clarity",
    "housing": "median_house_value ~ median_income + housing_median_age + log(population) + log(households)"
    " + latitude + longitude",
    "cps": "log(wage) ~ education + experience + I(experience ** 2) + ethnicity + smsa + region + parttime",
    "support": "hospdead ~ age + sex + comorbidities + diabetes + dementia + ca + scoma + meanbp",
}
LIVE_EPSILON = 0.53
"""It buys the rho of three tenths of a release at epsilon 1."""
POPULATION = 300_000


def oracle(formula: str, table: pd.DataFrame) -> pd.DataFrame:
    """Each term's estimate and standard error. It is robust, but for hazard ratios, where that takes too long."""
    family, _, formula = formula.rpartition(": ")
    if formula.startswith("Surv"):
        fit = CoxPHFitter().fit(table, "y", "event", formula=formula.partition("~")[2])
        return pd.DataFrame({"value": fit.params_, "error": fit.standard_errors_})
    y, x = dmatrices(formula, table, EvalEnvironment([{"log": np.log}]), return_type="dataframe")
    is_binary = y.iloc[:, 0].isin([0, 1]).all()
    law = sm.families.Poisson() if family else sm.families.Binomial() if is_binary else sm.families.Gaussian()
    clusters = {"cov_type": "cluster", "cov_kwds": {"groups": table["id"]}} if "id" in table else {"cov_type": "HC0"}
    fit = sm.GLM(y, x, law).fit(**clusters)
    return pd.DataFrame({"value": fit.params, "error": fit.bse})


def report(name: str, truth: pd.DataFrame, answers: list[list[dict]]) -> None:
    frames = [pd.DataFrame(answer).set_index("term").reindex(truth.index) for answer in answers]
    low, high = (np.array([frame[end].to_numpy(float) for frame in frames]) for end in ("low", "high"))
    covered = (low <= truth.value.to_numpy()) & (truth.value.to_numpy() <= high)
    widths = (high - low) / (2 * 1.96 * truth.error.to_numpy())
    print(
        f"{name}: coverage {covered.mean():.3f}, worst {covered.mean(axis=0).min():.3f} "
        f"({truth.index[covered.mean(axis=0).argmin()]}), median width {np.nanmedian(widths):.2f}, "
        f"no limits {np.isnan(low).mean():.3f}",
        flush=True,
    )


def released(table: pd.DataFrame, **options: object) -> emwem.Release:
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder) / "table.csv", index=False)
        return emwem.release(path, **options)


def tables(args: argparse.Namespace) -> None:
    for name in args.only or FORMULAS:
        table, formula = pd.read_csv(args.folder / f"{name}.csv.gz"), FORMULAS[name]
        resamples = (table.sample(frac=1, replace=True, random_state=seed) for seed in range(args.runs))
        answers = [released(each, epsilon=1, analyses=[formula]).regress(formula) for each in resamples]
        report(name, oracle(formula, table), answers)


def nulls(args: argparse.Namespace) -> None:
    """y depends on x alone, and every other term goes with x."""
    rng, significant = np.random.default_rng(0), []
    for _ in range(args.runs):
        x, *errors = rng.normal(size=(5, 20_000))
        others = {"z": 0.8 * x + 0.6 * errors[0], "w": np.exp((x + errors[1]) / 3), "g": 1 * (x + errors[2] > 0)}
        table = pd.DataFrame({"x": x, **others, "y": x + errors[3] / 2}).round(3)
        answer = released(table, epsilon=1, analyses=["y ~ x + z + w + g"]).regress("y ~ x + z + w + g")
        significant += [row["low"] > 0 or row["high"] < 0 for row in answer if row["term"] in others]
    print(f"nulls: {sum(significant)} of {len(significant)} significant")


def hard_cases(rng: np.random.Generator) -> dict[str, tuple[str, int, dict[str, np.ndarray]]]:
    """Each has a formula, a number of rows, and the columns that it adds to x and z, or changes."""
    x, z, e, u = *rng.normal(size=(3, POPULATION)), rng.random(POPULATION)
    times, ends = rng.exponential(np.exp(-x / 2 - (z > 0))), rng.uniform(0, 2, POPULATION)
    plain, survival, people = "y ~ x + z", "Surv(y, event) ~ x + z", np.arange(POPULATION) // 4
    cases = {
        "small": (plain, 1_500, {"y": x + e}),
        "collinear": (plain, 20_000, {"z": x + z / 10, "y": x + e}),
        "skewed": (plain, 5_000, {"y": x + np.exp(1.5 * e)}),
        "curved": (plain, 20_000, {"x": np.exp(x), "y": np.exp(x / 2) + e / 2}),
        "rare label": (plain, 20_000, {"z": 1 * (u < 0.02), "y": x + e}),
        "twins": (plain, 8_000, {"z": x + z / 50, "y": x + z / 5 + e}),
        "odd rows": (plain, 20_000, {"z": x + z / 3 + 2.5 * (u < 0.002), "y": x + e + 3 * (u < 0.002)}),
        "nested": (
            plain,
            8_000,
            {"x": 1 * (u < 0.099), "z": 1 * (u < 0.096), "y": e + 2 * (u // 0.003 == 32)},
        ),
        "rare risk": (plain, 8_000, {"z": 1 * (z > 2.1), "y": 1 * (u < 1 / (1 + np.exp(1.5 - x / 2 + 2 * (z > 2.1))))}),
        "rare outcome": (plain, 20_000, {"y": 1 * (u < 1 / (1 + np.exp(4 - x / 2)))}),
        "counts": (f"poisson: {plain}", 10_000, {"y": rng.poisson(np.exp(1 + x / 2) * rng.gamma(0.5, 2, POPULATION))}),
        "hazards": (survival, 10_000, {"y": np.minimum(times, ends), "event": 1 * (times < ends)}),
        "ties": (survival, 10_000, {"y": np.ceil(4 * np.minimum(times, ends)), "event": 1 * (times < ends)}),
        "people": (plain, 20_000, {"id": people, "x": x[people], "y": x[people] + e[people] + u}),
        "outliers": (plain, 20_000, {"y": x + e + 100 * (u < 0.002)}),
    }
    return {name: (formula, rows, {"x": x, "z": z} | own) for name, (formula, rows, own) in cases.items()}


def hard(args: argparse.Namespace) -> None:
    cases = hard_cases(rng := np.random.default_rng(0))
    for name in args.only or cases:
        formula, rows, columns = cases[name]
        population, each = pd.DataFrame(columns).round(3), 4 if "id" in columns else 1
        starts = each * rng.integers(POPULATION // each, size=(args.runs + 1, rows // each, 1))
        first, *rest = (population.iloc[(at + np.arange(each)).ravel()].copy() for at in starts)
        for table in (first, *rest) if each > 1 else ():
            table["id"] = np.arange(rows) // each
        start = released(first, epsilon=0.83, force=True, **({"person": "id", "max_rows": each} if each > 1 else {}))
        answers = [emwem.regress(start, table, formula, epsilon=LIVE_EPSILON, force=True) for table in rest]
        truth = oracle(formula, population)
        report(name, truth.assign(error=truth.error * np.sqrt(POPULATION / rows)), answers)


def time(args: argparse.Namespace) -> None:
    for name in args.only or FORMULAS:
        with tempfile.TemporaryDirectory() as folder:
            path, seconds = args.folder / f"{name}.csv.gz", np.zeros((args.runs, 2))
            if args.rows:
                table, path = pd.read_csv(path), Path(folder) / "table.csv"
                table.sample(args.rows, replace=True, random_state=0).to_csv(path, index=False)
            for number, is_named in np.ndindex(seconds.shape):
                options = ("--out", Path(folder) / f"{number}-{is_named}", *is_named * ("--analysis", FORMULAS[name]))
                seconds[number, is_named] = run(*EMWEM, "release", path, "--epsilon", 1, *options).cpu_seconds
        plain, named = np.median(seconds, axis=0)
        print(f"{name}: {plain:.2f} CPU seconds, and {named:.2f} with the formula ({named / plain - 1:+.0%})")


if __name__ == "__main__":
    parts: dict[str, Callable[[argparse.Namespace], None]] = {
        each.__name__: each for each in (tables, nulls, hard, time)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--rows", type=int)
    args = parser.parse_args()
    args.runs = args.runs or (3 if args.part == "time" else 40)
    logging.getLogger("emwem").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    parts[args.part](args)
