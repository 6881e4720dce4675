"""``python scripts/refit_generators.py``: refit the generators' bundled statistics to the real data."""

import json

from wattbook.inputs import datasets, generating, month_fitting, weather
from wattbook.paths import BUNDLED, data_folder

GOOGLE = "Google cluster trace 2011, CC BY 4.0"

if __name__ == "__main__":
    (job_series,) = datasets.find("google-2011-usage-series", "*.tar.gz")
    (cell_series,) = datasets.find("google-2011-usage-series", "gc11.csv*")
    for name, credit, fitted in (
        ("google", GOOGLE, generating.calibrate(datasets.google_tasks())),
        ("alibaba", "Alibaba cluster trace 2018", generating.calibrate(datasets.alibaba_day())),
        ("month", GOOGLE, month_fitting.calibrate(data_folder() / "google-2011", job_series, cell_series)),
        ("wind", "ENGIE, La Haute Borne, turbine R80711, Etalab 2.0", weather.calibrate(datasets.turbine())),
    ):
        text = json.dumps({"source": credit} | fitted)
        (BUNDLED / "calibration" / f"{name}.json").write_text(text + "\n", encoding="utf-8")
