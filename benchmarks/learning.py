"""The private learners' accuracy and need for rows, the audit's power, and the time that the exact dimensions take.

python benchmarks/learning.py time
python benchmarks/learning.py noise     # thresholds with flipped labels
python benchmarks/learning.py stable    # the stable learner's defaults on small classes
python benchmarks/learning.py audit
python benchmarks/learning.py plot      # a few minutes; writes docs/theory/rows-against-dimension.png

The plot finds the fewest rows to within a fifth. The parity and one-way learners run on their own classes, and the
others on thresholds over 2^d points. The mass is uniform on at most 256 random points. Thresholds must also pass with
15% of it on each of the two points at the boundary, and the rest at the ends. The agnostic runs have 10% of labels
flipped. The stable and polynomial learners' rows mostly fill the few dozen blocks that a vote needs.
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np

from emwem import learning

BUDGET = learning.ReplaceOneBudget(1, 1e-6)
TRIALS, FAILURES_ALLOWED = 20, 1
MAX_ROWS = 2**18
SUPPORT = 256
IMAGE = Path(__file__).parent.parent / "docs" / "theory" / "rows-against-dimension.png"

generator = np.random.default_rng(0)
big_integers = random.Random(0)


def spread_over(size):
    return list(range(size)) if size <= SUPPORT else [big_integers.randrange(size) for _ in range(SUPPORT)]


# A problem draws some points, the mass of each, and the target's labels.


def uniform_threshold(learner):
    points = spread_over(learner.domain_size)
    boundary = big_integers.randrange(learner.domain_size + 1)
    return points, None, np.array([point >= boundary for point in points])


def pinched_threshold(learner):
    """The points on each side of the boundary weigh more than alpha, so only the exact threshold will do."""
    last = learner.domain_size - 1
    boundary = big_integers.randint(1, last)
    return [0, boundary - 1, boundary, last], [0.35, 0.15, 0.15, 0.35], np.array([False, False, True, True])


def uniform_parity(learner):
    points = spread_over(learner.domain_size)
    return points, None, learning.Parity(big_integers.getrandbits(learner.bits), learner.bits)(points)


def uniform_sequence(learner):
    concept = learning.OneWaySequence(big_integers.randbytes(32), learner.bits)
    points = [concept.point(index) for index in spread_over(learner.domain_size)]
    return points, None, concept(points)


def succeeds(learner, problem, rows):
    flipped = 0.1 if isinstance(learner, learning.AgnosticLearner) else 0
    failures = 0
    for _ in range(TRIALS):
        points, masses, truth = problem(learner)
        drawn = generator.choice(len(points), rows, p=masses)
        learned = learner.learn([points[i] for i in drawn.tolist()], truth[drawn] ^ (generator.random(rows) < flipped))
        excess = (1 - 2 * flipped) * np.average(learned.hypothesis(points) != truth, weights=masses)
        failures += excess > learner.alpha
        if failures > FAILURES_ALLOWED:
            return False
    return True


def min_rows(learner, problems):
    """To within a factor of 2^(1/4), or None past the limit."""

    def enough(rows):
        return all(succeeds(learner, problem, round(rows)) for problem in problems)

    rows = 4
    while not enough(rows):
        rows *= 2
        if rows > MAX_ROWS:
            return None
    for factor in (2**0.5, 2**0.25):
        if enough(rows / factor):
            rows /= factor
    return round(rows)


def on_thresholds(kind):
    return lambda dimension: kind(learning.thresholds(2**dimension), budget=BUDGET)


def agnostic(dimension):
    inner = learning.ExponentialLearner(learning.thresholds(2**dimension), budget=learning.ReplaceOneBudget(1))
    return learning.AgnosticLearner(inner.hypotheses, inner, budget=BUDGET)


def on_bits(kind, **settings):
    return lambda bits: kind(bits, budget=BUDGET, **settings)


BOTH = (pinched_threshold, uniform_threshold)
SMALL, WIDE = (1, 2, 3, 4, 5, 6), (1, 2, 4, 8, 16, 32, 64)
HUGE = (1, 4, 16, 64, 256, 1024, 4096)
CURVES = {
    "Exponential": (on_thresholds(learning.ExponentialLearner), BOTH, (1, 2, 3, 4, 6, 8, 10)),
    "Agnostic": (agnostic, BOTH, (1, 2, 3, 4, 6, 8)),
    "Polynomial": (on_thresholds(learning.PolynomialLearner), BOTH, SMALL),
    "Stable": (on_thresholds(learning.StableLearner), BOTH, SMALL),
    "Parity": (on_bits(learning.ParityLearner), (uniform_parity,), WIDE),
    "Threshold": (on_bits(learning.ThresholdLearner), BOTH, HUGE),
    "Threshold, TreeLog": (on_bits(learning.ThresholdLearner, method="treelog"), BOTH, HUGE),
    "One-way (index bits)": (on_bits(learning.OneWayLearner), (uniform_sequence,), WIDE[2:]),
}


def measure():
    curves = {}
    for name, (build, problems, dimensions) in CURVES.items():
        start = time.process_time()
        learners = [build(dimension) for dimension in dimensions]
        measured = [min_rows(learner, problems) for learner in learners]
        curves[name] = (dimensions, measured, [learner.rows_needed() for learner in learners])
        print(name, dict(zip(dimensions, measured, strict=True)), f"{time.process_time() - start:.0f} s", flush=True)
    return curves


def plot(curves):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9.5, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True)
    for (name, (dimensions, measured, proven)), marker in zip(curves.items(), "os^vDPX*", strict=True):
        left.plot(dimensions, np.array(measured, dtype=float), marker=marker, markersize=4, label=name)
        right.plot(dimensions, np.array(proven, dtype=float), marker=marker, markersize=4)
    for axes, title in ((left, "Measured"), (right, "Asked for by the theorem")):
        axes.set(title=title, xscale="log", yscale="log", xlabel="Littlestone dimension", ylabel="Rows")
        axes.set_xticks(HUGE, labels=map(str, HUGE))
        axes.minorticks_off()
        axes.grid(alpha=0.3)
    right.set_ylim(1e2, 1e14)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(IMAGE, dpi=85, metadata={"Software": None})


def threshold_error(learner, rows, flipped):
    """On uniform points, the share of the domain between the learned threshold and a random target."""
    size = learner.domain_size
    boundary = big_integers.randrange(size // 10, size - size // 10)
    points = [big_integers.randrange(size) for _ in range(rows)]
    labels = learning.Threshold(boundary, learner.bits)(points) ^ (generator.random(rows) < flipped)
    return abs(learner.learn(points, labels).hypothesis.first_positive - boundary) / size


def label_noise():
    print(f"Mean error over {TRIALS} runs, with 0%, 1% and 10% of labels flipped")
    for bits, method in ((10, "exponential"), (64, "exponential"), (1024, "exponential"), (64, "treelog")):
        learner = learning.ThresholdLearner(bits, budget=BUDGET, method=method)
        for rows in (4000, 40_000):
            errors = [[threshold_error(learner, rows, flipped) for _ in range(TRIALS)] for flipped in (0, 0.01, 0.1)]
            print(f"{method}, {bits} bits, {rows:,} rows:", *(f"{np.mean(each):.5f}" for each in errors), flush=True)


def stable_defaults():
    classes = {f"thresholds({size})": learning.thresholds(size) for size in (7, 63, 255, 511)} | {
        "intervals(32)": learning.intervals(32),
        "point_functions(50)": learning.point_functions(50),
        "conjunctions(5, negations=True)": learning.conjunctions(5, negations=True),
        "parities(6)": learning.parities(6),
        "all_functions(8)": learning.all_functions(8),
    }
    print(f"Of {TRIALS} runs on 20,000 rows, with uniform and with Zipf points")
    for name, hypotheses in classes.items():
        learner, domain = learning.StableLearner(hypotheses, budget=BUDGET), np.arange(hypotheses.domain_size)
        for exponent in (0, 1):
            accurate = gave_up = 0
            for _ in range(TRIALS):
                target = hypotheses[generator.integers(len(hypotheses))]
                weights = generator.permutation(1 / (1 + domain) ** exponent)
                points = generator.choice(domain, 20_000, p=weights / weights.sum())
                learned = learner.learn(points, target(points))
                error = np.average(learned.hypothesis(domain) != target(domain), weights=weights)
                accurate += not learned.gave_up and error <= learner.alpha
                gave_up += learned.gave_up
            print(f"{name}, {'Zipf' if exponent else 'uniform'}: {accurate} accurate, {gave_up} gave up", flush=True)


def audit_power():
    private = learning.ThresholdLearner(11, budget=BUDGET)
    boundaries = {
        "smallest positive": lambda points, _: points[1],
        "smallest consistent": lambda points, _: points[0] + 1,
        "midpoint": lambda points, _: (sum(points) + 1) // 2,
        "random consistent": lambda points, _: big_integers.randint(points[0] + 1, points[1]),
        "ThresholdLearner, epsilon 1": lambda *sample: private.learn(*sample).hypothesis.first_positive,
    }
    for name, boundary in boundaries.items():
        print(name, learning.audit_identification(lambda *sample, z=boundary: learning.Threshold(z(*sample), 11), 1027))


def time_dimensions():
    start = time.perf_counter()
    hypotheses = learning.thresholds(1000)
    for search in (learning.littlestone_dimension, learning.vc_dimension, learning.threshold_dimension):
        print(f"{search.__name__}: {search(hypotheses)}, after {time.perf_counter() - start:.2f} s in all")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    tasks = {
        "time": time_dimensions,
        "noise": label_noise,
        "stable": stable_defaults,
        "audit": audit_power,
        "plot": lambda: plot(measure()),
    }
    parser.add_argument("task", choices=tasks)
    tasks[parser.parse_args().task]()
