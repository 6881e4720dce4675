"""The pages of a results folder. They need no network: they have no scripts, and equations are MathML."""

import html
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import latex2mathml.converter
import pandas as pd
import pygments
from nbconvert.filters import strip_ansi
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from nbformat import NotebookNode
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from wattbook.reporting import article, cards, verdicts

TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")), autoescape=True, trim_blocks=True
)
TAG = re.compile(r"\\tag\*?\{((?:[^{}]|\{[^{}]*\})*)\}")


class Renderer(IPythonRenderer):
    """Jupyter's Markdown, with typeset equations."""

    def inline_math(self, body: str) -> str:
        return _mathml(body, "inline")

    def block_math(self, body: str) -> str:
        tag = TAG.search(body)
        number = re.sub(r"\\text|[{}]", "", tag[1]) if tag else ""
        label = f'<span class="number">({html.escape(number)})</span>' if number else ""
        return f'<span class="equation"><span>{_mathml(TAG.sub("", body), "block")}</span>{label}</span>'

    def latex_environment(self, name: str, body: str) -> str:
        return self.block_math(rf"\begin{{{name}}}{body}\end{{{name}}}")

    def link(self, text: str, url: str, title: str | None = None) -> str:
        """The notebooks and docs that lie beside a notebook do not lie beside its page."""
        is_neighbour = "://" not in url and url.partition("#")[0].endswith((".ipynb", ".md"))
        return text if is_neighbour else super().link(text, url, title)


def _mathml(latex: str, display: str) -> str:
    try:
        return latex2mathml.converter.convert(latex, display=display)
    except Exception:  # its errors share no base class, and a formula must not cost a user the run
        return f'<code class="latex">{html.escape(latex)}</code>'


def _markdown(text: str) -> str:
    return MarkdownWithMath(renderer=Renderer()).render(text)


def _block(block: article.Block) -> str:
    if block.kind == "prose":
        return _markdown(block.text)
    if block.kind == "result":
        return _result(block.output)
    code = pygments.highlight(block.text, PythonLexer(), HtmlFormatter())
    if block.kind == "open code":
        return code
    label = "Parameters of this run" if block.kind == "parameters" else "Code"
    return f'<details class="code"><summary>{label}</summary>{code}</details>'


def _result(output: NotebookNode) -> str:
    forms = output.get("data", {})
    if "text/html" in forms:
        return f'<div class="result">{forms["text/html"]}</div>'
    if "text/markdown" in forms:
        return _markdown(forms["text/markdown"])
    if "text/latex" in forms:
        return _markdown(forms["text/latex"])
    if "image/svg+xml" in forms:
        return f"<figure>{forms['image/svg+xml']}</figure>"
    for kind in ("image/png", "image/jpeg"):
        if kind in forms:
            return _figure(output, kind)
    return f"<pre>{html.escape(strip_ansi(forms.get('text/plain') or output.get('text', '')))}</pre>"


def _figure(output: NotebookNode, kind: str) -> str:
    about = output.metadata.get(kind, {})
    width = f' width="{int(about["width"])}"' if "width" in about else ""
    alt = html.escape(about.get("alt", "A figure"))
    image = f'<img src="data:{kind};base64,{output.data[kind].strip()}" alt="{alt}"{width}>'
    stem = quote(article.saved_file(output).removesuffix(".png"))
    links = (
        f'<figcaption><a href="{stem}.png">PNG</a> · <a href="{stem}.pdf">PDF</a></figcaption>'
        if stem
        else ""
    )
    return f"<figure>{image}{links}</figure>"


def report(notebook: NotebookNode, name: str) -> str:
    """An executed notebook as one page of HTML, with its code folded."""
    body = "\n".join(map(_block, article.blocks(notebook)))
    return TEMPLATES.get_template("report.html.j2").render(
        title=article.heading(notebook).get("title", name),
        name=name,
        body=body,
        sections=re.findall(r'<h2 id="([^"]*)">(.*?)<a class="anchor-link"', body),
        code_style=HtmlFormatter().get_style_defs(".highlight"),
    )


def index(runs: dict[str, dict[str, Any]], rows: dict[str, pd.DataFrame]) -> str:
    """The page that opens a results folder, from each notebook's record and its claims and findings."""
    notebooks = []
    for name, run in runs.items():
        page = f"{quote(name)}/{quote(name)}.html"
        groups = {}
        for kind, heading in {"": "The paper's claims", **cards.KINDS}.items():
            groups[heading] = [
                cards.as_html(row, f"{page}#{quote(cards.anchor(row['link']))}" if row["link"] else page)
                for row in rows[name][rows[name].kind == kind].to_dict("records")
            ]
        counts = rows[name].verdict[rows[name].kind == ""].value_counts()
        notebooks.append(
            {
                "name": name,
                "page": page,
                "title": run.get("title", name),
                "summary": _markdown(run.get("summary", "")),
                "parameters": run.get("parameters", {}),
                "counts": {word: counts[word] for word in verdicts.VERDICTS if word in counts},
                "groups": {heading: own for heading, own in groups.items() if own},
            }
        )
    notebooks.sort(key=lambda notebook: not notebook["counts"])  # papers first
    return TEMPLATES.get_template("index.html.j2").render(
        title="Wattbook results", notebooks=notebooks, meanings=verdicts.MEANINGS, badge=cards.badge
    )
