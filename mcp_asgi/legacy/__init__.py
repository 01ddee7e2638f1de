"""Protocol versions before 2026-07-28, as a translation of the stateless core."""
