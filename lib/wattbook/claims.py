"""What a notebook imports to judge a paper's claims."""

from wattbook.reporting.claims import (
    CALIBRATED,
    DIFFERS,
    NOT_CHECKABLE,
    REPRODUCED,
    VERDICTS,
    Report,
    close,
    holds,
    span,
    styled,
)

__all__ = [
    "CALIBRATED",
    "DIFFERS",
    "NOT_CHECKABLE",
    "REPRODUCED",
    "VERDICTS",
    "Report",
    "close",
    "holds",
    "span",
    "styled",
]
