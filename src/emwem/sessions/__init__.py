"""Live sessions: questions are measured on the private table, or checked against it, and the rows learn from them."""
