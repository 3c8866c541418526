"""Hypothesis classes, their dimensions, and the online and private learners that those dimensions govern.

In `tests/learning`, `test_exact_privacy.py` follows every random path of each learner on small instances, and computes
the exact delta of its whole result. `test_claims.py` measures how often claimed accuracy fails. Both must also catch
planted errors.
"""

from typing import TYPE_CHECKING, Any

from emwem.learning.agnostic import AgnosticLearner
from emwem.learning.classes import (
    HypothesisClass,
    TruthTable,
    all_functions,
    conjunctions,
    intervals,
    parities,
    point_functions,
    thresholds,
)
from emwem.learning.dimensions import Dimension, littlestone_dimension, threshold_dimension, vc_dimension
from emwem.learning.exponential import ExponentialLearner
from emwem.learning.identification import audit_identification
from emwem.learning.interior import InteriorPoint
from emwem.learning.learner import Learned, ReplaceOneBudget
from emwem.learning.lower_bound import extract_thresholds, largest_homogeneous_set
from emwem.learning.mistake_bound import AgnosticOnline, Halving, StandardOptimal, count_mistakes, force_mistakes
from emwem.learning.one_way import ForwardPredictor, OneWayLearner, OneWaySequence
from emwem.learning.parity import Parity, ParityLearner
from emwem.learning.proper import PolynomialLearner
from emwem.learning.stable import StableLearner, globally_stable_hypothesis
from emwem.learning.threshold import Threshold, ThresholdLearner
from emwem.learning.witnesses import Leaf, ShatteredSet, Split, Staircase

if TYPE_CHECKING:
    from emwem.learning.boosting.estimator import PrivateBoostingClassifier as PrivateBoostingClassifier

__all__ = [
    "AgnosticLearner",
    "AgnosticOnline",
    "Dimension",
    "ExponentialLearner",
    "ForwardPredictor",
    "Halving",
    "HypothesisClass",
    "InteriorPoint",
    "Leaf",
    "Learned",
    "OneWayLearner",
    "OneWaySequence",
    "Parity",
    "ParityLearner",
    "PolynomialLearner",
    "ReplaceOneBudget",
    "ShatteredSet",
    "Split",
    "StableLearner",
    "Staircase",
    "StandardOptimal",
    "Threshold",
    "ThresholdLearner",
    "TruthTable",
    "all_functions",
    "audit_identification",
    "conjunctions",
    "count_mistakes",
    "extract_thresholds",
    "force_mistakes",
    "globally_stable_hypothesis",
    "intervals",
    "largest_homogeneous_set",
    "littlestone_dimension",
    "parities",
    "point_functions",
    "threshold_dimension",
    "thresholds",
    "vc_dimension",
]


def __getattr__(name: str) -> Any:
    """The estimator needs scikit-learn, so it is imported on first use, and `import *` leaves it out."""
    if name != "PrivateBoostingClassifier":
        raise AttributeError(f"module 'emwem.learning' has no attribute {name!r}")
    from emwem.learning.boosting.estimator import PrivateBoostingClassifier

    return PrivateBoostingClassifier
