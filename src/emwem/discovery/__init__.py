"""Private discovery of whatever a schema leaves out.

Every decision here is a function of the schema, the public header and the curator's noisy answers, so it is
post-processing.
"""

from emwem.discovery.binning import bin_count
from emwem.discovery.budget import discovery_share, label_thresholds
from emwem.discovery.run import Discovery, discover, discover_all

__all__ = ["Discovery", "bin_count", "discover", "discover_all", "discovery_share", "label_thresholds"]
