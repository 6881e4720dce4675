"""The fields of Slurm's accounting as numbers, as the manual page of sacct defines them.

A cell that cannot be read marks its row as unreadable. It does not stop the reading.
"""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from wattbook.inputs.delimited import Batch
from wattbook.inputs.spelling import DATE, Spelling, clock_seconds, floats, is_dated, present

LENGTH = r"^(?:(?P<d>\d+)(?:-| days?,? ))?(?:(?P<h>\d+):)?(?P<m>\d+):(?P<s>[0-5]\d(?:[.,]\d+)?)$"
AMOUNT = r"(?i)^(?P<number>\d+(?:[.,]\d+)?(?:E[-+]?\d+)?)(?P<letter>[KMGTP]?)(?P<per>[NC]?)\??$"
NUMBER = r"(?i)^\d+([.,]\d+)?(E[-+]?\d+)?$"
# A spreadsheet's thousands: sacct's bare numbers are whole.
GROUPED = "^[1-9]\\d?\\d?([., \xa0\u202f]\\d{3})+$"
NO_LIMIT = pa.array(["unlimited", "partition_limit", "invalid"])
NO_HOSTS = pa.array(["", "none assigned", "none", "(null)"])
PER_CPU = 2**31 / 1024  # GiB. Some logs show Slurm's flag for "per CPU" as 2^31 MiB more
NOT_MEASURED_J = 1e18  # Slurm's marks for "no value" are close to 2^64


class Fields:
    """A batch of rows, whose methods give a field's value in each row, or NaN where it is absent or empty.

    `unreadable` marks, for each field that was asked for, the rows in which it could not be read.
    """

    def __init__(self, batch: Batch, spelling: Spelling) -> None:
        self.batch = batch
        self.spelling = spelling
        self.unreadable: dict[str, np.ndarray] = {}

    def has(self, name: str) -> bool:
        """Whether the log has this field."""
        return name in self.batch.table.column_names

    def first_of(self, *names: str) -> str:
        """The first of these fields that the log has, or an empty name."""
        return next(filter(self.has, names), "")

    def mark_unreadable(self, name: str, rows: np.ndarray) -> None:
        """Mark a field as unreadable in these rows, besides those where it already is."""
        self.unreadable[name] = self.unreadable.get(name, False) | rows

    def _all_nan(self) -> np.ndarray:
        return np.full(len(self.batch.lines), np.nan)

    def moment(self, name: str) -> np.ndarray:
        """A date, or Unix time as with SLURM_TIME_FORMAT=%s."""
        if not self.has(name):
            return self._all_nan()
        text = present(self.batch.table[name])
        readable = _only_moments(text)
        filled = readable.drop_null()
        if not len(filled):
            times = self._all_nan()
        elif is_dated(filled):
            batch = replace(self.batch, table=pa.table({name: readable}))
            times = self.spelling.unix_times(batch, name, lenient=True)
        else:
            times = floats(readable)
        self.mark_unreadable(name, np.isnan(times) & pc.is_valid(text).to_numpy())
        return times

    def length_s(self, name: str, raw_s: float = 1.0) -> np.ndarray:
        """A length of time, from [DD-[HH:]]MM:SS or else from the field's raw form, whose unit is `raw_s` seconds."""
        if self.has(f"{name}raw") and not self.has(name):
            return raw_s * self._parsed(f"{name}raw", _plain_length_s)
        return self._parsed(name, _length_s)

    def count(self, *names: str) -> np.ndarray:
        """The first of these fields that the log has. Large counts may end in K, for 1024."""
        return self._parsed(self.first_of(*names), _amount)

    def allocated(self, resource: str) -> np.ndarray:
        """A trackable resource, from AllocTRES or else ReqTRES."""
        amounts = self._all_nan()
        for name in filter(self.has, ["reqtres", "alloctres"]):
            found = _by_distinct(self.batch.table[name], lambda lists: _in_lists(lists, resource))
            amounts = first_known(found, amounts)
        return amounts

    def memory_gib(self, cores: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """For the whole job. In ReqMem a final n means for each node, and c for each core."""
        gib = self._parsed("reqmem", lambda text: _amount(text, bare="M")) / 2**30
        if self.has("reqmem"):
            last = pc.ascii_lower(pc.utf8_slice_codeunits(self.batch.table["reqmem"], -1))
            flagged = (gib >= PER_CPU) & (gib < 2 * PER_CPU)
            per_core = flagged | pc.equal(last, "c").to_numpy()
            per_node = pc.equal(last, "n").to_numpy()
            copies = np.select([per_core, per_node], [cores, np.fmax(nodes, 1)], 1)
            gib = np.where(flagged, gib - PER_CPU, gib) * copies
        allocated = self.allocated("mem") / 2**30
        return np.where(allocated < PER_CPU, allocated, gib)

    def gpus(self, nodes: np.ndarray) -> np.ndarray:
        """From the trackable resources, or else from the older AllocGRES, or ReqGRES, which is for each node."""
        found = self.allocated("gres/gpu")
        for name, copies in (("allocgres", 1), ("reqgres", np.fmax(nodes, 1))):
            if self.has(name):
                older = _by_distinct(self.batch.table[name], _gpus_in_lists)
                found = first_known(found, older * copies)
        return found

    def energy_kwh(self) -> np.ndarray:
        """ConsumedEnergy is in joules, where K stands for 1000. Zero means that nothing was measured."""
        name = self.first_of("consumedenergyraw", "consumedenergy")
        joules = self._parsed(name, lambda text: _amount(text, base=1000))
        return np.where((joules > 0) & (joules < NOT_MEASURED_J), joules / 3.6e6, np.nan)

    def hosts(self) -> pd.Series:
        """NodeList as it is written. It is empty for a job that got no nodes."""
        text = self.batch.table["nodelist"]
        return pc.if_else(pc.is_in(pc.ascii_lower(text), NO_HOSTS), None, text).to_pandas()

    def _parsed(self, name: str, parse: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
        """A field's values. Each different text is parsed once, and those that give NaN are marked as unreadable."""
        if not self.has(name):
            return self._all_nan()
        cells = pc.dictionary_encode(self.batch.table[name].combine_chunks())
        text = present(cells.dictionary)
        text = pc.if_else(pc.is_in(pc.ascii_lower(text), NO_LIMIT), None, text)
        is_grouped = pc.match_substring_regex(text, GROUPED)
        text = pc.if_else(is_grouped, pc.replace_substring_regex(text, r"\D", ""), text)
        values = parse(text)
        is_unreadable = np.isnan(values) & pc.is_valid(text).to_numpy(zero_copy_only=False)
        self.mark_unreadable(name, is_unreadable[cells.indices])
        return values[cells.indices]


def first_known(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The values, with the others wherever they are NaN."""
    return np.where(np.isnan(values), others, values)


def _by_distinct(cells: pa.ChunkedArray, parse: Callable[[pa.Array], np.ndarray]) -> np.ndarray:
    """Parse each different text once: a year's jobs ask for few different things."""
    encoded = pc.dictionary_encode(cells.combine_chunks())
    return np.asarray(parse(encoded.dictionary), float)[encoded.indices]


def _only_moments(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells, with null for those that are not written as most are: as dates, or as numbers."""
    try:
        pc.cast(text, pa.timestamp("s"))
    except pa.ArrowInvalid:
        is_number = pc.match_substring_regex(text, NUMBER)
        mostly_numbers = (pc.mean(is_number).as_py() or 0) > 0.5
        is_usual = is_number if mostly_numbers else pc.match_substring_regex(text, DATE)
        return pc.if_else(is_usual, text, None)
    return text


def _plain_length_s(text: pa.Array) -> np.ndarray:
    return floats(pc.if_else(pc.match_substring_regex(text, NUMBER), text, None))


def _length_s(text: pa.Array) -> np.ndarray:
    return first_known(clock_seconds(pc.extract_regex(text, LENGTH)), _plain_length_s(text))


def _amount(text: pa.Array, bare: str = "", base: float = 1024) -> np.ndarray:
    """A count or size such as 16, 2K or 62.50G. A number without a letter has the letter `bare`."""
    parts = pc.extract_regex(text, AMOUNT)
    letters = pc.ascii_upper(pc.struct_field(parts, "letter"))
    power = pc.index_in(pc.if_else(pc.equal(letters, ""), bare, letters), pa.array(["", *"KMGTP"]))
    return floats(pc.struct_field(parts, "number")) * float(base) ** np.asarray(power, float)


def _in_lists(lists: pa.Array, resource: str) -> np.ndarray:
    """A resource's amount in lists such as ``cpu=8,mem=16G,gres/gpu=2,gres/gpu:a100=2``.

    A resource that is listed both whole and by type counts once.
    """
    whole = pc.struct_field(pc.extract_regex(lists, rf"(?i)(?:^|,){resource}=(?P<amount>[^,]*)"), "amount")
    amounts = _amount(whole, bare="M" if resource == "mem" else "")
    typed = pc.match_substring(lists, f"{resource}:", ignore_case=True).to_numpy(zero_copy_only=False)
    for row in np.flatnonzero(typed & np.isnan(amounts)):
        amounts[row] = sum(map(int, re.findall(rf"(?i){resource}:[^=,]*=(\d+)", lists[row].as_py())))
    return amounts


def _gpus_in_lists(lists: pa.Array) -> np.ndarray:
    return np.array([_gpus_in(text) for text in lists.to_pylist()])


def _gpus_in(text: str) -> float:
    """The GPUs in a list such as ``gpu:2`` or ``gpu:v100:2,mps:50``. Without a count, an entry is one GPU."""
    entries = re.findall(r"(?i)(?:^|,)(?:gres[:/])?gpu(?::[^:,(]*[a-z][^:,(]*)?(?::(\d+))?(?=$|[,(])", text)
    return sum(int(count or 1) for count in entries) if entries else np.nan
