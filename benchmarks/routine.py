"""Survey weights, published totals, repeated releases and the forecasts of `plan`, on NIST's excerpts of the ACS.

python benchmarks/routine.py weights acs.csv
python benchmarks/routine.py totals acs.csv
python benchmarks/routine.py like acs.csv --earlier acs-2018.csv
python benchmarks/routine.py plan acs.csv --schema acs.toml
"""

import argparse
import itertools
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import mean_tv, read_columns

import emwem

WEIGHT = "PWGTP"
LABELS = ["PUMA", "SEX", "MSP", "HISP", "RAC1P", "HOUSING_TYPE", "OWN_RENT", "EDU", "PINCP_DECILE", "DREM", "DPHY"]


def released(table, **options):
    """A release, and the text of its rows."""
    made = emwem.release(table, **{"epsilon": 1} | options)
    with tempfile.TemporaryDirectory() as folder:
        made.save(folder)
        return made, read_columns(Path(folder, "synthetic.csv"))


def counting(*by):
    return f"SELECT {', '.join(by)}, count(*) FROM t GROUP BY {', '.join(by)}"


def weighted(rows, by):
    frame = pd.DataFrame(rows)
    return frame[WEIGHT].astype(float).groupby([frame[name] for name in by]).sum()


def weights(args, real):
    settings = {
        "An ordinary column": {},
        "`--weight`": {"weight": WEIGHT},
        "`--weight --max-weight 600`": {"weight": WEIGHT, "max_weight": 600},
    }
    print(
        "| Weights | Worst by PUMA | Worst by OWN_RENT | Weighted tv2 | Limits that hold |\n|---|---:|---:|---:|---:|"
    )
    for name, options in settings.items():
        figures = []
        for _ in range(args.runs):
            made, rows = released(args.table, schema=args.schema, **options)
            truths = {by: weighted(real, [by]) for by in ("PUMA", "OWN_RENT")}
            # Over the groups that the real table has.
            worst = [
                (weighted(rows, [by]).reindex(t.index, fill_value=0) / t - 1).abs().max() for by, t in truths.items()
            ]
            pairs = list(itertools.combinations([each for each in LABELS if each in rows], 2))
            shares = ([(sums := weighted(table, by)) / sums.sum() for table in (real, rows)] for by in pairs)
            distance = np.mean([one.sub(other, fill_value=0).abs().sum() / 2 for one, other in shares])
            figures.append([*worst, distance, coverage(made, real, pairs[::4]) if options else np.nan])
        print("| {} | {:.1%} | {:.1%} | {:.3f} | {:.1%} |".format(name, *np.mean(figures, axis=0)), flush=True)


def coverage(made, real, pairs):
    """Against the totals that the real weights give with no cap."""
    held = []
    for by in [*pairs, *([name] for name in LABELS if name in made.columns)]:
        truth = weighted(real, by).to_dict()
        for entry in made.ask(counting(*by)):
            key = tuple(str(entry[name]) for name in by)
            if (total := truth.get(key if len(key) > 1 else key[0])) is not None and entry["low"] is not None:
                held.append(entry["low"] <= total <= entry["high"])
    return np.mean(held)


def totals(args, real):
    frame, groups = pd.DataFrame(real), [["PUMA", "SEX"], ["SEX", "RAC1P"], ["PUMA", "RAC1P"], ["OWN_RENT"]]
    tables = [frame.groupby(by).size().rename("count") for by in groups]
    print("| Totals | Worst miss, in rows | tv3 |\n|---|---:|---:|")
    for name, given in {"None": [], "Four tables": [each.reset_index() for each in tables]}.items():
        figures = []
        for _ in range(args.runs):
            rows = released(args.table, schema=args.schema, totals=given)[1]
            counts = (pd.DataFrame(rows).groupby(by).size() for by in groups)
            worst = max(own.sub(table, fill_value=0).abs().max() for own, table in zip(counts, tables, strict=True))
            figures.append([worst, mean_tv(real, rows, bands=20)])
        print("| {} | {:.0f} | {:.3f} |".format(name, *np.mean(figures, axis=0)), flush=True)


def like(args, real):
    figures = []
    for _ in range(args.runs):
        earlier = emwem.release(args.earlier, epsilon=1, schema=args.schema)
        both = [released(args.table, schema=args.schema, like=start)[1] for start in (None, earlier)]
        shared = [name for name in both[0] if name in both[1]]
        figures.append([mean_tv(real, {name: rows[name] for name in shared}, bands=20) for rows in both])
        print(np.round(figures[-1], 3), flush=True)
    print("| Start | tv3 |\n|---|---:|\n| Fresh | {:.3f} |\n| `--like` | {:.3f} |".format(*np.mean(figures, axis=0)))


def plan(args, real):
    named = [counting("PUMA", "SEX"), counting("EDU", "OWN_RENT")]
    weights = {"weight": WEIGHT, "max_weight": 600}
    settings = {
        "None": (100, {}),
        "`--keep`": (50, {"keep": ["PUMA,SEX"]}),
        "Two tables and a formula": (50, {"analyses": [*named, "DEAR ~ AGEP + SEX"]}),
        "Two tables, with weights": (100, {"analyses": named, **weights}),
    }
    print("| Steering | `--within` | Epsilon | Forecast | Real limits |\n|---|---:|---:|---:|---:|")
    for name, (within, options) in settings.items():
        mean = float(real[WEIGHT].astype(float).mean()) if "weight" in options else None
        forecast = emwem.plan(args.schema, rows=len(real[WEIGHT]), within=within, mean_weight=mean, **options)
        widest = []
        for _ in range(args.runs):
            made = emwem.release(args.table, epsilon=forecast["epsilon"], schema=args.schema, **options)
            groups = [each["columns"] for each in made.receipt["rounds"] if set(each["columns"]) <= set(LABELS)]
            groups += [[each] for each in LABELS]
            queries = named if "analyses" in options else named[:1] if options else [counting(*by) for by in groups]
            # Limits are cut off at 0, so small cells would flatter the forecast.
            answers = ([each["high"] - each["low"] for each in made.ask(sql) if each["low"]] for sql in queries)
            widest.append(max(np.median(widths) for widths in answers if widths) / 2 / (mean or 1))
        figures = f"{forecast['epsilon']:g} | {forecast['margin']:.0f} | {np.mean(widest):.0f}"
        print(f"| {name} | {within} | {figures} |", flush=True)


def main():
    uses = {each.__name__: each for each in (weights, totals, like, plan)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("use", choices=uses)
    parser.add_argument("table", type=Path)
    parser.add_argument("--earlier", type=Path)
    parser.add_argument("--schema", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    logging.getLogger("emwem").setLevel(logging.ERROR)
    uses[args.use](args, read_columns(args.table))


if __name__ == "__main__":
    main()
