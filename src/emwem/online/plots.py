"""Plots of what the learners did, as files. Matplotlib is imported only when one is drawn."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from emwem.errors import RefusedError
from emwem.online.combiner import Combination
from emwem.online.costs import Floats
from emwem.online.games import Solution
from emwem.online.learner import Learner
from emwem.online.regret import History

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLOT_FORMATS = (".png", ".svg", ".pdf")
_PLOTTED_ROUNDS = 2000
_MAX_BANDS = 10  # The colours in Matplotlib's cycle.
_MAX_BLOCKS = 500
_MAX_LABEL_LENGTH = 20
_TICKS = 4


def check_plot_path(path: Path | None) -> None:
    if path and path.suffix.lower() not in _PLOT_FORMATS:
        raise RefusedError(f"Cannot tell a plot's format from {path.name!r}. End it in {' or '.join(_PLOT_FORMATS)}.")
    if path and not path.parent.is_dir():
        raise RefusedError(f"There is no folder {path.parent} for the plot. Create it, or choose another.")


@contextmanager
def drawing(path: Path, title: str, quantity: str) -> Iterator["Axes"]:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4.2), dpi=150, layout="constrained")
    axes = figure.add_subplot(title=title, xlabel="Round", ylabel=quantity)
    yield axes
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower())
    try:
        path.write_bytes(image.getvalue())
    except OSError as error:
        raise RefusedError(f"Cannot write {path}: {error.strerror}. Choose another place for the plot.") from None


def plot_regret(path: Path, history: History, learner: Learner, name: str) -> None:
    rounds = np.unique(np.linspace(1, history.rounds, _PLOTTED_ROUNDS).round().astype(int))
    best = history.best[rounds - 1]
    marker = "." if len(rounds) < 30 else ""
    with drawing(path, f"Regret of {name} against the best single action so far", "Total regret") as axes:
        axes.axhline(0, color="black", linewidth=0.5)
        axes.plot(rounds, history.expected.cumsum()[rounds - 1] - best, marker=marker, label="Expected", zorder=3)
        if history.actions is not None:
            realised = history.realised.cumsum()[rounds - 1] - best
            axes.plot(rounds, realised, marker=marker, linewidth=0.8, alpha=0.8, label="Realised (one draw a round)")
        if history.bound is not None:
            bounds = np.array([learner.bound(int(t), float(cost)) for t, cost in zip(rounds, best, strict=True)])
            axes.plot(rounds, bounds, "--", marker=marker, color="dimgray", label="Proven bound on expected")


def plot_gap(path: Path, solution: Solution[Floats]) -> None:
    with drawing(path, f"The value is {solution.value:.6g}, to within {solution.gap / 2:.2g}", "Gap") as axes:
        rounds = np.arange(1, solution.rounds + 1)
        # A gap of zero has no place on a logarithmic axis, so the line runs off its foot.
        floor = max(min(solution.gap, solution.target), solution.target / 10) / 2
        axes.loglog(
            rounds, np.maximum(solution.gaps, floor), marker="." if len(rounds) < 30 else "", label="Certified gap"
        )
        axes.axhline(solution.target, linestyle="--", color="dimgray", label="Requested gap")
        axes.set_ylim(bottom=floor)


def plot_weights(path: Path, combination: Combination, labels: Sequence[str] | None) -> None:
    """Stacked bands, one for each forecaster. A long run is averaged in blocks of rounds."""
    weights, names = combination.used_weights[combination.order], list(combination.names)
    if len(names) > _MAX_BANDS:
        heaviest = np.sort(np.argsort(-weights.sum(axis=0))[: _MAX_BANDS - 1])
        weights = np.column_stack([weights[:, heaviest], np.delete(weights, heaviest, axis=1).sum(axis=1)])
        names = [*(names[column] for column in heaviest), f"{len(names) - len(heaviest):,} others"]
    edges = np.unique(np.linspace(0, len(weights), _MAX_BLOCKS + 1).round().astype(int))
    means = np.add.reduceat(weights, edges[:-1]) / np.diff(edges)[:, None]
    with drawing(path, "Each forecaster's weight in the combination", "Weight") as axes:
        bands = np.vstack([means, means[-1]]).T
        axes.stackplot(edges + 0.5, bands, labels=[_literal(name) for name in names], step="post", linewidth=0)
        axes.set(xlim=(0.5, len(weights) + 0.5), ylim=(0, 1))
        ticks = np.unique(np.linspace(1, len(weights), _TICKS).round().astype(int))
        if labels:
            axes.set_xticks(ticks, [_literal(labels[combination.order[tick - 1]]) for tick in ticks], fontsize="small")
            axes.set_xlabel("")
        else:
            axes.locator_params(axis="x", integer=True)


def _literal(text: str) -> str:
    """Matplotlib reads text between dollar signs as a formula, and hides a label that starts with an underscore."""
    short = text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"
    shown = "".join(character if character.isprintable() else " " for character in short).replace("$", r"\$")
    return f" {shown}" if shown.startswith("_") else shown
