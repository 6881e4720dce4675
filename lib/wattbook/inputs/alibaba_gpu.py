"""The list of pods in Alibaba's 2023 GPU trace, `openb_pod_list_*.csv`."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from wattbook.errors import InputError
from wattbook.inputs import delimited
from wattbook.inputs.selection import Selection
from wattbook.inputs.spelling import Spelling, refuse

REQUESTS = ["cpu_milli", "memory_mib", "num_gpu", "gpu_milli"]
TIMES = ["creation_time", "scheduled_time", "deletion_time"]
LABELS = ["name", "gpu_spec", "qos"]


def layout(lines: list[str]) -> delimited.Layout | None:
    """How a list of pods is laid out, or None if these are not its first lines."""
    return delimited.find_header(lines, lambda names: {"cpu_milli", "memory_mib"} <= set(names))


def read(paths: list[Path], selection: Selection, decimal: str | None = None) -> Iterator[pd.DataFrame]:
    """Each pod that ran is a task, submitted at its creation, that lasts from its scheduling to its deletion."""
    spelling = Spelling(decimal)
    for part, path in enumerate(paths):
        form = layout(delimited.head(path))
        if form and "sn" in form.names:
            raise InputError(f"{path}: this lists nodes and not pods; `wattbook draft-cluster` reads it")
        missing = [name for name in REQUESTS + TIMES if not form or name not in form.names]
        if not form or missing:
            raise InputError(f"{path}: a list of Alibaba's pods needs the columns {', '.join(missing)}")
        labels = [name for name in LABELS if name in form.names]
        for batch in delimited.batches(path, form, REQUESTS + TIMES + labels):
            spelling.settle(batch, REQUESTS + TIMES, form.separator)
            pods = pd.DataFrame({name: spelling.numbers(batch, name) for name in REQUESTS + TIMES})
            _check_gpus(batch, pods)
            faults = {
                "never scheduled": pods.scheduled_time.isna(),
                "no deletion, or one before the start": ~(pods.deletion_time >= pods.scheduled_time),
                "no CPU request": pods.cpu_milli == 0,
            }
            tasks = _tasks(pods).assign(**_labels(batch))
            yield selection.take(tasks, batch, part, faults)
    selection.notes.append(
        "Alibaba's pods count as busy from scheduling to deletion, since the trace does not say what they used."
    )


def _check_gpus(batch: delimited.Batch, pods: pd.DataFrame) -> None:
    """A pod asks for whole GPUs, or for thousandths of one."""
    for name in ("num_gpu", "gpu_milli"):
        refuse(batch, name, pa.array(~(pods[name] >= 0)), "must be a number, zero or more")
    refuse(batch, "gpu_milli", pa.array(pods.gpu_milli > 1000), "is more than a whole GPU, 1000")
    shares_several = pa.array((pods.num_gpu > 1) & (pods.gpu_milli < 1000))
    refuse(batch, "gpu_milli", shares_several, "must be 1000 for a pod with several GPUs")


def _tasks(pods: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "submit": pods.creation_time,
            "duration": pods.deletion_time - pods.scheduled_time,
            "cores": pods.cpu_milli / 1000,
            "memory": pods.memory_mib / 1024,
            "gpus": pods.num_gpu * pods.gpu_milli / 1000,
            "logged_wait": (pods.scheduled_time - pods.creation_time).clip(lower=0),
        }
    )


def _labels(batch: delimited.Batch) -> dict[str, pd.Series | np.ndarray]:
    """The models of GPU that a pod accepts are its partitions. Only best-effort pods may be deferred."""
    texts = batch.table.to_pandas()
    columns = {}
    if "name" in texts:
        columns["job"] = texts["name"].astype("category")
    if "gpu_spec" in texts:
        accepts_any = texts.gpu_spec.str.lower().isin(["", "nan"])
        columns["partition"] = texts.gpu_spec.str.replace("|", ",").mask(accepts_any).astype("category")
    if "qos" in texts:
        columns["latency"] = np.where(texts.qos.str.upper() == "BE", 0.0, 1.0)
    return columns
