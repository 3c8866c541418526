"""The queries and formulas that a steward names. They are measured directly, and the rows are made to agree."""
