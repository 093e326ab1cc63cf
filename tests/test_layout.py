"""hooktool.py is one file with no import graph, so these tests hold its structure."""

import ast
import re
import symtable

from support import PYTHON, SOURCE, execute

TEXT = SOURCE.read_text(encoding="utf-8")
TREE = ast.parse(TEXT, feature_version=(3, 9))
HEAD, *PARTS = re.split(r"^# === (.+) ===$", TEXT, flags=re.M)
SECTIONS = [("the head", HEAD), *zip(PARTS[::2], PARTS[1::2])]


def symbols(text):
    """The symbol table of a section. Annotations are never evaluated, and do not count as uses."""
    return symtable.symtable(f"from __future__ import annotations\n{text}" if text != HEAD else text, "section", "exec")


def defined(table):
    return {symbol.get_name() for symbol in table.get_symbols() if symbol.is_assigned() or symbol.is_imported()}


def used(table):
    top = table.get_type() == "module"
    names = {s.get_name() for s in table.get_symbols() if s.is_referenced() and (top or s.is_global())}
    return names.union(*map(used, table.get_children()))


def test_the_opening_map_lists_the_sections_in_order():
    mapped = re.findall(r"^    (\S.*?)  +\S", ast.get_docstring(TREE, clean=False), re.M)
    assert mapped == [name for name, _ in SECTIONS[1:]]
    assert len(set(mapped)) == len(mapped) > 1


def test_a_section_uses_only_earlier_ones():
    tables = [(name, symbols(text)) for name, text in SECTIONS]
    known, early = set(), []
    for index, (name, table) in enumerate(tables):
        known |= defined(table)
        for later, other in tables[index + 1 :]:
            early += [f"{name} uses {word} of {later}" for word in (used(table) - known) & defined(other)]
    assert early == []


def test_no_name_is_defined_twice():
    names = [node.name for node in TREE.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    targets = [target for node in TREE.body if isinstance(node, ast.Assign) for target in node.targets]
    targets += [node.target for node in TREE.body if isinstance(node, ast.AnnAssign)]
    stored = [node for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)]
    names += [node.id for node in stored if isinstance(node.ctx, ast.Store)]
    assert {name for name in names if names.count(name) > 1} == set()


def test_every_import_is_in_the_standard_library():
    modules = {alias.name for node in ast.walk(TREE) if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module.partition(".")[0] for node in ast.walk(TREE) if isinstance(node, ast.ImportFrom)}
    find = "import sys, importlib.util as u; print(*[name for name in sys.argv[1:] if not u.find_spec(name)])"
    assert "argparse" in modules
    assert execute(PYTHON, "-I", "-S", "-c", find, *modules, check=True).stdout.split() == []
