"""A classifier of a table's rows: what `emwem.classify` returns, and its file."""

import copy
import functools
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from emwem._checks import user_path
from emwem.coding.columns import Drawn, LabelColumn, Verdict
from emwem.coding.ordered import OrderedColumn
from emwem.errors import RefusedError
from emwem.learning.boosting import Calibration, Scorecard
from emwem.learning.boosting.calibration import check_calibration, required
from emwem.learning.boosting.scorecard import Stored, parsed
from emwem.notes import log
from emwem.privacy.stumps import CodeRange
from emwem.releases.folder import write_file
from emwem.releases.writers import write_text_rows
from emwem.schema import Codebook
from emwem.unprotected import rows_to_classify

StrPath = str | os.PathLike[str]
LabelType = Literal["text", "int64", "float64"]
FrameLabelType = LabelType | Literal["bool"]
"""A frame's own type of labels is private, so it shapes predictions in memory and is never saved."""

_MAX_BYTES = 64 * 2**20
_UNFIT_SHARE = 0.05
_DIGITS = 8
"""Enough to keep the predicted class ahead of those that are level with it."""


class Saved(Stored):
    """Every part is declared, or a function of noisy outputs."""

    format: Literal["emwem-classifier"]
    version: Literal[1, 2]
    codebook: dict[str, Any]
    """Of the features, and then the target."""
    classes: tuple[int, ...]
    """Codes of the target."""
    label_type: LabelType
    encoding: str | None
    scorecard: Scorecard
    calibration: Calibration | None = None
    """Version 1 has none."""
    receipt: dict[str, Any]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_calibration(self.calibration, self.version, len(self.classes))
        return self

    @model_serializer(mode="wrap")
    def _in_its_own_version(self, fields: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in fields(self).items() if key != "calibration" or self.version > 1}


@dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """Made by `emwem.classify` or `Classifier.load`. It holds no private row, and using it costs no privacy."""

    _saved: Saved
    _codebook: Codebook
    _target: LabelColumn
    _label_type: FrameLabelType

    @classmethod
    def load(cls, path: StrPath) -> "Classifier":
        try:
            with user_path(path).open("rb") as file:
                return classifier_of(parsed(Saved, file.read(_MAX_BYTES)))
        except OSError as error:
            raise RefusedError(f"Cannot read {path}: {error.strerror}. Give the file that `classify` saved.") from None

    @property
    def classes(self) -> tuple[Any, ...]:
        return tuple(self._labels().tolist())

    @property
    def receipt(self) -> dict[str, Any]:
        """What was spent, on what, and which facts about the columns were declared or discovered."""
        return copy.deepcopy(self._saved.receipt)

    def describe(self) -> str:
        """The rules, as a scorecard that can be added up by hand."""
        return self._saved.scorecard.describe(self.classes, self._question)

    def predict(self, data: Any) -> NDArray[Any]:
        """A class for each row of a file or a data frame. It needs only the columns that the rules ask about."""
        winners = [points.argmax(axis=1) for _, points in self._points(self._opened(data))]
        return np.take(self._labels(), np.concatenate([np.zeros(0, np.int64), *winners]))

    def predict_proba(self, data: Any) -> NDArray[np.float64]:
        """For each row, the chance of each of `classes`. The likeliest is the one that `predict` gives."""
        calibration = required(self._saved.calibration)
        chances = [calibration.probabilities(points) for _, points in self._points(self._opened(data))]
        return np.concatenate([np.zeros((0, len(self._saved.classes))), *chances])

    def accuracy(self, data: Any) -> float:
        """The share of labelled rows that it gets right. This is exact, so it is as confidential as `data`."""
        right = labelled = 0
        for batch, points in self._points(self._opened(data, self._target.name)):
            codes, verdicts = self._codebook.modelled[self._target.name].read_batch(batch)
            right += int((np.array(self._saved.classes)[points.argmax(axis=1)] == codes).sum())
            labelled += int((verdicts != Verdict.BLANK).sum())
        if not labelled:
            raise RefusedError(f"No row has a value for {self._target.name!r}, so there is nothing to score.")
        return right / labelled

    def write_predictions(self, data: Any, to: StrPath | BinaryIO, *, probabilities: bool = False) -> None:
        """Stream a CSV with a row for each of `data`: its class and, if asked, the chance of each class."""
        classes, name = np.array(self._saved.classes), self._target.name
        calibration = required(self._saved.calibration) if probabilities else None
        names = [name]
        if probabilities:
            names += [f"P({name}={label})" for label in self._target.format(self._typed(classes)).to_pylist()]

        def columns(points: NDArray[np.int64]) -> list[pa.Array]:
            predicted = self._target.format(self._typed(classes[points.argmax(axis=1)]))
            if calibration is None:
                return [predicted]
            chances = calibration.probabilities(points).round(_DIGITS).T
            return [predicted, *(pa.array(each).cast(pa.string()) for each in chances)]

        chunks = (columns(points) for _, points in self._points(self._opened(data)))
        if not isinstance(to, str | os.PathLike):
            write_text_rows(to, names, chunks)
            return
        if (path := user_path(to)).is_file():
            raise RefusedError(f"{to} exists already, and may hold data or a classifier. Choose another name.")
        write_file(path, lambda file: write_text_rows(file, names, chunks))

    def save(self, path: StrPath) -> None:
        """As JSON, which may be published. An existing file is refused."""
        if os.path.lexists(target := user_path(path)):
            raise RefusedError(f"{path} exists already. A classifier costs budget, so choose another name.")
        write_file(target, functools.partial(write_classifier, self))

    def __repr__(self) -> str:
        shape = f"{len(self.classes)} classes of {self._target.name!r}, {len(self._saved.scorecard.lines)} rules"
        return f"<emwem.Classifier: {shape}, epsilon {self._saved.receipt.get('epsilon')}>"

    def _typed(self, codes: NDArray[np.int64]) -> pa.Array:
        return self._target.typed(Drawn(codes, np.zeros(len(codes), np.bool_)))

    def _labels(self) -> NDArray[Any]:
        labels = self._typed(np.array(self._saved.classes))
        if self._label_type != "text":
            try:
                labels = labels.cast(self._label_type)
            except pa.ArrowInvalid:  # The pooled label is one of them.
                return np.array(labels.to_pylist(), object)
        return np.asarray(labels.to_numpy(zero_copy_only=False))

    def _asked(self) -> dict[int, str]:
        return {split.feature: self._codebook.names[split.feature] for split, _ in self._saved.scorecard.lines}

    def _opened(self, data: Any, *also: str) -> Iterator[pa.RecordBatch]:
        return rows_to_classify(data, [*self._asked().values(), *also], self._saved.encoding)

    def _points(self, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]]:
        asked, rows = self._asked(), 0
        unfit = dict.fromkeys(asked.values(), 0)
        for batch in batches:
            codes = np.zeros((len(self._codebook.names), batch.num_rows), np.uint16)
            for feature, name in asked.items():
                codes[feature], verdicts = self._codebook.modelled[name].read_batch(batch)
                unfit[name] += int((verdicts == Verdict.UNFIT).sum())
            rows += batch.num_rows
            yield batch, self._saved.scorecard.points(codes)
        for name, count in unfit.items():
            # Where rare labels were pooled, unknown ones are to be expected.
            if count > (0.9 if getattr(self._codebook[name], "pooled", None) else _UNFIT_SHARE) * rows:
                log.warning("Confidential: %d of %d cells in %r are unlike those in training.", count, rows, name)

    def _question(self, split: CodeRange) -> str:
        name = self._codebook.names[split.feature]
        column = self._codebook.modelled[name]
        if split.low == column.blank_code:
            return f"{name} is blank"
        if not isinstance(column, OrderedColumn) or split.low > column.value_codes:
            return f"{name} is {column.code_labels[split.low]!r}"
        highs = column.scale.format_units(column.bins.ranges()[1]).to_pylist()
        return f"{name} > {highs[split.low - 1]}" if split.low else f"{name} <= {highs[split.high]}"


def classifier_of(saved: Saved, label_type: FrameLabelType | None = None) -> Classifier:
    codebook = Codebook.from_json(json.dumps(saved.codebook))
    target = codebook.columns[-1] if codebook.columns else None
    if not (
        isinstance(target, LabelColumn)
        and all(column.sources == (name,) for name, column in codebook.modelled.items())
        and codebook.sources == codebook.names
        and all(0 <= code < target.value_codes for code in saved.classes)
        and saved.scorecard.fits(codebook.domain.sizes[:-1], len(saved.classes))
    ):
        raise RefusedError("The classifier is damaged: its rules do not match its columns. Restore it from a copy.")
    return Classifier(saved, codebook, target, label_type or saved.label_type)


def write_classifier(classifier: Classifier, file: BinaryIO) -> None:
    file.write(classifier._saved.model_dump_json(indent=1).encode() + b"\n")
