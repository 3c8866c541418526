"""Each column's type and spelling, from a noisy vote on the forms of its cells."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from emwem.coding import clocks
from emwem.coding.dates import ISO_DATE, has_time
from emwem.coding.fine_forms import (
    CLOCKS,
    DIGIT_DATES,
    FINE_FORMS,
    OF_CLOCKS,
    OF_DIGIT_DATES,
    OF_PERIODS,
    PERIODS,
    YEAR_LAST,
    Clock,
    Detail,
    coarse,
)
from emwem.coding.forms import DATE_SHAPES, FORMS, TIME_SHAPES, Form
from emwem.coding.text import Floats
from emwem.curator import Curator, NoisyHistogram
from emwem.discovery import thresholds
from emwem.discovery.column import LeftOut, min_count
from emwem.schema import ColumnSpec
from emwem.schema.storage import names_a_code, names_a_code_list, names_a_duration

_NUMBERS = [Form.WHOLE, Form.POINT, Form.COMMA, Form.UNSURE_POINT, Form.UNSURE_COMMA]
_FRACTIONS = [Form.POINT, Form.UNSURE_POINT]
_PADDED = [Detail.PADDED, Detail.PADDED_WHOLE]
_BARE_AND_PADDED = (("0", "1-9"), ("00", "01-09"))
_MIN_DATES_PER_MISS = 20
_UNSURE_MARK = LeftOut('its numbers could have a decimal point or a decimal comma; declare decimal_mark = "." or ","')


@dataclass(frozen=True)
class InferredType:
    kind: str
    spelling: dict[str, Any] = field(default_factory=dict)
    """Arguments for the column's `Scale`, such as its date format."""
    values: float = 0.0
    text: float = 0.0
    """About how many cells of an ordered column hold values, and how many other text."""
    tokens: bool = False
    """Whether some blanks may be written as words, such as NA."""
    may_be_codes: bool = False
    """Whether its numbers have zeros that a quantity would not need, as in 1.1 beside 1.10."""


def without_vote(spec: ColumnSpec) -> InferredType:
    """The type of a column that needs no vote."""
    assert spec.kind is not None
    return InferredType(spec.kind, {"decimal_marks": ".,"} if spec.is_below_thousand else {})


def significant_votes(vote: NoisyHistogram, curator: Curator) -> Floats:
    """The count of each form, or 0 where it does not stand out from the noise."""
    sigmas = np.full(FINE_FORMS, curator.equivalent_sigmas(thresholds.DATE_FORM_SIGMAS))
    sigmas[[*Form, Detail.ONE_PLACE, Detail.NEAR_DATE]] = curator.equivalent_sigmas(thresholds.FORM_SIGMAS)
    sigmas[[Form.TEXT, Form.TRUTH, Form.CODE]] = curator.equivalent_sigmas(thresholds.NON_NUMERIC_FORM_SIGMAS)
    # Codes with leading zeros are seldom found among fractions, so there a sign of them is more likely noise.
    forms = coarse(vote.counts.astype(np.float64))
    if forms[[*_FRACTIONS, Form.COMMA]].sum() > thresholds.MEASURES_SHARE * forms.sum():
        sigmas[Form.CODE] = sigmas[Detail.LETTERED]
    # Nor are plain numbers found among clocks, where a fraction would give every duration microseconds.
    if vote.counts[OF_CLOCKS].max() > max(forms[_NUMBERS].max(), sigmas[Detail.LETTERED] * vote.sigma):
        sigmas[[*_NUMBERS, Detail.ONE_PLACE, Detail.NEAR_DATE]] = sigmas[Detail.LETTERED]
    return np.where(vote.counts > np.maximum(sigmas * vote.sigma, min_count(curator)), vote.counts, 0.0)


def votes_of_table(noisy: Mapping[str, NoisyHistogram], curator: Curator) -> dict[str, Floats]:
    """Each column's `significant_votes`. Where a mark would decide what 1,234 means, a faint sign of it is no proof."""
    votes = {name: significant_votes(vote, curator) for name, vote in noisy.items()}
    sigmas = curator.equivalent_sigmas(thresholds.DECIMAL_MARK_SIGMAS)
    for unsure, sure in ((Form.UNSURE_POINT, [Form.POINT, Detail.ONE_PLACE]), (Form.UNSURE_COMMA, [Form.COMMA])):
        faint = [own for name, own in votes.items() if own[sure].max() < sigmas * noisy[name].sigma]
        if any(own[unsure] for own in faint):
            for own in faint:
                own[sure] = 0
    return votes


def hangs_on_faint_form(name: str, vote: NoisyHistogram, curator: Curator) -> bool:
    """Whether a column of plain numbers or dates is a category, or has text, only for a form that noise may have made.

    Text that a search cannot find makes a category too, which for want of labels is then left out.
    """
    votes = significant_votes(vote, curator)
    sure = np.where(votes > curator.equivalent_sigmas(thresholds.SURE_FORM_SIGMAS) * vote.sigma, votes, 0)
    kind, sure_kind = infer_kind(votes, name), infer_kind(sure, name)
    if {kind, sure_kind} & {"category", "boolean"}:
        return kind == "category" != sure_kind
    return _count_text(kind, votes) > 0 == _count_text(sure_kind, sure)


def has_words(vote: NoisyHistogram, curator: Curator) -> bool:
    """Whether several people surely wrote words, so that the column is text in every neighbouring frame too."""
    words = vote.counts[[Form.TEXT, Form.TOKEN, Detail.LETTERED, Detail.LIST]].max()
    return bool(words > min_count(curator) + curator.equivalent_sigmas(thresholds.WORDS_SIGMAS) * vote.sigma)


def usual_mark(votes: Mapping[str, Floats]) -> str | None:
    """The decimal mark of a table whose columns show only one."""
    total = sum(votes.values(), np.zeros(FINE_FORMS))
    seen = [mark for mark, count in ((".", coarse(total)[Form.POINT]), (",", total[Form.COMMA])) if count]
    return seen[0] if len(seen) == 1 else None


def infer_type(
    name: str, spec: ColumnSpec, votes: Floats, separator: str | None, mark: str | None
) -> InferredType | LeftOut:
    """A column's type and spelling, from its count of each form. `mark` is the other columns' decimal mark."""
    kind = spec.kind or ("category" if _holds_pairs(votes, separator, mark) else infer_kind(votes, name))
    if kind in ("category", "boolean"):
        return InferredType(kind)
    forms, values = coarse(votes), count_values(kind, votes)
    text = 0.0 if spec.kind else _count_text(kind, votes)
    tokens = bool(votes[Form.TOKEN] or votes[Form.TEXT])
    if kind in ("time", "duration"):
        return InferredType(kind, clock_spelling(kind, votes), values, text, tokens)

    def unreadable(why: LeftOut) -> InferredType | LeftOut:
        # A false alarm in the vote, or a little junk, must not cost a column of labels.
        return InferredType("category") if values < text / 2 else why

    if kind in ("date", "datetime"):
        found = _date_spelling(kind, votes)
        return unreadable(found) if isinstance(found, LeftOut) else InferredType(kind, found, values, text, tokens)
    marks = spec.decimal_mark or infer_decimal_mark(votes, separator, mark)
    if marks is None and kind == "integer":
        marks = "," if votes[Form.UNSURE_POINT] >= votes[Form.UNSURE_COMMA] else "."
    if marks is None:
        return unreadable(_UNSURE_MARK)
    fractions = [Form.POINT, Form.COMMA, Form.UNSURE_POINT if marks == "." else Form.UNSURE_COMMA]
    whole = spec.kind is None and not forms[fractions].any() and not votes[Detail.HUGE]
    may_be_codes = spec.kind is None and bool(votes[Detail.ONE_PLACE] and votes[_PADDED].any())
    return InferredType("integer" if whole else kind, {"decimal_marks": marks}, values, text, tokens, may_be_codes)


def _count_text(kind: str, votes: Floats) -> float:
    return float(votes[Form.TEXT :].sum()) - count_values(kind, votes)


def count_values(kind: str, votes: Floats) -> float:
    """How many cells have a form that suits this ordered kind."""
    if kind in ("time", "duration"):
        return float(votes[OF_CLOCKS].sum())
    if kind in ("date", "datetime"):
        others = votes[OF_PERIODS].sum() + votes[[Detail.SEASON, Detail.EITHER_ORDER]].sum()
        return float(_date_votes(votes).sum() + votes[OF_DIGIT_DATES].sum() + others)
    return float(coarse(votes)[_NUMBERS].sum() + (votes[[Detail.LONG, Detail.HUGE]].sum() if votes[Detail.HUGE] else 0))


def _date_votes(votes: Floats) -> Floats:
    """The counts of dates, by date shape and time shape."""
    return votes[len(Form) : FORMS].reshape(len(DATE_SHAPES), len(TIME_SHAPES))


def infer_kind(votes: Floats, name: str = "") -> str:
    """The kind that the forms suggest, however much text lies among them. Numbers named as codes are labels."""
    forms, numbers, dates = coarse(votes), count_values("number", votes), _date_votes(votes)
    codes = votes[Form.CODE] if votes[Detail.HUGE] else forms[Form.CODE]
    if votes[Form.TRUTH] and votes[Form.TRUTH] == votes[Form.TEXT :].sum():
        return "boolean"
    if dates.sum() > max(numbers + codes, votes[OF_CLOCKS].sum()):
        return "datetime" if dates[:, 1:].any() else "date"
    if votes[OF_CLOCKS].sum() > numbers + codes:
        return "duration" if _are_durations(votes, name) else "time"
    named_as_id = names_a_code(name) and forms[Form.WHOLE] > thresholds.NAMED_CODE_WHOLE_SHARE * numbers
    if named_as_id or names_a_code_list(name):
        return "category"
    if _are_short_dates(votes):
        return "datetime" if any(map(has_time, short_date_formats(votes))) else "date"
    has_codes = codes + votes[[Detail.LETTERED, Detail.LIST]].sum() > thresholds.MAX_CODES_PER_NUMBER * numbers
    return "category" if not numbers or has_codes else "number"


def _holds_pairs(votes: Floats, separator: str | None, mark: str | None) -> bool:
    """Whether 1,3 is a list of choices: single ones occur too, and nothing in the table shows a decimal comma."""
    return bool(votes[Detail.PAIR] and votes[Form.WHOLE]) and not (votes[Form.COMMA] or mark == "," or separator == ";")


def _are_short_dates(votes: Floats) -> bool:
    """Whether the cells are dates written as digits, or months or quarters.

    Of amounts, or of years with a week or a term, at most one in four reads as a month. So hardly any cell may be
    a near miss. Other cells, such as 0 for "never", may be a minority.
    """
    digits, periods = votes[OF_DIGIT_DATES].sum() + votes[Detail.EITHER_ORDER], votes[OF_PERIODS].sum()
    misses = votes[Detail.NEAR_DATE] if digits > periods else votes[Form.TEXT]
    is_valid = max(digits, periods) > _MIN_DATES_PER_MISS * misses
    return bool(is_valid and count_values("date", votes) > votes[Form.TEXT :].sum() / 2)


def short_date_formats(votes: Floats) -> list[str]:
    """The formats in use among dates as digits, months and quarters, the commonest first."""
    counts = Counter(dict(zip(DIGIT_DATES + PERIODS, np.append(votes[OF_DIGIT_DATES], votes[OF_PERIODS]), strict=True)))
    return [form for form, count in counts.most_common() if count]


def _date_spelling(kind: str, votes: Floats) -> dict[str, Any] | LeftOut:
    dates, short = _date_votes(votes), short_date_formats(votes)
    orders = [form for form in short if form in YEAR_LAST]
    if len(orders) > 1 or (votes[Detail.EITHER_ORDER] and not orders):
        return _unsure_order(YEAR_LAST)
    if count_values(kind, votes) > 2 * dates.sum() and short:
        first = next((form for form in short if has_time(form) == (kind == "datetime")), short[0])
        return {"format": first, "other_formats": tuple(form for form in short if form != first)}
    forms = _date_formats(dates) if dates.any() or not coarse(votes)[Form.WHOLE] else ["%Y%m%d"]
    if isinstance(forms, LeftOut):
        return forms
    form, *others = forms
    if kind == "datetime":
        form += TIME_SHAPES[1 + int(dates[:, 1:].sum(axis=0).argmax())] if dates[:, 1:].any() else " %H:%M:%S"
    return {"format": form, "other_formats": (*others, *short)}


def _clock_votes(votes: Floats) -> dict[Clock, float]:
    return {clock: float(count) for clock, count in zip(CLOCKS, votes[OF_CLOCKS], strict=True) if count}


def _are_durations(votes: Floats, name: str) -> bool:
    """Times of day are seldom all before ten in the morning, least of all from midnight on or to the second."""
    seen = _clock_votes(votes)
    if any("%I" in clock.format for clock in seen):
        return False
    if names_a_duration(name) or any(clock.start == "long" for clock in seen):
        return True
    if any(clock.start == "10-23" and count > sum(seen.values()) / 4 for clock, count in seen.items()):
        return False
    return any(clock.start in ("0", "00") or (clock.start == "1-9" and "%S" in clock.format) for clock in seen)


def clock_spelling(kind: str, votes: Floats) -> dict[str, Any]:
    """The commonest format of a time or a duration, with the seconds and decimals that any of its cells have."""
    seen = {clock: count for clock, count in _clock_votes(votes).items() if clock.start != "24:00"}
    formats: Counter[str] = Counter()
    for clock, count in seen.items():
        if not (clocks.is_duration(clock.format) if kind == "time" else "%I" in clock.format):
            formats[clock.format] += round(count)
    form = formats.most_common(1)[0][0] if formats else clocks.ISO_TIME if kind == "time" else clocks.USUAL_DURATION
    if "%S" not in form and any("%S" in each for each in formats):
        form = form.replace("%M", "%M:%S")
    bare, padded = (sum(seen[clock] for clock in seen if clock.start in each) for each in _BARE_AND_PADDED)
    if form[:2] in ("%H", "%I", "%M") and (bare > padded or (not padded and kind == "duration")):
        form = "%-" + form[1:]
    # A frame's durations arrive as seconds.
    places = [clock.decimals for clock in seen] + [clocks.MAX_DURATION_DECIMALS] * bool(coarse(votes)[_FRACTIONS].any())
    return {"format": form, "decimals": max(places, default=0) if kind == "duration" else 0}


def infer_decimal_mark(votes: Floats, separator: str | None, mark: str | None) -> str | None:
    """None if it is ambiguous. Where the cells leave it open, `mark` decides, and then the file's separator."""
    votes = coarse(votes)
    point, comma = votes[Form.POINT], votes[Form.COMMA]
    unsure_point, unsure_comma = votes[Form.UNSURE_POINT], votes[Form.UNSURE_COMMA]
    if point or comma:
        return "." if point >= comma else ","
    if not unsure_point and not unsure_comma:
        return mark or ("," if separator == ";" else ".")
    many_whole = votes[Form.WHOLE] > thresholds.MAX_WHOLE_PER_FRACTION * (unsure_point + unsure_comma)
    if unsure_point >= unsure_comma:
        if mark == "," and separator is None:
            return None  # In a frame or a workbook, these may be stored numbers beside text with decimal commas.
        return mark or ("." if separator != ";" else "," if many_whole else None)
    if mark is None and separator != ",":
        return "," if separator == ";" else "." if many_whole else None
    return mark or "."


def _unsure_order(pair: tuple[str, ...]) -> LeftOut:
    return LeftOut(f'its dates could be day first or month first; declare format = "{pair[0]}" or "{pair[1]}"')


def _date_formats(dates: Floats) -> list[str] | LeftOut:
    """The formats in use, the commonest first. A column has one order of day and month."""
    by_shape = dict(zip(DATE_SHAPES, dates.sum(axis=1), strict=True))
    pairs = [shape for shape in DATE_SHAPES if len(shape) == 2]
    day_first, month_first = (sum(by_shape[(pair[side],)] for pair in pairs) for side in (0, 1))
    counts = {shape[0]: count for shape, count in by_shape.items() if len(shape) == 1}
    for pair in pairs:
        total = by_shape[pair] + counts.pop(pair[0]) + counts.pop(pair[1])
        if total and max(day_first, month_first) <= thresholds.DATE_ORDER_MAJORITY * min(day_first, month_first):
            return _unsure_order(pair)
        counts[pair[int(month_first > day_first)]] = total
    return sorted((form for form in counts if counts[form]), key=lambda form: -counts[form]) or [ISO_DATE]
