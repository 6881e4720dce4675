"""A table of results as a reader wants it: rounded, with each mean beside its interval, as HTML, Markdown or LaTeX."""

import html
import math
import numbers
import re

import pandas as pd

from wattbook.reporting.verdicts import rounded

LATEX_SPELLING = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "−": "$-$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "≈": r"$\approx$",
    "′": "$'$",
    "₂": "$_2$",
    "Σ": r"$\Sigma$",
    "Δ": r"$\Delta$",
    "α": r"$\alpha$",
    "λ": r"$\lambda$",
    "μ": r"$\mu$",
    "ρ": r"$\rho$",
    "σ": r"$\sigma$",
}


def readable(table: pd.DataFrame, across: str | None = None, digits: int = 3) -> pd.DataFrame:
    """A table of text, with its labels as the first columns.

    The columns `mean`, `low` and `high` become one. `across` names a level of the index to spread over the columns.
    """
    has_intervals = {"mean", "low", "high"} <= set(table.columns)
    texts = table.astype(object).map(_text, digits=digits)
    if has_intervals:
        ends = table[["mean", "low", "high"]].to_numpy(float)
        texts["mean"] = [_with_interval(*row, digits=digits) for row in ends]
        texts = texts.drop(columns=["low", "high"]).rename(columns={"mean": "mean [95 % interval]"})
    if across:
        texts = _spread(texts, across)
    texts.columns = [_label(column) for column in texts.columns]
    if not isinstance(texts.index, pd.RangeIndex) or texts.index.name:
        names = [name or "" for name in texts.index.names]
        texts = texts.reset_index(names=names, allow_duplicates=True)
    return texts.astype(object).map(_label)


def _with_interval(mean: float, low: float, high: float, *, digits: int) -> str:
    """A mean and its interval, all to the same number of decimals."""
    if math.isnan(low):
        return _text(mean, digits)
    largest = max(abs(low), abs(high))
    if 1e-3 < largest < math.inf:
        decimals = max(digits - 1 - math.floor(math.log10(largest)), 0)
        texts = [f"{value:,.{decimals}f}" for value in (mean, low, high)]
    else:
        texts = [rounded(value, digits) for value in (mean, low, high)]
    return "{} [{}, {}]".format(*texts)


def _spread(texts: pd.DataFrame, across: str) -> pd.DataFrame:
    """One level of the index as columns, with rows and columns in the order in which they first appear."""
    if texts.index.nlevels == 1:
        return texts.T
    parts = {label: texts.xs(label, level=across) for label in texts.index.unique(across)}
    wide = pd.concat(parts, axis=1).reindex(texts.index.droplevel(across).unique()).fillna("")
    return wide.droplevel(1, axis=1) if texts.shape[1] == 1 else wide


def _text(value: object, digits: int) -> str:
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if isinstance(value, numbers.Integral):
        return f"{value:,}"
    return rounded(float(value), digits) if isinstance(value, numbers.Real) else str(value)


def _label(label: object) -> str:
    if isinstance(label, tuple):
        return ": ".join(map(_label, label))
    return f"{label:.10g}" if isinstance(label, float) else str(label)


def plain(text: object) -> str:
    r"""Text, such as a user's label, spelled so that Markdown shows it as it is.

    Parameters
    ----------
    text
        The text, or a value to turn into text. It is put on one line.

    Examples
    --------
    >>> print(plain("my_policy"))
    my\_policy
    """
    on_one_line = " ".join(str(text).split())
    return re.sub(r"[\\`*_\[\]|$~@]", r"\\\g<0>", html.escape(on_one_line, quote=False))


def as_markdown(texts: pd.DataFrame, escaped: bool = False) -> str:
    """A table from `readable` in Markdown. With `escaped`, its cells are Markdown already."""
    spell = str if escaped else plain
    rows = [map(plain, texts.columns), ["---"] * texts.shape[1]]
    rows += [map(spell, row) for row in texts.to_numpy()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def as_html(texts: pd.DataFrame, caption: str) -> str:
    """A table from `readable` in HTML, which scrolls sideways on a narrow screen."""
    unbroken = texts.replace(r"(?<=\d,) (?=-?\d)", "\N{NO-BREAK SPACE}", regex=True)  # within an interval
    table = unbroken.to_html(index=False, border=0, classes="mathjax_ignore tex2jax_ignore")
    return f'<p><b>{html.escape(caption)}</b></p><div style="overflow-x: auto">{table}</div>'


def as_latex(texts: pd.DataFrame, caption: str, label: str) -> str:
    """A table from `readable` as a LaTeX float. It needs the package booktabs."""
    spelling = str.maketrans(LATEX_SPELLING)
    header, *rows = (
        " & ".join(cell.translate(spelling) for cell in row) + r" \\"
        for row in [texts.columns, *texts.to_numpy()]
    )
    # After the end of a row, a bare bracket or star would be read as its option.
    rows = ["{}" + row if row.startswith(("[", "*")) else row for row in rows]
    is_text = [texts.iloc[:, n].str.contains("[A-Za-z]{2}").any() for n in range(texts.shape[1])]
    alignment = "".join("l" if text else "r" for text in is_text)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption.translate(spelling)}}}",
        rf"\label{{tab:{label}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        header,
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
