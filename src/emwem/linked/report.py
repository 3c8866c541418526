"""What `linked.jinja` shows of linked tables, worked out from published values."""

from pathlib import Path

from emwem.linked.contents import LinkedContents
from emwem.notes import NoteKind
from emwem.releases.report.page import render
from emwem.releases.report.sections import facts_row, guarantee, spending


def report_html(contents: LinkedContents) -> str:
    receipt = contents.receipt
    notes = zip(receipt.notes, receipt.note_details, strict=True)
    return render(
        Path(__file__).with_name("linked.jinja"),
        receipt=receipt,
        weight=None,
        is_flat=contents.published.is_flat,
        guarantee=guarantee(receipt, receipt.people),
        spending=spending(receipt),
        facts=[facts_row(name, facts) for name, facts in receipt.columns.items() if "left_out" not in facts],
        left_out={name: facts["left_out"] for name, facts in receipt.columns.items() if "left_out" in facts},
        notes=[text for text, detail in notes if detail.kind != NoteKind.LEFT_OUT],
        rules=[rule for table in receipt.tables.values() for rule in table.rules],
    )
