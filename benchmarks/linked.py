"""The error of a child table and its links, scored without emwem's help. Prints a row of a Markdown table.

python benchmarks/linked.py nafld/ events id days --parent patients --schema nafld/events.toml
python benchmarks/linked.py diabetes/ encounters patient_nbr visit --schema diabetes/schema.toml

Without --parent, the child's file is released alone, with --person and --order. Each error is a mean total variation
distance, with numbers cut at the real deciles and all but the 20 commonest labels pooled.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import EMWEM, run

SIZES = [*range(1, 11), 14, 20, 32, 64]
KINDS = ("Sizes", "Within a row", "With the parent", "Next row", "First and last")


def read(folder: Path, name: str) -> pd.DataFrame:
    return pd.read_csv(next(folder.glob(f"{name}.csv*")), dtype=str, keep_default_na=False)


def families(rows: pd.DataFrame, parents: pd.DataFrame | None, key: str, order: str) -> tuple[pd.DataFrame, ...]:
    """The children in order with their gaps, and the parents with their sizes, both indexed by the key."""
    times = pd.to_numeric(rows[order], errors="coerce").sort_values(kind="stable")
    rows = rows.loc[times.index]
    rows = rows.assign(gap=times.groupby(rows[key]).diff().map(str).replace("nan", "")).set_index(key)
    parents = pd.DataFrame(index=rows.index.unique()) if parents is None else parents.set_index(key)
    sizes = rows.index.value_counts().reindex(parents.index, fill_value=0)
    return rows, parents.assign(size=np.searchsorted(SIZES, sizes, side="right").astype(str) + " band")


def coded(real: pd.Series, cells: pd.Series) -> np.ndarray:
    known, numbers = pd.to_numeric(real[real != ""], errors="coerce"), pd.to_numeric(cells, errors="coerce")
    if known.empty or known.isna().any():
        return pd.Index(real.value_counts().index[:20]).get_indexer(cells) + 1
    deciles = known.quantile(np.arange(1, 10) / 10, interpolation="higher")
    return np.where(
        numbers.isna(), 0, 1 + np.searchsorted(np.unique(deciles if known.nunique() > 12 else known), numbers)
    )


def shares(side: tuple[pd.DataFrame, ...], real: tuple[pd.DataFrame, ...]) -> list[list[np.ndarray]]:
    """For each of KINDS, its tables of shares."""
    rows, parents = (
        pd.DataFrame({name: coded(theirs[name], ours[name]) for name in theirs}, ours.index)
        for ours, theirs in zip(side, real, strict=True)
    )
    above, groups = parents.loc[rows.index], rows.groupby(level=0)
    before = groups.shift()
    has_previous, is_long = before.iloc[:, 0].notna().to_numpy(), groups.size() >= 3
    first, last = groups.first()[is_long], groups.last()[is_long]
    pairs = [
        [(parents["size"], parents["size"])],
        [(rows[a], rows[b]) for a, b in itertools.combinations(rows, 2)],
        [(above[a], rows[b]) for a, b in itertools.product(above, rows)],
        [(before[name][has_previous], rows[name][has_previous]) for name in rows],
        [(first[name], last[name]) for name in rows],
    ]
    return [[np.bincount(np.array(a, int) * 21 + np.array(b), minlength=441) / len(a) for a, b in own] for own in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    for name in ("child", "key", "order"):
        parser.add_argument(name)
    parser.add_argument("--parent")
    parser.add_argument("--ignore", nargs="+", default=[], help="The parent's own links, which hold fresh IDs.")
    parser.add_argument("--schema", required=True)
    parser.add_argument("--rate", nargs=2, metavar=("COLUMN", "LABEL"), help="Also print how common a label is.")
    parser.add_argument("--epsilon", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()

    def side(folder: Path, child: str) -> tuple[pd.DataFrame, ...]:
        parents = read(folder, args.parent).drop(columns=args.ignore) if args.parent else None
        return families(read(folder, child), parents, args.key, args.order)

    flat = (next(args.folder.glob(f"{args.child}.csv*")), "--person", args.key, "--order", args.order)
    options, figures = (*((args.folder,) if args.parent else flat), "--schema", args.schema), []
    with tempfile.TemporaryDirectory() as folder:
        # All runs come first, as a child's peak memory starts from its parent's.
        outs = [Path(folder, str(number)) for number in range(args.runs)]
        usages = [run(*EMWEM, "release", *options, "--epsilon", args.epsilon, "-o", out) for out in outs]
        real = side(args.folder, args.child)
        truth = shares(real, real)
        for out, usage in zip(outs, usages, strict=True):
            synthetic = side(out / "synthetic", args.child) if args.parent else side(out, "synthetic")
            if args.rate:
                rates = ((rows[args.rate[0]] == args.rate[1]).mean() for rows, _ in (synthetic, real))
                print("The rate is {:.2%}, against a real {:.2%}.".format(*rates))
            made = shares(synthetic, real)
            errors = [np.abs(np.subtract(a, b)).sum(axis=1).mean() / 2 for a, b in zip(truth, made, strict=True)]
            figures.append([*errors, np.mean(errors), usage.seconds, usage.cpu_seconds, usage.megabytes])
    *errors, seconds, cpu, megabytes = np.mean(figures, axis=0)
    print(f"| Table | {' | '.join(KINDS)} | Mean | Seconds | CPU seconds | Peak MB |\n|---{'|---:' * 9}|")
    cells = [*(f"{error:.4f}" for error in errors), *(f"{each:.0f}" for each in (seconds, cpu, megabytes))]
    print(f"| `{args.child}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
