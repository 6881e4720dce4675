"""Slurm's short form for the names of many hosts, such as ``gpu[01-04,07],login1``."""

import itertools
import math
import re

from wattbook.errors import InputError

MAX_HOSTS = 1_000_000
RANGE = r"\d{1,18}(?:-\d{1,18})?"  # 07 or 01-04
ONE_PATTERN = rf"(?:[^\s,\[\]]|\[{RANGE}(?:,{RANGE})*\])+"  # text, with lists of ranges in brackets


def expand(hostlist: str) -> list[str]:
    """Every name, in order. Numbers keep their leading zeros.

    Examples
    --------
    >>> expand("r[1-2]n[08-09],login")
    ['r1n08', 'r1n09', 'r2n08', 'r2n09', 'login']
    """
    patterns = re.findall(ONE_PATTERN, hostlist)
    if not patterns or re.sub(ONE_PATTERN, "", hostlist).strip(", \n"):
        raise InputError(f"{hostlist!r:.60} is not a list of hosts such as node[01-04,07]")
    names: list[str] = []
    for pattern in patterns:
        pieces = re.split(r"\[(.*?)\]", pattern)  # text and ranges by turns
        brackets = [_ranges(text, hostlist) for text in pieces[1::2]]
        if len(names) + math.prod(map(_count, brackets)) > MAX_HOSTS:
            raise InputError(f"{hostlist!r:.60} names more hosts than the limit of {MAX_HOSTS:,}")
        choices = [[text] for text in pieces]
        choices[1::2] = map(_written_out, brackets)
        names += map("".join, itertools.product(*choices))
    return names


def _ranges(text: str, hostlist: str) -> list[tuple[range, int]]:
    """What stands between two brackets, as ranges of numbers, each with its count of digits."""
    found = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        if int(last or first) < int(first):
            raise InputError(f"{hostlist!r:.60}: the range {part} runs backwards")
        found.append((range(int(first), int(last or first) + 1), len(first)))
    return found


def _count(ranges: list[tuple[range, int]]) -> int:
    return sum(len(numbers) for numbers, _ in ranges)


def _written_out(ranges: list[tuple[range, int]]) -> list[str]:
    return [f"{number:0{digits}}" for numbers, digits in ranges for number in numbers]
