"""The limits of a schema. Each is far above real use, and is checked before anything is spent."""

MAX_SCHEMA_BYTES = 16 * 2**20
MAX_COLUMNS = 1_000
MAX_LABELS = 10_000
MAX_LABEL_LENGTH = 500
MAX_SPIKES = 100
MAX_PREFIXES = 5
MAX_RULES = 200
MAX_FORMULA_LENGTH = 10_000

MAX_DECIMALS = 15
MAX_UNITS = 10**15
"""The largest value, counted in its last decimal place. A double holds 15 digits exactly."""
MIN_FIXED = 1e-12
"""A smaller number keeps under four digits in MAX_DECIMALS places."""
