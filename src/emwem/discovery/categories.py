"""Categories and booleans: their labels, spellings and counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from emwem.coding.columns import TRUTH_SPELLINGS, LabelColumn, find_labels
from emwem.coding.limits import MAX_LABELS
from emwem.coding.requests import CodeOf, Strays, TextLabel, TruthSpellingOf
from emwem.coding.text import Floats, Integers, fold, strings
from emwem.curator import NoisyLabels
from emwem.discovery import thresholds
from emwem.discovery.column import (
    ColumnDiscovery,
    ColumnResult,
    DiscoveredColumn,
    Estimate,
    LeftOut,
    RequestGenerator,
    constant_note,
    sum_by_code,
)
from emwem.discovery.pooling import CountOffer
from emwem.rules.cells import labels_in
from emwem.schema.outline import pooled_label


def listed(discovery: ColumnDiscovery, kind: str) -> RequestGenerator[ColumnResult]:
    """Discovers a boolean, or a category with declared labels."""
    spec, labels = discovery.spec, discovery.spec.values
    if labels is None:
        (vote,) = yield [discovery.histogram("spelling", TruthSpellingOf(discovery.name), thresholds.TRUTH_VOTE_SHARE)]
        decided = vote.counts.max() > discovery.threshold(vote.sigma, thresholds.MARK, len(TRUTH_SPELLINGS))
        labels = TRUTH_SPELLINGS[vote.counts.argmax() if decided else 0]
    draft = _draft(discovery, kind, labels, None)
    cells = CodeOf(discovery.name, draft)
    counting = discovery.histogram("counts", cells)
    # The joint count comes a pass after the others' first. A boolean is counted in that pass, blanks as yet unknown.
    offer = CountOffer(Strays(cells, _places(draft, [draft.size - 1])) if spec.has_blanks is None else None)
    answer, *joined = yield [counting] if spec.values else [counting, replace(offer, expected=np.inf)]
    counts, variance = answer.counts.astype(float), np.full(draft.size, answer.sigma**2)
    own = Estimate(counts[-1], variance[-1])
    if spec.has_blanks is not None or discovery.has_blanks(own):
        return DiscoveredColumn(draft, counts, variance)
    (strays,) = joined or (yield [offer])
    joint, masking = (Estimate(strays.counts[0], strays.sigma**2), strays.masking) if strays else (None, 0.0)
    if discovery.has_blanks(blanks := own.combined(joint, masking)):
        return DiscoveredColumn(draft, counts, variance, fitted=_with(counts, variance, {draft.size - 1: blanks}))
    hidden = discovery.hidden(own, joint, masking)
    column = draft.model_copy(update={"missing": False, "fallback": int(counts[:-1].argmax()), "hidden": hidden})
    summed = sum_by_code(np.append(np.arange(column.size), column.fallback), counts, variance, column.size)
    return DiscoveredColumn(column, *summed, doubts=discovery.doubts(hidden, counts.sum()))


def search_labels(
    discovery: ColumnDiscovery, share: float = thresholds.LABEL_SEARCH_SHARE
) -> RequestGenerator[NoisyLabels]:
    labels = TextLabel(discovery.name, discovery.spec.missing_values or (), discovery.verbatim)
    (search,) = yield [discovery.search("labels", labels, share)]
    assert isinstance(search, NoisyLabels)
    return search


def unlisted(discovery: ColumnDiscovery, search: NoisyLabels | None = None) -> RequestGenerator[ColumnResult]:
    """Discovers a category with no declared labels. `search` is its search for labels, if that is done already."""
    if search is None:
        search = yield from search_labels(discovery)
    spellings: dict[str, list[int]] = {}
    keys = fold(strings(search.labels)).to_pylist()
    for at in np.argsort(-search.counts, kind="stable")[:MAX_LABELS].tolist():
        spellings.setdefault(keys[at], []).append(at)
    published = {search.labels[each[0]]: each for each in spellings.values()}
    # A rule's labels are in the schema, so they are public already.
    found = _joined(discovery.known_labels, list(published)) if discovery.known_labels else list(published)
    labels = _joined(found, labels_in(discovery.rules, discovery.name))
    strays = yield from _strays(discovery, search, labels)
    labels = _joined(labels, [*strays.labels, *([] if strays.guess is None else [strays.guess])])

    draft = _open_draft(discovery, labels)
    (answer,) = yield [discovery.histogram("counts", CodeOf(discovery.name, draft))]
    counts, variance = answer.counts.astype(float), np.full(draft.size, answer.sigma**2)
    for code, label in enumerate(labels):
        # The search counted the same rows, unless rarer spellings fell below its threshold.
        first, spread = search.counts[published.get(label, [])].sum(), search.sigma**2 * len(published.get(label, []))
        if spread and abs(first - counts[code]) <= thresholds.AGREEMENT_SIGMAS * (spread + variance[code]) ** 0.5:
            counts[code], variance[code] = Estimate(counts[code], variance[code]).combined(Estimate(first, spread))

    # The codes that are in doubt, with their joint counts.
    rare, blank = len(labels), len(labels) + 1
    guess = None if strays.guess is None else labels.index(strays.guess)
    joint = {rare: strays.rare, blank: strays.blanks} | ({} if guess is None else {guess: strays.guessed})
    own = {code: Estimate(counts[code], variance[code]) for code in joint}
    best = {code: own[code].combined(joint[code], strays.masking) for code in joint}

    def shows(code: int | None, rate: float) -> bool:
        return code is not None and bool(best[code].rows > discovery.threshold(best[code].sigma, rate))

    missing = discovery.has_blanks(best[blank])
    if not found and (shows(rare, thresholds.HINT) or not missing or not shows(blank, thresholds.INVENTION)):
        return LeftOut(
            f"no value is shared by enough rows (about {search.threshold:,}), as in names, IDs and free text; "
            "to keep it, declare its `values`, or its `type` if it holds numbers or dates"
        )
    kept = [code for code in range(len(labels)) if code != guess or shows(guess, thresholds.INVENTION)]
    pooled = shows(rare, thresholds.MARK) or (guess not in kept and shows(guess, thresholds.MARK))
    unseen = [code for code in joint if code not in kept and not (missing if code == blank else pooled)]
    hidden = max((discovery.hidden(own[code], joint[code], strays.masking) for code in unseen), default=0.0)
    column = draft.model_copy(
        update={
            "labels": tuple(labels[code] for code in kept),
            "pooled": draft.pooled if pooled else None,
            "missing": missing,
            "fallback": len(kept) if pooled or not kept else int(counts[kept].argmax()),
            "hidden": hidden,
        }
    )
    codes = np.full(draft.size, len(kept) if pooled else column.unfit_code)
    codes[kept], codes[blank] = np.arange(len(kept)), column.unfit_code

    notes = []
    if pooled:
        rows = sum(max(best[code].rows, 0) for code in joint if code not in (*kept, blank))
        notes.append(
            f"labels with fewer than about {strays.threshold:,} rows are pooled as {draft.pooled!r} "
            f"(about {rows / max(counts.sum(), rows):.1%} of rows); declare `values` to keep them"
        )
    if any(len(each) > 1 for each in spellings.values()):
        notes.append("labels that differ only in letter case are merged; declare `values` to keep them apart")
    if not kept:
        notes.append("no values were found, so it is blank throughout")
    elif column.size == 1:
        notes.append(constant_note(column.labels[0], hidden, "`values`"))
    return DiscoveredColumn(
        column,
        *sum_by_code(codes, counts, variance, column.size),
        tuple(notes),
        sum_by_code(codes, *_with(counts, variance, best), column.size),
        discovery.doubts(0.0 if pooled or missing else hidden, counts.sum()),
    )


@dataclass(frozen=True)
class _Strays:
    """What the joint questions showed of a category."""

    threshold: int
    """The lowest that any search for its labels had."""
    labels: tuple[str, ...] = ()
    rare: Estimate | None = None
    blanks: Estimate | None = None
    masking: float = 0.0
    guess: str | None = None
    """The opposite of a lone label such as "No". It is public, so it need not pass a search."""
    guessed: Estimate | None = None


def _strays(discovery: ColumnDiscovery, search: NoisyLabels, labels: tuple[str, ...]) -> RequestGenerator[_Strays]:
    if not search.labels:
        return _Strays(search.threshold)
    is_constant = len(labels) == 1
    guess = next((pair[1 - pair.index(labels[0])] for pair in TRUTH_SPELLINGS if labels[0] in pair), None)
    guess = guess if is_constant and guess not in (discovery.spec.missing_values or ()) else None
    draft = _open_draft(discovery, labels if guess is None else (*labels, guess))
    blank_in_doubt = discovery.spec.has_blanks is None and not discovery.blanks
    doubtful = {"rare": draft.size - 2} | ({"blanks": draft.size - 1} if blank_in_doubt else {})
    doubtful |= {} if guess is None else {"guessed": len(labels)}
    unexplained = max(0.0, (discovery.rows or 0.0) - float(search.counts.sum()) - discovery.blanks)
    share = thresholds.LABEL_STRAYS_SHARE if discovery.may_hide(discovery.sigma(), is_constant) else 0
    cells = CodeOf(discovery.name, draft)
    (answer,) = yield [
        CountOffer(Strays(cells, _places(draft, [*doubtful.values()])), discovery.take(share), unexplained)
    ]
    counts = {} if answer is None else dict(zip(doubtful, answer.counts.tolist(), strict=True))
    joint = {what: Estimate(rows, answer.sigma**2) for what, rows in counts.items()}

    # Rare labels are worth a second search only where the column would otherwise say nothing.
    texts = TextLabel(discovery.name, discovery.spec.missing_values or (), discovery.verbatim)
    offer = discovery.search_offer(
        Strays(cells, _places(draft, [doubtful["rare"]]), texts),
        [counts.get("rare", 0.0)] if is_constant else [],
        search.threshold,
    )
    (more,) = yield [replace(offer, expected=unexplained)]
    found = () if more is None else more.labels[: MAX_LABELS - len(labels)]
    discovery.use_reserve_for(joint.get("guessed"))
    return _Strays(
        min(search.threshold, more.threshold) if found else search.threshold,
        found,
        None if found else joint.get("rare"),
        joint.get("blanks"),
        answer.masking if answer else 0.0,
        guess,
        joint.get("guessed"),
    )


def _joined(labels: Sequence[str], more: Sequence[str]) -> tuple[str, ...]:
    """The labels and those of `more` that match none before them, sorted."""
    joined = list(labels)
    for label in more:
        if find_labels(strings([label]), tuple(joined))[0] < 0:
            joined.append(label)
    return tuple(sorted(joined))


def _places(column: LabelColumn, codes: Sequence[int]) -> Integers:
    places = np.full(column.size, -1)
    places[list(codes)] = np.arange(len(codes))
    return places


def _with(counts: Floats, variance: Floats, closer: Mapping[int, Estimate]) -> tuple[Floats, Floats]:
    counts, variance = counts.copy(), variance.copy()
    for code, estimate in closer.items():
        counts[code], variance[code] = estimate
    return counts, variance


def _open_draft(discovery: ColumnDiscovery, labels: tuple[str, ...]) -> LabelColumn:
    """A column with a code for other labels, and one for blanks."""
    return _draft(discovery, "category", labels, pooled_label(labels)).model_copy(update={"missing": True})


def _draft(discovery: ColumnDiscovery, kind: str, labels: tuple[str, ...], pooled: str | None) -> LabelColumn:
    return LabelColumn(
        name=discovery.name,
        declared=discovery.spec.declared,
        kind="boolean" if kind == "boolean" else "category",
        labels=labels,
        pooled=pooled,
        missing=discovery.spec.has_blanks is not False,
        missing_values=discovery.spec.missing_values or (),
    )
