"""hooktool.py is one file with no import graph, so these tests hold its structure."""

import ast
import re
import symtable
from functools import cache
from typing import NamedTuple

from support import PYTHON, SOURCE, execute

TEXT = SOURCE.read_text(encoding="utf-8")
TREE = ast.parse(TEXT, feature_version=(3, 9))
PART_BANNER = re.compile(r"^# ======== (.+) ========$", re.M)
SECTION_BANNER = re.compile(r"^# --- (.+) ---$", re.M)


class Section(NamedTuple):
    part: str
    name: str  # empty for what comes before a part's first section
    text: str

    def __str__(self):
        return self.name or self.part or "the head"


def split_at(banner, text):
    """Each name with its text. What precedes the first banner has no name."""
    pieces = ["", *banner.split(text)]
    return zip(pieces[::2], pieces[1::2], strict=True)


SECTIONS = [
    Section(part, name, text)
    for part, part_text in split_at(PART_BANNER, TEXT)
    for name, text in split_at(SECTION_BANNER, part_text)
]


@cache
def symbols(section):
    """Its symbol table. Annotations are never evaluated, and do not count as uses."""
    tree = ast.parse(section.text)
    for node in ast.walk(tree):
        for field in ("annotation", "returns"):
            if getattr(node, field, None):
                setattr(node, field, ast.Constant(None))
    return symtable.symtable(ast.unparse(tree), str(section), "exec")


def defined(table):
    bound = [each for each in table.get_symbols() if each.is_assigned() or each.is_imported()]
    return {each.get_name() for each in bound}


def used(table):
    is_top = table.get_type() == "module"
    read = [each for each in table.get_symbols() if each.is_referenced()]
    names = {each.get_name() for each in read if is_top or each.is_global()}
    return names.union(*map(used, table.get_children()))


def sections_naming(*names):
    return [section for section in SECTIONS if used(symbols(section)) & set(names)]


def catches_everything(section):
    for node in ast.walk(ast.parse(section.text)):
        if isinstance(node, ast.ExceptHandler) and node.type is None:
            return True
    return "Exception" in caught_names(section)


def caught_names(section):
    """The exceptions that it names after `except`, or gives to `suppress`."""
    caught = []
    for node in ast.walk(ast.parse(section.text)):
        if isinstance(node, ast.ExceptHandler) and node.type:
            caught.append(node.type)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("suppress"):
            caught += node.args
    return re.findall(r"\w+", " ".join(map(ast.unparse, caught)))


def opening_map():
    """Each part as (part, ""), and after it each of its sections as (part, section)."""
    for paragraph in ast.get_docstring(TREE, clean=False).split("\n\n"):
        if found := re.match(r"(\w+): .*\n    ", paragraph):
            yield found[1], ""
            for line in paragraph.splitlines()[1:]:
                yield found[1], line.strip().partition("  ")[0]


def test_the_opening_map_lists_the_parts_and_sections_in_order():
    assert list(opening_map()) == [(section.part, section.name) for section in SECTIONS[1:]]
    assert len(set(map(str, SECTIONS))) == len(SECTIONS) > 2


def test_a_section_uses_only_earlier_ones():
    first_defined_in = {}
    for index, section in enumerate(SECTIONS):
        for name in defined(symbols(section)):
            first_defined_in.setdefault(name, index)
    early = [
        f"{section} uses {name} of {SECTIONS[first_defined_in[name]]}"
        for index, section in enumerate(SECTIONS)
        for name in used(symbols(section))
        if first_defined_in.get(name, 0) > index
    ]
    assert early == []


def test_only_the_runtime_swallows_every_error():
    swallowing = [*sections_naming("attempt"), *filter(catches_everything, SECTIONS)]
    assert {section.part for section in swallowing} == {"Runtime"}


def test_only_the_forms_section_knows_the_prefix():
    assert list(map(str, sections_naming("PREFIX", "OLD_PREFIX"))) == ["Forms"]


def test_no_name_is_defined_twice():
    names = [node.name for node in TREE.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))]
    targets = [node.target for node in TREE.body if isinstance(node, ast.AnnAssign)]
    for node in TREE.body:
        targets += node.targets if isinstance(node, ast.Assign) else []
    for target in targets:
        stored = [node for node in ast.walk(target) if isinstance(node, ast.Name)]
        names += [node.id for node in stored if isinstance(node.ctx, ast.Store)]
    assert {name for name in names if names.count(name) > 1} == set()


def test_every_import_is_in_the_standard_library():
    modules = set()
    for node in ast.walk(TREE):
        if isinstance(node, ast.Import):
            modules |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module.partition(".")[0])
    find = (
        "import sys, importlib.util as u\n"
        "print(*[name for name in sys.argv[1:] if not u.find_spec(name)])"
    )
    assert "argparse" in modules
    assert execute(PYTHON, "-I", "-S", "-c", find, *modules, check=True).stdout.split() == []
