"""Judging a schedule: the meter, the audit, bounds and accounts. Nothing here shares books with an engine."""
