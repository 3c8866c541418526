"""What is wrong with single columns, grouped by cause with the worst first."""

from collections import defaultdict
from typing import Any

import numpy as np

from emwem.diagnostics.comparing.page import figure
from emwem.diagnostics.comparing.paired import Paired, PairedColumn

_MIN_SHARE = 0.005
_MIN_ERROR = 0.05
_MIN_SHIFT = 0.1
"""Of a mean, in real standard deviations."""


def findings(paired: Paired, columns: dict[str, Any]) -> list[dict[str, Any]]:
    """Each cause's text, and a figure for each of its columns. `columns` is that part of the summary."""
    found = [(*each, column.name) for column in paired.columns for each in _of_column(column, columns[column.name])]
    found += [(1.0, f"Not compared: {why}.", "", name) for name, why in paired.left_out.items()]
    causes: dict[str, dict[str, str]] = defaultdict(dict)
    for _, text, detail, name in sorted(found, key=lambda each: -each[0]):
        causes[text][name] = detail
    return [{"text": text, "columns": figures} for text, figures in causes.items()]


def _of_column(column: PairedColumn, summary: dict[str, Any]) -> list[tuple[float, str, str]]:
    """Each fault's size, as a share of rows that it would take to mend it, with its cause and its figure."""
    shares, whole = {}, column.unmoved()
    if column.values is None:
        real, synthetic = whole.shares()
        is_label = np.arange(len(real)) != whole.blank_code
        is_pooled = np.arange(len(real)) == column.pooled_code
        shares["Real rows whose label no synthetic row has."] = real[is_label & (synthetic == 0)].sum()
        shares["Real rows whose label is pooled."] = real[is_pooled].sum()
        shares["Synthetic rows whose label no real row has."] = synthetic[is_label & ~is_pooled & (real == 0)].sum()
    elif not any(np.isnan(side).all() for side in column.values):
        real, synthetic = column.values
        for text, values, other in (
            ("Synthetic values beyond all real ones.", synthetic, real),
            ("Real values beyond all synthetic ones.", real, synthetic),
        ):
            shares[text] = np.mean((values < np.nanmin(other)) | (values > np.nanmax(other)))
    faults = [(share, text, f"{share:.1%}") for text, share in shares.items() if share >= _MIN_SHARE]

    real_blanks, blanks = (float(np.mean(codes == whole.blank_code)) for codes in whole.codes)
    if (gap := abs(real_blanks - blanks)) > max(_MIN_SHARE, real_blanks / 4):
        faults.append((gap, "The share of blanks differs.", f"{blanks:.1%} for {real_blanks:.1%}"))
    if summary["tv"] >= _MIN_ERROR:
        faults.append((summary["tv"], "Rows misplaced in the column's own counts.", f"{summary['tv']:.1%}"))
    mean, spread = summary["mean"], summary["deviation"]["real"]
    if (
        spread
        and mean["synthetic"] is not None
        and (shift := abs(mean["synthetic"] - mean["real"]) / spread) > _MIN_SHIFT
    ):
        # A normal curve that moves by a small part of its deviation misplaces 0.4 times that share of rows.
        faults.append(
            (min(0.4 * shift, 1), "The mean is off.", f"{figure(mean['synthetic'])} for {figure(mean['real'])}")
        )
    return faults
