"""``python scripts/publish_figures.py RESULTS FIGURES``: copy a full run's figures and claims into the repository."""

import json
import shutil
import sys
from pathlib import Path

from wattbook.paths import BUNDLED
from wattbook.reporting import runner


def publish(results: Path, figures: Path) -> None:
    runs = runner.records(results)
    index = [
        "# Published figures\n",
        "`make figures` remakes this folder from real data. The verdicts are in [scorecard.csv](scorecard.csv).",
    ]
    for name, run in runs.items():
        shutil.rmtree(figures / name, ignore_errors=True)
        shutil.copytree(results / name / "figures", figures / name)
        shutil.copy(results / name / runner.RECORD, figures / name)
        index += [
            f"\n## {name}\n",
            f"Parameters, versions and checksums: [record.json]({name}/record.json)\n",
        ]
        index += [f"- [{title}]({name}/{file}.png)" for file, title in run["figures"].items()]
    shutil.copy(results / "scorecard.csv", figures)
    (figures / "README.md").write_text("\n".join(index) + "\n", encoding="utf-8")
    digests = {
        name: {key: found["numbers_sha256"] for key, found in run["inputs"].items() if found["files"]}
        for name, run in runs.items()
    }
    (BUNDLED / "published.json").write_text(json.dumps(digests, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    publish(*map(Path, sys.argv[1:]))
