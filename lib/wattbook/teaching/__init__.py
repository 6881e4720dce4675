"""The labs: checking a student's answers, grading them, and running a course. A lab imports the checks from here."""

from wattbook.teaching.checks import check, check_unseen, checking, require, unseen

__all__ = ["check", "check_unseen", "checking", "require", "unseen"]
