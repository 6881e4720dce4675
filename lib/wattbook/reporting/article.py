"""An executed notebook as a reader meets it: prose, folded code and results, in order."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from nbformat import NotebookNode


class Block(NamedTuple):
    """A piece of a page. Prose and code have a `text`, and a result has its Jupyter `output`."""

    kind: Literal["prose", "parameters", "folded code", "open code", "result"]
    text: str = ""
    output: NotebookNode = NotebookNode()


def heading(notebook: NotebookNode) -> dict[str, str]:
    """A notebook's title and the paragraph beneath it, in Markdown, if it opens with a title."""
    first = next((cell.source for cell in notebook.cells if cell.cell_type == "markdown"), "")
    title, summary, *_ = [*re.split(r"\n\s*\n", first.strip()), ""]
    return {"title": title.removeprefix("# "), "summary": summary} if title.startswith("# ") else {}


def blocks(notebook: NotebookNode) -> list[Block]:
    """The notebook's pieces. Code cells with nothing to read between them share one fold."""
    merged: list[Block] = []
    for block in _each(notebook):
        if merged and block.kind == merged[-1].kind and block.kind in ("parameters", "folded code"):
            merged[-1] = Block(block.kind, f"{merged[-1].text}\n\n{block.text}")
        else:
            merged.append(block)
    return merged


def _each(notebook: NotebookNode) -> Iterator[Block]:
    for cell in notebook.cells:
        tags = set(cell.metadata.get("tags", []))
        if cell.cell_type == "markdown":
            yield Block("prose", cell.source)
        if cell.cell_type != "code" or not cell.source.strip():
            continue
        if tags & {"parameters", "injected-parameters"}:
            yield Block("parameters", cell.source.strip())
        else:
            yield Block("open code" if "shown" in tags else "folded code", cell.source)
        for output in cell.outputs:
            yield Block("result", output=output)


def saved_file(output: NotebookNode) -> str:
    """The file in which a report saved this output, if any."""
    return output.get("metadata", {}).get("wattbook", {}).get("file", "")
