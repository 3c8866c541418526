"""The only way from private rows to a release. It opens the table, bounds each person, and answers with noise."""

from emwem.curator.coded import CodedCurator
from emwem.curator.curator import Curator, HistogramRequest, LabelSearch, NoisyHistogram, NoisyLabels
from emwem.curator.moments import MomentsCurator
from emwem.curator.private_table import PrivateTable
from emwem.curator.unit import PrivacyUnit

__all__ = [
    "CodedCurator",
    "Curator",
    "HistogramRequest",
    "LabelSearch",
    "MomentsCurator",
    "NoisyHistogram",
    "NoisyLabels",
    "PrivacyUnit",
    "PrivateTable",
]
