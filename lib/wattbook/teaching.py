"""What a lab imports to check a student's answers."""

from wattbook.reporting.teaching import check

__all__ = ["check"]
