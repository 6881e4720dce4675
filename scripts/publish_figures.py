"""``python scripts/publish_figures.py RESULTS FIGURES``: turn a full run into pages for a repository's browser."""

import base64
import json
import posixpath
import re
import shutil
import sys
from pathlib import Path

import nbformat
import pandas as pd

from wattbook.core import storing
from wattbook.paths import BUNDLED, NOTEBOOKS
from wattbook.reporting import article, cards, notebooks, pages, runner, verdicts

PAGE = "README.md"
INTRODUCTION = """# Published results

Each page here is a notebook as it ran in full, on real data wherever we have it. `make figures` remakes this folder.
The papers' claims are also in [scorecard.csv](scorecard.csv), and all other results are in [findings.csv](findings.csv).
[versions.txt](versions.txt) has the exact versions of the packages that made them, for `pip install -r`.
"""


def publish(results: Path, figures: Path) -> None:
    runs = runner.records(results)
    rows = {name: runner.rows_of(results / name) for name in runs}
    index = [INTRODUCTION, *(f"- **{word}**: {meaning}" for word, meaning in verdicts.MEANINGS.items())]
    for name in sorted(runs, key=list(notebooks.bundled()).index):
        write_page(results / name, figures / name)
        index += [f"\n## [{runs[name]['title']}]({name}/{PAGE})\n", runs[name]["summary"]]
        claims = rows[name][rows[name].kind == ""]
        if len(claims):
            index += ["", cards.scorecard_markdown(claims, f"{name}/{PAGE}")]
    (figures / PAGE).write_text("\n".join(index) + "\n", encoding="utf-8")

    every = pd.concat(
        own.assign(link=f"{name}/{PAGE}#" + own.link.map(cards.anchor)) for name, own in rows.items()
    )
    storing.save_table(every.loc[every.kind == "", cards.COLUMNS], figures / "scorecard.csv")
    storing.save_table(every[every.kind != ""], figures / "findings.csv")
    digests = {
        name: {key: found["numbers_sha256"] for key, found in run["inputs"].items() if found["files"]}
        for name, run in runs.items()
    }
    (BUNDLED / "published.json").write_text(json.dumps(digests, indent=1) + "\n", encoding="utf-8")


def write_page(results: Path, folder: Path) -> None:
    """One notebook as Markdown, with its pictures and its record beside it."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    shutil.copy(results / runner.RECORD, folder)
    source = Path("../..", notebooks.find(results.name).relative_to(NOTEBOOKS.parent))
    parts = [
        f"[All results](../{PAGE}) · [The notebook]({source}) · [Parameters and versions]({runner.RECORD})"
    ]
    for block in article.blocks(nbformat.read(results / f"{results.name}.ipynb", 4)):
        if block.kind == "prose":
            parts.append(with_safe_math(with_links_from(source.parent, block.text)))
        elif block.kind == "result":
            parts.append(result(block.output, folder))
        elif block.kind == "open code":
            parts.append(f"```python\n{block.text}\n```")
        else:
            label = "Parameters of this run" if block.kind == "parameters" else "<sub>Code</sub>"
            parts.append(f"<details><summary>{label}</summary>\n\n```python\n{block.text}\n```\n\n</details>")
    (folder / PAGE).write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def result(output: nbformat.NotebookNode, folder: Path) -> str:
    forms = output.get("data", {})
    if "text/markdown" in forms:
        return with_safe_math(forms["text/markdown"])
    if "image/png" in forms:
        name = Path(article.saved_file(output)).name or f"figure-{len(list(folder.iterdir()))}.png"
        (folder / name).write_bytes(base64.b64decode(forms["image/png"]))
        return f"![{output.metadata.get('image/png', {}).get('alt', 'A figure')}]({name})"
    if still := re.search(r'wattbook-still.*;base64,([^"]*)', forms.get("text/html", "")):
        (folder / "explorer.png").write_bytes(base64.b64decode(still[1]))
        return f"![The explorer's figure](explorer.png)\n\n*{forms['text/plain']}*"
    if "text/html" in forms:
        return re.sub(r"<style.*?</style>|\n\s*", "", forms["text/html"], flags=re.DOTALL)
    return f"```text\n{(forms.get('text/plain') or output.get('text', '')).rstrip()}\n```"


def with_links_from(folder: Path, text: str) -> str:
    """Markdown whose relative links start from the notebook's own folder."""
    return re.sub(r"(?<=\]\()[\w./-]+\.(ipynb|md)", lambda link: posixpath.normpath(folder / link[0]), text)


def with_safe_math(text: str) -> str:
    """Equations in the forms from which GitHub's Markdown takes no backslashes or underscores."""
    if "```" in text:
        return text
    text = pages.TAG.sub(r"\\qquad \\text{(\1)}", text)  # MathML, which GitHub shows, has no tags
    text = re.sub(r"^\$\$\s*(.*?)\s*\$\$$", r"```math\n\1\n```", text, flags=re.DOTALL | re.MULTILINE)
    return re.sub(r"(?<![\\$])\$([^$\n]+)\$", r"$`\1`$", text)


if __name__ == "__main__":
    publish(*map(Path, sys.argv[1:]))
