"""The statements of a notebook that one of its names needs, so that the rest need never run.

An answer may use a helper or an import from any cell. But a cell that merely tries something out, and perhaps hangs,
must not run. So we follow the names: a statement is needed if it sets or changes a name that a needed one reads.
"""

import ast
import linecache
import re
import symtable
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import NamedTuple

from IPython.core.inputtransformer2 import TransformerManager

EVERY_NAME = "*"  # what ``from module import *`` sets
WRAPPING_MAGICS = re.compile(r"^%%(time|capture|prun)\b.*|^%time +", re.MULTILINE)  # their code runs as usual


class Statement(NamedTuple):
    """A statement at the top level of a cell, and the global names that it touches."""

    code: CodeType
    text: str
    sets: frozenset[str]
    changes: frozenset[str]
    reads: frozenset[str]
    is_import: bool
    is_definition: bool


def statements(source: str) -> list[Statement]:
    """The statements of a cell. It raises SyntaxError if the cell is not Python, apart from Jupyter's magics."""
    python = TransformerManager().transform_cell(WRAPPING_MAGICS.sub("", source))
    file = f"<ipython-input-{hash(python):x}>"  # numba's cache knows a cell by such a name
    # Hints quote the student's line, and the simulator reads a policy's source.
    linecache.cache[file] = (len(python), None, python.splitlines(keepends=True), file)
    return [_statement(node, file) for node in ast.parse(python, file).body]


def _statement(node: ast.stmt, file: str) -> Statement:
    text = ast.unparse(node)
    top = symtable.symtable(text, file, "exec")
    sets = {name.get_name() for name in top.get_symbols() if name.is_assigned() or name.is_imported()}
    if isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
        sets.add(EVERY_NAME)
    return Statement(
        code=compile(ast.Module([node], []), file, "exec"),
        text=text,
        sets=frozenset(sets),
        changes=frozenset(_changed(node)),
        reads=frozenset(_read(top)),
        is_import=isinstance(node, ast.Import | ast.ImportFrom),
        is_definition=isinstance(node, ast.FunctionDef | ast.ClassDef),
    )


def _read(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (name.get_name() for name in scope.get_symbols() if name.is_global() and name.is_referenced())
    for inner in scope.get_children():
        yield from _read(inner)


def _changed(node: ast.AST) -> Iterator[str]:
    """The names of objects that a statement may change in place, as in ``cache[1] = 2`` or ``speeds.sort()``."""
    match node:
        case ast.FunctionDef() | ast.ClassDef():
            return
        case ast.Subscript(owner, ctx=ast.Store()) | ast.Attribute(owner, ctx=ast.Store()):
            yield from _root(owner)
        case ast.Expr(ast.Call(ast.Attribute(owner))):
            yield from _root(owner)
    for child in ast.iter_child_nodes(node):
        yield from _changed(child)


def _root(node: ast.expr) -> list[str]:
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return [node.id] if isinstance(node, ast.Name) else []


def needed(program: list[Statement], names: Iterable[str]) -> list[Statement]:
    """The statements that give these names their values, in their order. Calling a module's function changes no name."""
    modules = {name for statement in program if statement.is_import for name in statement.sets}
    wanted = {*names, EVERY_NAME}
    while True:
        chosen = [
            statement for statement in program if wanted & (statement.sets | (statement.changes - modules))
        ]
        more = wanted.union(*(statement.reads for statement in chosen))
        if more == wanted:
            return chosen
        wanted = more
