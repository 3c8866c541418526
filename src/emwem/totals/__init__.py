"""Published totals: reading them, checking that some table has them all, and making synthetic rows match them."""
