"""Builds the manual as a site: `make docs`.

The pages are plain Markdown, written to be read in the repository too. The site's source folder is the repository's
root, so the same relative links work in both. What only the site needs is added here, as each page is read.
"""

import inspect
import pkgutil
import re
import sys
from importlib import metadata
from pathlib import Path, PurePosixPath
from types import ModuleType

import click
import latex2mathml.converter
from docutils import nodes

from wattbook.cli import commands

# The sidebar. A page that is missing here fails the build.
NAVIGATION = {
    "Tutorial": ["tutorial"],
    "Guides": [
        "reproducing",
        "writing-policies",
        "your-cluster",
        "gpus",
        "sizing-a-site",
        "studies",
        "learning",
        "teaching",
        "adding-a-paper",
    ],
    "Explanations": [
        "models",
        "simulation",
        "sites",
        "bounds",
        "papers",
        "generated-data",
        "architecture",
        "glossary",
    ],
    "Reference": ["files", "series", "policies", "command-line", "api", "benchmarks", "../CHANGELOG"],
    "Results": ["../figures/README"],
}

project = "Wattbook"
release = metadata.version("wattbook")
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "figures/README.md", "figures/*/README.md"]
exclude_patterns = [".*", "results", "site"]  # not even searched for pages
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

default_role = "code"
highlight_language = "none"
myst_heading_anchors = 4
myst_fence_as_directive = ["math"]

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give each parameter's kind and unit
autodoc_inherit_docstrings = False
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_param = False  # or else a description that two parameters share is shown twice
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"Wattbook {release}"
html_show_copyright = False
html_copy_source = False
html_math_renderer = "mathml"  # Sphinx's default would fetch MathJax from the network


def toctree(pages: list[str], caption: str = "") -> str:
    """Hidden entries for the sidebar."""
    return "\n".join(
        ["", "```{toctree}", ":hidden:", f":caption: {caption}" if caption else "", *pages, "```", ""]
    )


def with_navigation(text: str) -> str:
    """The front page with the sidebar's entries."""
    for caption, pages in NAVIGATION.items():
        text += toctree([f"docs/{page}" for page in pages], caption)
    return text


def public_members(module: ModuleType) -> list[str]:
    """The names that a module exports, or else the public functions and classes that it defines."""
    if hasattr(module, "__all__"):
        return list(module.__all__)
    return [
        name
        for name, member in vars(module).items()
        if not name.startswith("_") and getattr(member, "__module__", None) == module.__name__
    ]


def directives(name: str, shown: list[object]) -> str:
    """What documents a name such as `wattbook.simulate`, in reStructuredText, unless it is `shown` under another."""
    found = pkgutil.resolve_name(name)
    if callable(found) and found in shown:
        return ""
    shown.append(found)
    if inspect.ismodule(found):
        # Users type `wattbook.series`, although that module is `wattbook.core.series`.
        sys.modules.setdefault(name, found)
        members = [directives(f"{name}.{member}", shown) for member in public_members(found)]
        return "\n".join([f".. automodule:: {name}\n", *members])
    if inspect.isclass(found):
        return class_directive(name, found)
    if callable(found):
        return f".. autofunction:: {name}\n"
    module, _, constant = name.rpartition(".")
    return f".. py:data:: {constant}\n   :module: {module}\n   :value: {found!r}\n"


def class_directive(name: str, documented: type) -> str:
    """A class with its methods, and with those that it inherits from other classes of Wattbook's."""
    if issubclass(documented, Exception):
        return f".. autoexception:: {name}\n"
    foreign = [base.__name__ for base in documented.__mro__ if not base.__module__.startswith("wattbook")]
    # Fields are described in the class's own docstring.
    fields = ["model_config", "model_post_init", *getattr(documented, "_fields", ())]
    return (
        f".. autoclass:: {name}\n   :members:\n"
        f"   :inherited-members: {', '.join(foreign)}\n   :exclude-members: {', '.join(fields)}\n"
    )


def with_docstrings(text: str) -> str:
    """The API page, with each paragraph that is a list of names replaced by their documentation."""
    shown: list[object] = []

    def documented(paragraph: re.Match) -> str:
        names = re.findall(r"`(.+?)`", paragraph[0])
        entries = [directives(name, shown) for name in names]
        return "\n".join(["```{eval-rst}", *entries, "```", ""])

    return re.sub(r"^(`wattbook\.[\w.]+`,\s)*`wattbook\.[\w.]+`\n", documented, text, flags=re.MULTILINE)


def help_sections(command: click.Command, parent: click.Context | None = None) -> str:
    """What `--help` prints for each command of a group, under a heading each."""
    context = click.Context(command, parent, command.name, terminal_width=88)
    if isinstance(command, click.Group):
        return "".join(help_sections(inner, context) for inner in command.commands.values())
    return f"\n### {context.command_path}\n\n```text\n{command.get_help(context)}\n```\n"


def from_github(page: PurePosixPath, text: str) -> str:
    """A page of `figures/`, with GitHub's inline mathematics and HTML anchors in the forms that MyST reads."""

    def link(found: re.Match) -> str:
        notebook = found["notebook"] or page.parent.name
        return f"](#{notebook}-{found['anchor']})"

    text = re.sub(r"\$(`.+?`)\$", r"{math}\1", text)
    # MyST's targets are shared by all pages, so each gets its notebook's name.
    text = re.sub(r'<a id="(.+?)"></a>', rf"({page.parent.name}-\1)=", text)
    return re.sub(r"\]\((?:(?P<notebook>\w+)/README\.md)?#(?P<anchor>(?:figures|tables)-[^)]+)\)", link, text)


def prepare_page(app, name: str, source: list[str]) -> None:
    """Add to a page's text what only the site shows."""
    text = source[0]
    if name == root_doc:
        text = with_navigation(text)
    elif name == "docs/api":
        text = with_docstrings(text)
    elif name == "docs/command-line":
        text += "\n## Every option\n" + help_sections(commands.wattbook)
    elif name.startswith("figures/"):
        text = from_github(PurePosixPath(name), text)
    if name == "figures/README":
        notebooks = sorted(Path(app.srcdir, "figures").glob("*/README.md"))
        text += toctree([f"{page.parent.name}/README" for page in notebooks])
    source[0] = text


def write_math(writer, node: nodes.Element) -> None:
    """Write a formula as MathML, which browsers draw by themselves."""
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    mathml = latex2mathml.converter.convert(node.astext(), display=display)
    if display == "block":
        mathml = f'<div style="padding: 0.5em 0">{mathml}</div>'
    writer.body.append(mathml)
    raise nodes.SkipNode


def write_index(app, error: Exception | None) -> None:
    """Serve the front page as index.html too, where browsers and web servers look for it."""
    front = Path(app.outdir, f"{root_doc}.html")
    if front.exists():
        front.with_name("index.html").write_bytes(front.read_bytes())


def setup(app) -> None:
    app.connect("source-read", prepare_page)
    app.connect("build-finished", write_index)
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
