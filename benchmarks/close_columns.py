"""Regressions among three close, skewed columns, in generated tables of 20,000 rows with no schema.

    python benchmarks/close_columns.py [--epsilon 1] [--runs 3]

y and z scatter about x. The error is that of z's and x's coefficients in a regression of y, in real standard errors.
"""

import argparse
import itertools
import warnings

import numpy as np
import pandas as pd
from slopes import scores

import emwem

ROWS = 20_000
SHAPES = {
    "gamma 4": lambda rng: rng.gamma(4, 30, ROWS),
    "gamma 1.5": lambda rng: rng.gamma(1.5, 80, ROWS),
    "lognormal 0.5": lambda rng: rng.lognormal(4.6, 0.5, ROWS),
    "lognormal 1": lambda rng: rng.lognormal(4.6, 1, ROWS),
}
SCATTERS = {
    "even": lambda rng, x, size: rng.normal(x, size * x.std(), (2, ROWS)),
    "as counts": lambda rng, x, size: rng.gamma(1 + x / (unit := x.mean() * size**2), unit, (2, ROWS)),
    "in proportion": lambda rng, x, size: x * rng.lognormal(0, size, (2, ROWS)),
    "about powers": lambda rng, x, size: [x**1.4, x**0.7] * rng.lognormal(0, size, (2, ROWS)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    options, results, rng = parser.parse_args(), [], np.random.default_rng(0)
    warnings.simplefilter("ignore")
    for shape, scatter, size in itertools.product(SHAPES, SCATTERS, (0.1, 0.3)):
        y, z = SCATTERS[scatter](rng, x := SHAPES[shape](rng), size)
        real = pd.DataFrame({"x": x, "y": y, "z": z}).round(2)
        formulas = {"plain": [*"yzx"]} | ({} if scatter == "even" else {"logs": [f"log({each})" for each in "yzx"]})
        for _ in range(options.runs):
            rows = emwem.release(real, epsilon=options.epsilon).synthetic()
            errors = {name: scores(real, None, rows, terms)["coefficients"] for name, terms in formulas.items()}
            results.append({"shape": shape, "scatter": scatter, "size": size} | errors)
    means = pd.DataFrame(results).groupby(["shape", "scatter", "size"]).mean()
    print(means.round(1).to_string(), means.describe().round(1).to_string(), sep="\n")


if __name__ == "__main__":
    main()
