"""One-way sequences: easy to learn privately, and hard to learn online in polynomial time (Bun 2020; Blum 1994).

A secret key grows a binary tree of keys by hashing. Leaf i gives index i a bit, and its token holds the keys of the
right siblings along its path. A token therefore yields every later token and bit, and neither its own nor earlier bits.

Descending indices defeat an online learner, while a private one needs only one early token.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from emwem._checks import whole_number
from emwem.errors import RefusedError
from emwem.learning.checks import read_labels, read_points
from emwem.learning.classes import HypothesisClass, Labels
from emwem.learning.learner import Fit, PrivateLearner
from emwem.learning.mechanisms import abstaining_weight, choose_by_rank, sparse_select

_KEY_BYTES = 32
_MAX_INDEX_BITS = 256

Point = tuple[int, bytes]
"""An index and a token."""

Link = tuple[bytes, int]
"""The right token and the bit of some index."""


def _descend(key: bytes, index: int, height: int) -> Link:
    """The right siblings and the leaf's bit on the way from a node of this height down to `index`."""
    siblings = []
    for level in reversed(range(height)):
        right = hashlib.sha256(key + b"\1").digest()
        if index >> level & 1:
            key = right
        else:
            siblings.append(right)
            key = hashlib.sha256(key + b"\0").digest()
    return b"".join(siblings), key[0] & 1


def compute_forward(index: int, token: bytes, later: int, bits: int) -> Link:
    """The token and bit that `token` implies at a later index. A malformed token gives nonsense, never an error."""
    height = (index ^ later).bit_length() - 1
    # Above the fork both paths turn left at the same nodes. At the fork, the later one enters the next sibling.
    shared = _KEY_BYTES * (bits - height - 1 - (index >> height).bit_count())
    siblings, bit = _descend(token[shared : shared + _KEY_BYTES].ljust(_KEY_BYTES, b"\0"), later, height)
    return token[:shared] + siblings, bit


def _read_pairs(points: Iterable[Any], bits: int) -> list[Point]:
    pairs = list(points)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], bytes) for pair in pairs):
        raise RefusedError("Each point must be a pair of an index and a token of bytes, as OneWaySequence.point gives.")
    return list(zip(read_points((index for index, _ in pairs), 1 << bits), (token for _, token in pairs), strict=True))


@dataclass(frozen=True)
class OneWaySequence:
    """The concept that is 1 on (index, token) exactly when the token is right and the index's bit is 1."""

    secret: bytes = field(repr=False)
    bits: int

    def __post_init__(self) -> None:
        if not isinstance(self.secret, bytes):
            raise RefusedError("The secret must be bytes, such as os.urandom(32).")
        object.__setattr__(self, "bits", whole_number("bits", self.bits, most=_MAX_INDEX_BITS))

    def point(self, index: int) -> Point:
        """The index with its right token."""
        (index,) = read_points([index], 1 << self.bits)
        return index, _descend(self.secret, index, self.bits)[0]

    def __call__(self, points: Iterable[Any]) -> Labels:
        pairs = _read_pairs(points, self.bits)
        return np.array([_descend(self.secret, i, self.bits) == (token, 1) for i, token in pairs], dtype=np.bool_)


@dataclass(frozen=True)
class SequenceTail:
    """Predicts 0 below `start`, and by forward computation from there on. Without a `link` it always predicts 0."""

    start: int
    link: Link | None
    bits: int

    def link_at(self, index: int) -> Link | None:
        if self.link is None or index < self.start:
            return None
        return self.link if index == self.start else compute_forward(self.start, self.link[0], index, self.bits)

    def __call__(self, points: Iterable[Any]) -> Labels:
        pairs = _read_pairs(points, self.bits)
        return np.array([self.link_at(index) == (token, 1) for index, token in pairs], dtype=np.bool_)


class ForwardPredictor:
    """An efficient online learner: it computes forward from the earliest positive example that it has seen."""

    def __init__(self, bits: int) -> None:
        bits = whole_number("bits", bits, most=_MAX_INDEX_BITS)
        self._tail = SequenceTail(1 << bits, None, bits)

    def predict(self, point: Point) -> int:
        return int(self._tail([point])[0])

    def update(self, point: Point, label: int) -> None:
        ((index, token),) = _read_pairs([point], self._tail.bits)
        if read_labels([label], 1)[0] and index < self._tail.start:
            self._tail = SequenceTail(index, (token, 1), self._tail.bits)


@dataclass(frozen=True)
class OneWayLearner(PrivateLearner[SequenceTail]):
    """Picks an early index, and lets the positive examples before it vote on its token.

    This is a variant that spends a delta on the vote; Bun's learner needs none.
    """

    bits: int

    _needs_delta: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_whole("bits", most=_MAX_INDEX_BITS)

    @property
    def domain_size(self) -> int:
        """The number of indices."""
        return 1 << self.bits

    def rows_needed(self) -> int:
        # Three events each fail with probability beta / 3: the start's rank is within half of its goal, the positives
        # before it win the vote, and a prefix that holds 3 alpha / 4 of the rows has mass at most alpha.
        logarithm, scale = math.log(3 / self.beta), 4 / self.budget.epsilon
        missed = scale * (self.bits * math.log(2) + logarithm)
        votes = 1 + scale * (math.log(abstaining_weight(self.budget.delta, 1)) + logarithm)
        return math.ceil(max(4 * (max(missed, votes) + 1), 32 * logarithm) / self.alpha)

    def _read(self, points: Iterable[Any]) -> list[Point]:
        return _read_pairs(points, self.bits)

    def _covers(self, hypotheses: HypothesisClass) -> bool:
        # A table's points are integers, and these are pairs.
        return False

    def _fit(self, points: list[Point], labels: list[int]) -> Fit[SequenceTail]:
        epsilon, rank = self.budget.epsilon / 2, int(self.alpha * len(points) / 2)
        positives = [point for point, label in zip(points, labels, strict=True) if label]
        start = choose_by_rank(
            [index for index, _ in positives],
            self.domain_size,
            lambda below, at_most: -max(0, rank - at_most, below - rank),
            epsilon,
        )
        votes = (SequenceTail(index, (token, 1), self.bits).link_at(start) for index, token in positives)
        link = sparse_select(Counter(vote for vote in votes if vote is not None), epsilon, self.budget.delta)
        return Fit(SequenceTail(start, link, self.bits), gave_up="no token won the vote" if link is None else None)
