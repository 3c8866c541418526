"""How often the limits on survival curves cover the population's, as lifelines has it.

    python benchmarks/survival.py [--table support.csv.gz] [--epsilon 0.37] [--runs 60]

One release of each population gives the pieces of time. Each run then measures a fresh sample live. The default epsilon
is about what the curves get of a release at epsilon 1 that names one formula.
"""

import argparse
import logging

import numpy as np
import pandas as pd
from lifelines import KaplanMeierFitter

import emwem

POPULATION = 400_000


def populations(rng: np.random.Generator) -> dict[str, tuple[pd.DataFrame, int, int]]:
    """Each with the people in a sample, and the rows of each."""
    group = rng.choice(4, POPULATION, p=[0.55, 0.3, 0.1, 0.05])
    lives, leaving = rng.exponential(400 / (1 + group)), rng.uniform(0, 1200, POPULATION)

    def table(lives: np.ndarray, ends: np.ndarray | int) -> pd.DataFrame:
        times, events = np.minimum(np.ceil(lives), np.ceil(ends)), np.ceil(lives) <= np.ceil(ends)
        return pd.DataFrame({"group": np.array([*"abcd"])[group], "time": times.astype(int), "event": events * 1})

    return {
        "steady": (table(lives, leaving), 6000, 1),
        "small": (table(lives, leaving), 1500, 1),
        "rare events, all censored at 365": (table(lives * 30, 365), 20_000, 1),
        "five visits": (table(lives / 150, rng.integers(1, 6, POPULATION)), 6000, 1),
        "crossing, early dropout": (table(300 * rng.weibull(0.5 + group), leaving / (1 + group) ** 2), 20_000, 1),
        "three like rows each": (table(lives, leaving), 10_000, 3),
    }


def judge(name: str, population: pd.DataFrame, people: int, each: int, epsilon: float, runs: int) -> None:
    rng, formula = np.random.default_rng(0), "Surv(time, event) ~ group"
    truth = {label: KaplanMeierFitter().fit(own.time, own.event) for label, own in population.groupby("group")}

    def sample() -> pd.DataFrame:
        rows = population.iloc[rng.integers(len(population), size=people).repeat(each)]
        return rows.assign(person=np.arange(people).repeat(each)) if each > 1 else rows

    release = emwem.release(
        sample(), epsilon=1, force=True, **({"person": "person", "max_rows": each} if each > 1 else {})
    )
    answers = [emwem.survival(release, sample(), formula, epsilon=epsilon, force=True) for _ in range(runs)]
    points = pd.DataFrame([point for answer in answers for point in answer if point["group"] in truth])
    limited = points.dropna(subset="low")
    wanted = {(group, time): truth[group].predict(time) for group, time in limited.groupby(["group", "time"]).groups}
    true = np.array([wanted[key] for key in zip(limited.group, limited.time, strict=True)])
    covered = ((limited.low <= true) & (true <= limited.high)).groupby([limited.group, limited.time])
    print(
        f"{name}: {len(limited) / len(points):.0%} have limits; coverage {covered.sum().sum() / len(limited):.3f},",
        f"worst point {covered.mean()[covered.size() > runs / 2].min():.2f};",
        f"median width {(limited.high - limited.low).median():.3f},",
        f"error {(limited.estimate - true).abs().median():.3f}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--table", help="SUPPORT, whose rows are resampled")
    parser.add_argument("--epsilon", type=float, default=0.37)
    parser.add_argument("--runs", type=int, default=60)
    args = parser.parse_args()
    logging.getLogger("emwem").setLevel(logging.ERROR)
    cases = populations(np.random.default_rng(0))
    if args.table:
        real = pd.read_csv(args.table)[["dzgroup", "followup", "death"]].set_axis(["group", "time", "event"], axis=1)
        cases["support"] = real, len(real), 1
    for name, case in cases.items():
        judge(name, *case, args.epsilon, args.runs)
