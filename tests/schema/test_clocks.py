"""The parsers of times, durations, months and floating numbers agree with the standard library."""

import datetime as dt
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from emwem.coding import floating
from emwem.coding.text import strings
from emwem.schema import ColumnSpec
from emwem.sql.names import clock_seconds

few = settings(max_examples=25)


def round_trip(scale, text):
    """The value that the text is read as, once it is seen to be typed and written back without loss."""
    values = scale.read(strings([text]))[0]
    units = scale.rounded(values).astype(np.int64)
    assert scale.untyped(scale.typed(units)).tolist() == units.tolist()
    assert scale.rounded(scale.read(scale.format_units(units))[0]).tolist() == units.tolist()
    return scale.typed(units)[0].as_py(), scale.format_units(units)[0].as_py()


@few
@given(st.times(), st.sampled_from(["%H:%M", "%H.%M.%S", "%I:%M:%S %p", "%H%M", "%Hh%M", "%I %p"]))
def test_times(time, form):
    text = time.strftime(form)
    assert round_trip(ColumnSpec(format=form).scale(), text) == (dt.datetime.strptime(text, form).time(), text)
    assert clock_seconds(f"{time:%I:%M:%S %p}") == time.hour * 3600 + time.minute * 60 + time.second


@few
@given(
    st.timedeltas(dt.timedelta(days=-9999), dt.timedelta(days=9999)),
    st.sampled_from(["%-H:%M:%S", "%M:%S", "%d days %H:%M:%S", "%Hh %Mm %Ss"]),
)
def test_durations(span, form):
    assert round_trip(ColumnSpec(type="duration", format=form, decimals=6).scale(), str(span))[0] == span


@few
@given(st.dates(dt.date(1000, 1, 1)), st.sampled_from([("%Y%m", 1), ("%B %Y", 1), ("%YQ%q", 3), ("%Y", 12)]))
def test_months(day, form):
    first = dt.date(day.year, (day.month - 1) // form[1] * form[1] + 1, 1)
    text = first.strftime(form[0].replace("%q", str(first.month // 3 + 1)))
    assert round_trip(ColumnSpec(format=form[0]).scale(), day.isoformat()) == (first, text)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        *(("time", text) for text in ("24:01", "12:60", "13:00 PM", "-1:00", "1:5", "930", "1:00:61")),
        *(("duration", text) for text in ("1:60:00", "1:00 PM", "1 day 2", "--1:00", "1:00:", "PT", "P1M")),
    ],
)
def test_what_is_no_clock(kind, text):
    assert math.isnan(ColumnSpec(type=kind).scale().read(strings([text]))[0][0])


@few
@given(st.lists(st.floats(-1e308, 1e308).filter(lambda x: x == 0 or abs(x) > 1e-307), min_size=1).map(sorted))
def test_floating_numbers_keep_their_order_and_six_digits(values):
    units = floating.ranks(values).astype(np.int64)
    assert (np.diff(units) >= 0).all()
    assert floating.ranked(units) == pytest.approx(values, rel=5.1e-6, abs=0)
    short = [float(f"{value:.5e}") for value in values]
    assert list(map(float, floating.format_ranks(floating.ranks(short).astype(np.int64)).to_pylist())) == short
