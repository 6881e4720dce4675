"""What a notebook reports: its figures, tables and data, and a verdict on each of a paper's claims."""

import hashlib
import html
import io
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from IPython.display import Image, display
from matplotlib.figure import Figure

from wattbook.core import storing
from wattbook.errors import InputError, unknown
from wattbook.policies import showing
from wattbook.reporting import cards, diagrams, tables, verdicts

MODEL = "model"  # the kind of data of closed forms, and of a paper's own arithmetic


@dataclass
class Report:
    """Shows a notebook's results where they are computed, and saves them.

    Parameters
    ----------
    paper
        The name by which the scorecard knows the notebook.
    folder
        Where to save figures, tables and verdicts. Without it they are only shown.
    data
        What the results rest on, ``"real"`` or ``"synthetic"``, unless a figure or a claim says otherwise.
    quick
        Whether the run is too small to judge by. Then no claim gets a firm verdict, except on ``"model"`` data.
    """

    paper: str
    folder: str = ""
    data: str = "synthetic"
    quick: bool = False
    claims: dict[str, dict[str, str]] = field(default_factory=dict, init=False, repr=False)
    findings: dict[str, dict[str, str]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.data not in ("real", "synthetic"):
            raise unknown("kind of data", self.data, ["synthetic", "real"])
        self._doubt = "the run was quick" if self.quick else ""
        self._contents: dict[str, dict[str, object]] = {"figures": {}, "inputs": {}}
        self._outcomes: dict[str, pd.Series] = {}
        self._files: dict[str, str] = {}  # by name, the latest last

    def doubt(self, reason: str) -> None:
        """Say why the run is too small to judge by. Later firm verdicts on simulations become `inconclusive`.

        Parameters
        ----------
        reason
            A clause that can follow "because", such as ``"there is only one seed"``. The first one given is kept.
        """
        self._doubt = self._doubt or reason

    def input(self, name: str, table: pd.DataFrame | pd.Series, files: Iterable[Path] = ()) -> None:
        """Record checksums of an input's files, and of its numbers, which do not depend on the packing.

        Parameters
        ----------
        name
            What the record calls the input.
        table
            The input as it was read.
        files
            The files that it was read from. Generated data has none.
        """
        # Adding zero turns -0 into 0, whose bytes differ.
        numbers = pd.DataFrame(table).select_dtypes("number").to_numpy(float).round(6) + 0.0
        digest = hashlib.sha256(np.ascontiguousarray(numbers).tobytes()).hexdigest()
        checksums = {Path(file).name: storing.sha256(Path(file)) for file in files}
        self._record("inputs", name, {"rows": len(table), "numbers_sha256": digest, "files": checksums})

    def say(self, text: str) -> None:
        """Show a paragraph of Markdown, such as a sentence that holds a computed result.

        Parameters
        ----------
        text
            Markdown. Pass a user's own words through `claims.plain` first.
        """
        _display(text)

    def key(self) -> None:
        """Show what the verdicts mean, and what this run rests on."""
        rows = verdicts.MEANINGS.items()
        _display(
            "\n".join(f"- **{word}**: {meaning}" for word, meaning in rows),
            "<br>".join(f"{cards.badge(word)} {meaning}" for word, meaning in rows),
        )
        if self._doubt:
            self.say(f"**No simulated claim gets a firm verdict here, because {self._doubt}.**")
        self.say(f"This run uses {self.data} data, unless a figure or a verdict says otherwise.")

    def source(self, *things: str | Callable) -> None:
        """Show the library's own code.

        Parameters
        ----------
        things
            The names of built-in policies, or functions.
        """
        functions: list[Callable] = []
        for thing in things:
            functions += showing.functions_of(thing) if isinstance(thing, str) else [thing]
        code = "\n\n".join(dict.fromkeys(map(showing.definition, functions)))
        _display(f"```python\n{code}```")

    def figure(self, figure: Figure, name: str, title: str, data: str = "") -> None:
        """Show a finished figure. Save it as figures/NAME.png, and without its title as figures/NAME.pdf.

        Parameters
        ----------
        figure
            The figure, which is then closed.
        name
            The name of its files, by which a claim can link to it.
        title
            Its title, to which the kind of data is added.
        data
            What it rests on, if not the report's kind of data.
        """
        data = data or self.data
        title = f"{title} ({data} data)" if data in ("real", "synthetic") else f"{title} ({data})"
        if self.folder:
            with storing.replacing(Path(self.folder, "figures", f"{name}.pdf")) as partial:
                figure.savefig(partial, metadata={"Creator": None, "Producer": None, "CreationDate": None})
        figure.suptitle(title, wrap=True)
        png = io.BytesIO()
        figure.savefig(png, metadata={"Software": None})
        plt.close(figure)
        file = f"figures/{name}.png"
        self._save(file, png.getvalue())
        self._record("figures", name, title)
        self._mark(name, file)
        width = round(96 * figure.get_figwidth())
        display(Image(png.getvalue(), alt=title, width=width), metadata={"wattbook": {"file": file}})

    def table(self, table: pd.DataFrame, name: str) -> pd.DataFrame:
        """Save a table as tables/NAME.csv, without showing it.

        Parameters
        ----------
        table
            The table.
        name
            The name of its file.

        Returns
        -------
        DataFrame
            The same table.
        """
        if self.folder:
            storing.save_table(table, Path(self.folder, "tables", f"{name}.csv"))
        return table

    def show(
        self, table: pd.DataFrame, name: str, caption: str, across: str | None = None, digits: int = 3
    ) -> None:
        """Show a table for reading. Save it as tables/NAME.csv in full, and as tables/NAME.tex as it is shown.

        Parameters
        ----------
        table
            The table. Its columns `mean`, `low` and `high` are shown as one.
        name
            The name of its files, by which a claim can link to it.
        caption
            The line above it.
        across
            A level of the index to spread over the columns.
        digits
            The significant digits that are shown.
        """
        table = pd.DataFrame(table)
        if table.columns.nlevels > 1:
            table = table.set_axis([": ".join(map(str, column)) for column in table.columns], axis=1)
        has_labels = any(table.index.names) or isinstance(table.index, pd.RangeIndex)
        self.table(table if has_labels else table.reset_index(), name)
        texts = tables.readable(table, across, digits)
        self._save(f"tables/{name}.tex", tables.as_latex(texts, caption, f"{self.paper}-{name}").encode())
        self._mark(name, f"tables/{name}.csv")
        _display(
            f"**{tables.plain(caption)}**\n\n{tables.as_markdown(texts)}", tables.as_html(texts, caption)
        )

    def claim(
        self,
        claim: str,
        statement: str,
        published: str,
        ours: str,
        verdict: str | pd.Series,
        *,
        rule: str = "",
        interval: str = "",
        data: str = "",
        note: str = "",
        doubt: str = "",
        link: str = "",
    ) -> None:
        """Show and record the verdict on something that the paper claims. Running the cell again replaces it.

        Parameters
        ----------
        claim, statement
            Where the paper says it, such as ``"Figure 6"``, and what it says.
        published, ours, interval
            The paper's result, ours and its 95 % interval, as text with units.
        verdict
            One of `claims.VERDICTS`, or the outcomes under each reading from `claims.judge`.
        rule
            What had to be true for the claim to hold, in words.
        data
            What it rests on, if not the report's kind of data. ``"model"`` is for closed forms.
        note
            What else a reader needs. With outcomes, it follows a sentence on the readings.
        doubt
            Why the evidence is too thin, if it is. A firm verdict then becomes `inconclusive`.
        link
            The name of the figure or shown table that backs it; by default, the latest.
        """
        data = data or self.data
        self._outcomes.pop(claim, None)
        if isinstance(verdict, pd.Series):
            self._outcomes[claim] = verdict
            note = f"{verdicts.describe(verdict)} {note}".strip()
        verdict, note = self._weighed(verdict, note, data, doubt)
        values = [self.paper, claim, statement, published, ours, interval, data, rule, verdict, note]
        self.claims[claim] = self._row(values, link)
        _display_card(self.claims[claim])

    def finding(
        self,
        kind: str,
        name: str,
        statement: str,
        ours: str,
        *,
        published: str = "",
        verdict: str | pd.Series = "",
        rule: str = "",
        interval: str = "",
        data: str = "",
        note: str = "",
        link: str = "",
    ) -> None:
        """Show and record a result that is not one of the paper's claims.

        Parameters
        ----------
        kind
            ``"erratum"``, ``"example"``, ``"question"`` or ``"measurement"``. The last two need no verdict.
        name, statement
            What the scorecard calls the finding, and what it says.
        ours, published, verdict, rule, interval, data, note, link
            As for `claim`.
        """
        if kind not in cards.KINDS:
            raise unknown("kind of finding", kind, cards.KINDS)
        data = data or self.data
        if isinstance(verdict, pd.Series) or verdict:
            verdict, note = self._weighed(verdict, note, data, "")
        elif self._doubt and data != MODEL:
            note = f"This is only a sketch, because {self._doubt}. {note}".strip()
        values = [self.paper, name, statement, published, ours, interval, data, rule, verdict, note]
        self.findings[name] = self._row(values, link) | {"kind": kind}
        _display_card(self.findings[name])

    def verdict(self, claim: str) -> str:
        """The verdict that was recorded for a claim or a finding.

        Parameters
        ----------
        claim
            Its name, as given to `claim` or `finding`.

        Returns
        -------
        str
            One of `claims.VERDICTS`, or empty for a finding that has none.
        """
        rows = self.findings | self.claims
        if claim not in rows:
            raise unknown("claim", claim, rows)
        return rows[claim]["verdict"]

    def map(self, name: str, title: str, claims: Iterable[str] | None = None) -> None:
        """Show under which readings each claim holds.

        Parameters
        ----------
        name, title
            As for `figure`.
        claims
            The claims to show. By default, all with the same assumptions as the first that has any.
        """
        judged = {claim: own for claim, own in self._outcomes.items() if any(own.index.names)}
        if not judged:
            raise InputError("a map needs a claim that was judged under several readings")
        if claims is None:
            assumptions = next(iter(judged.values())).index.names
            claims = [claim for claim, own in judged.items() if own.index.names == assumptions]
        rows = {}
        for claim in claims:
            if claim not in judged:
                raise unknown("claim with readings", claim, judged)
            rows[f"{claim}: {self.claims[claim]['statement']}"] = judged[claim]
        self.figure(diagrams.verdict_map(rows), name, title)

    def scorecard(self) -> None:
        """Show the claims and then the other findings, and save them as claims.csv and findings.csv."""
        claims = pd.DataFrame(list(self.claims.values()), columns=cards.COLUMNS)
        findings = pd.DataFrame(list(self.findings.values()), columns=[*cards.COLUMNS, "kind"])
        for name, table in {"claims": claims, "findings": findings}.items():
            if self.folder and len(table):
                storing.save_table(table, Path(self.folder, f"{name}.csv"))
        groups = {"The paper's claims": claims}
        groups |= {heading: findings[findings.kind == kind] for kind, heading in cards.KINDS.items()}
        for heading, rows in groups.items():
            if len(rows):
                _display(
                    f"**{heading}**\n\n{cards.scorecard_markdown(rows)}",
                    f"<p><b>{heading}</b></p>{cards.scorecard_html(rows)}",
                )

    def _weighed(self, verdict: str | pd.Series, note: str, data: str, doubt: str) -> tuple[str, str]:
        """The verdict and its note, once the size of the run is taken into account."""
        word = verdicts.overall(verdict) if isinstance(verdict, pd.Series) else verdict
        if word not in verdicts.VERDICTS:
            raise unknown("verdict", word, verdicts.VERDICTS)
        if data != MODEL:
            doubt = self._doubt or doubt
        if doubt and word in (*verdicts.FIRM, verdicts.INCONCLUSIVE):
            return (
                verdicts.INCONCLUSIVE,
                f"There is no firm verdict, because {doubt.rstrip('.')}. {note}".strip(),
            )
        return word, note

    def _row(self, values: list[str], link: str) -> dict[str, str]:
        """A row of the scorecard, from the values of all its columns but the link."""
        if link and link not in self._files:
            raise unknown("figure or shown table", link, self._files)
        file = self._files[link] if link else next(reversed(self._files.values()), "")
        return dict(zip(cards.COLUMNS, map(str, [*values, file]), strict=True))

    def _mark(self, name: str, file: str) -> None:
        """Put an anchor here, for verdicts to link to."""
        self._files.pop(name, None)
        self._files[name] = file
        anchor = f'<a id="{html.escape(cards.anchor(file))}"></a>'
        _display(anchor, anchor)

    def _record(self, kind: str, name: str, value: object) -> None:
        """Note a figure or an input, for the runner to put in the run's record."""
        self._contents[kind][name] = value
        self._save("contents.json", json.dumps(self._contents, indent=1).encode())

    def _save(self, file: str, content: bytes) -> None:
        if self.folder:
            with storing.replacing(Path(self.folder, file)) as partial:
                partial.write_bytes(content)


def _display_card(row: cards.Row) -> None:
    _display(cards.as_markdown(row), cards.as_html(row))


def _display(markdown: str, rich: str = "") -> None:
    """Show something in each form that a reader may need: Jupyter prefers HTML, and a repository's pages Markdown."""
    forms = {"text/markdown": markdown, "text/plain": markdown}
    display(forms | {"text/html": rich} if rich else forms, raw=True)
