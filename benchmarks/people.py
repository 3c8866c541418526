"""Error against all the real rows, under a bought bound on each person and under fixed caps. Prints a Markdown table.

python benchmarks/people.py encounters.csv.gz patient_nbr --schema schema.toml --rate readmitted "<30"
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from measuring import EMWEM, mean_tv, read_columns, run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("person")
    parser.add_argument("--schema", required=True)
    parser.add_argument("--rate", nargs=2, required=True, metavar=("COLUMN", "LABEL"))
    parser.add_argument("--caps", nargs="*", type=int, default=[2, 3, 4, 5, 10])
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    real, (column, label) = read_columns(args.table), args.rate
    print(f"The real rate is {np.mean(real[column] == label):.2%}.\n")
    print("| `--max-rows` | Caps | tv3 | Rate |\n|---|---|---:|---:|")
    for cap in [None, *args.caps]:
        caps, figures = [], []
        for _ in range(args.runs):
            with tempfile.TemporaryDirectory() as folder:
                options = ("--person", args.person, *(("--max-rows", cap) if cap else ()), "--schema", args.schema)
                run(*EMWEM, "release", args.table, *options, "--epsilon", 1, "-o", folder)
                synthetic = read_columns(Path(folder, "synthetic.csv"))
                caps.append(json.loads(Path(folder, "receipt.json").read_text())["person"]["max_rows"])
            figures.append((mean_tv(real, synthetic, bands=20), np.mean(synthetic[column] == label)))
        error, rate = np.mean(figures, axis=0)
        print(f"| {cap or 'Not given'} | {caps} | {error:.3f} | {rate:.2%} |", flush=True)


if __name__ == "__main__":
    main()
