"""What a notebook imports to judge a paper's claims."""

from wattbook.reporting.report import Report
from wattbook.reporting.tables import plain
from wattbook.reporting.verdicts import (
    CALIBRATED,
    DEPENDS,
    DIFFERS,
    INCONCLUSIVE,
    NOT_CHECKABLE,
    REPRODUCED,
    VERDICTS,
    close,
    holds,
    judge,
    span,
)

__all__ = [
    "CALIBRATED",
    "DEPENDS",
    "DIFFERS",
    "INCONCLUSIVE",
    "NOT_CHECKABLE",
    "REPRODUCED",
    "VERDICTS",
    "Report",
    "close",
    "holds",
    "judge",
    "plain",
    "span",
]
