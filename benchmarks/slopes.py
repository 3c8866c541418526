"""How well correlations, a regression, a prediction and the tails survive a release with no schema.

    python benchmarks/slopes.py FOLDER [--only diamonds] [--epsilons 1 10] [--runs 3] [--keep FOLDER]

FOLDER holds NAME.csv.gz, and NAME-test.csv.gz with rows that the release never sees. Nothing here is scored by emwem.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import EMWEM, run
from sklearn.ensemble import HistGradientBoostingRegressor

REGRESSIONS = {
    "diamonds": "log(price) log(carat) cut color clarity",
    "housing": "median_house_value median_income housing_median_age log(population) log(households) latitude longitude",
    "cps": "log(wage) education experience experience**2 ethnicity smsa region parttime",
    "support": "hospdead age sex comorbidities diabetes dementia ca scoma meanbp",
}
"""The outcome, and then the terms. An outcome of 0s and 1s gets a logistic regression."""


def regression(table: pd.DataFrame, terms: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, less the intercept, and their sandwich standard errors."""
    with np.errstate(all="ignore"):
        columns = pd.DataFrame({term: table[term] if term in table else table.eval(term) for term in terms})
    columns = columns.replace(-np.inf, np.nan).dropna()
    y = columns.pop(terms[0]).to_numpy(float)
    x = np.column_stack([pd.get_dummies(columns, drop_first=True).to_numpy(float), np.ones(len(y))])
    is_logistic, values = np.isin(y, (0, 1)).all(), np.zeros(x.shape[1])
    for _ in range(20):
        fitted = 1 / (1 + np.exp(-x @ values)) if is_logistic else x @ values
        inverse = np.linalg.pinv((x.T * (fitted * (1 - fitted) if is_logistic else 1)) @ x)
        values += inverse @ x.T @ (y - fitted)
    return values[:-1], np.sqrt(np.diag(inverse @ (x.T * (y - fitted) ** 2) @ x @ inverse))[:-1]


def scores(
    real: pd.DataFrame, test: pd.DataFrame | None, rows: pd.DataFrame, terms: list[str], least_t: float = 1.96
) -> dict[str, float]:
    """A term is `claimed` if its synthetic t passes `least_t`, and `false` unless the real one is significant too."""
    numbers = real.select_dtypes("number").columns
    labels = {name: pd.CategoricalDtype(real[name].value_counts().index) for name in real if name not in numbers}

    def typed(table: pd.DataFrame) -> pd.DataFrame:
        table = table.reindex(columns=real.columns)
        known = {name: table[name].where(table[name].isin(kind.categories)) for name, kind in labels.items()}
        # Numbers that were taken for codes may be pooled, which a researcher would see as blanks.
        known |= {name: pd.to_numeric(table[name], errors="coerce").astype(float) for name in numbers}
        return table.assign(**known).astype(labels)

    real, rows = typed(real), typed(rows)
    (values, errors), (found, own_errors) = regression(real, terms), regression(rows, terms)
    claimed = abs(found) > least_t * own_errors
    gaps = (real[numbers].corr() - rows[numbers].corr().fillna(0)).abs().to_numpy()
    wide = [name for name in numbers if real[name].nunique() > 20]
    top = real[wide].quantile(0.99)
    return {
        "coefficients": np.median(abs(found - values) / errors),
        "flipped": (claimed & (np.sign(found) * values < -1.96 * errors)).sum(),
        "claimed": claimed.sum(),
        "false": (claimed & (np.sign(found) * values < 1.96 * errors)).sum(),
        "correlations": gaps[np.triu_indices(len(numbers), 1)].mean(),
        "p99": ((rows[wide].quantile(0.99) - top) / (top - real[wide].median())).abs().max(),
    } | ({} if test is None else {"R2": learned(rows, typed(test), terms[0].removeprefix("log(").removesuffix(")"))})


def learned(rows: pd.DataFrame, test: pd.DataFrame, outcome: str) -> float:
    known = rows.dropna(subset=outcome)
    model = HistGradientBoostingRegressor(max_iter=60, random_state=0).fit(known.drop(columns=outcome), known[outcome])
    return model.score(test.drop(columns=outcome), test[outcome])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=REGRESSIONS, default=list(REGRESSIONS))
    parser.add_argument("--epsilons", nargs="+", default=["1", "10"])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="A folder for the releases.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for epsilon, name in itertools.product(options.epsilons, options.only):
            path, results = options.folder / f"{name}.csv.gz", []
            real, test = pd.read_csv(path), pd.read_csv(options.folder / f"{name}-test.csv.gz")
            for number in range(options.runs):
                out = (options.keep or Path(scratch)) / f"{name}-{epsilon}-{number}"
                usage = run(*EMWEM, "release", path, "--epsilon", epsilon, "-o", out)
                found = scores(real, test, pd.read_csv(out / "synthetic.csv"), REGRESSIONS[name].split())
                results.append(found | {"seconds": usage.seconds, "MB": usage.megabytes})
            means = pd.DataFrame(results).mean()
            print(name, "at", epsilon, *(f" {key} {value:.3f}" for key, value in means.items()), flush=True)


if __name__ == "__main__":
    main()
