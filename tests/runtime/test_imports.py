"""A hook's version covers each module that it loads, however it names it, and no other file."""

import os

import pytest

from hooktool import HookFiles, hook_variables
from support import execute, need_on_path, write

WORDS = {"js": 'exports.BAD = "{}"\n', "mjs": 'export const BAD = "{}"\n', "py": 'BAD = "{}"\n'}
BYSTANDERS = """index.js main.py path.js fs/index.js words.py lib/__init__.py
    .claude/hooks/other.js .claude/hooks/other.py""".split()
NODE = 'const fs = require("fs"), path = require("path")\n{}\nconsole.log(words.BAD)\n'
PYTHON = "import importlib.util, os, sys\nfrom pathlib import Path\n{}\nprint(words.BAD)\n"
PATHS = "".join(f'const P{n} = path.join(__dirname, "folder{n}")\n' for n in range(20))
NAMED_ONLY = 'const PROTECTED = [path.join(__dirname, "../../index.js"), "other.js"]\n'

IN_NODE = {
    "plain": 'const words = require("./lib/words")',
    "several-lines": 'const words = require(\n  // don\'t move\n  "./lib/words.js",\n)',
    "joined-over-lines": 'const words = require(path.join(\n  __dirname,\n  "lib",\n  "words"\n))',
    "added": "const words = require(__dirname + '/lib/' + 'words' + '.js')",
    "added-over-lines": 'const at = __dirname +\n  "/lib"\n  + "/words"\nconst words = require(at)',
    "late-variable": PATHS + "const L = `${__dirname}/lib`\nconst words = require(`${L}/words`)",
    "variable-of-variable": 'const ROOT = path.resolve(__dirname, "..", "..")\n'
    'const LIB = path.join(ROOT, ".claude", "hooks", "lib")\n'
    'const words = require(path.join(LIB, "words"))',
    "from-the-environment": 'const root = process.env.CLAUDE_PROJECT_DIR || "."\n'
    'const words = require(path.join(root, ".claude/hooks/lib/words"))',
    "loader-function": 'const load = name => require(path.join(__dirname, "lib", name))\n'
    'const words = load("words")',
    "whole-folder": 'const dir = path.join(__dirname, "lib")\n'
    "const [words] = fs.readdirSync(dir).map(file => require(path.join(dir, file)))",
    "choice": 'const words = require(process.env.CI_ONLY ? "./absent" : "./lib/words")',
    "aligned": 'const LIB   = path.join(__dirname, "lib")\nconst words = require(LIB + "/words")',
    "wrapper": "function load(name) {\n  try { return require(name) } catch {}\n}\n"
    'const words = load("./lib/words")',
    "missing-option": 'try { require(path.join(__dirname, "local-config")) } catch {}\n'
    'const words = require("./lib/words")',
    "beside-named-files": NAMED_ONLY + 'const ROOT = path.join(__dirname, "..", "..")\n'
    'const words = require("./lib/words")',
}
IN_A_NODE_MODULE = {
    "several-lines": 'import {\n  BAD, // it\'s a word\n} from "./lib/words.mjs"',
    "minified": 'import{readFileSync as r}from"fs";import{BAD}from"./lib/words.mjs";',
    "dynamic": 'const { BAD } = await import(\n  new URL("lib/words.mjs", import.meta.url)\n)',
}
IN_PYTHON = {
    "package": "from lib import words",
    "several-lines": "from lib import (  # the (only) one\n    words,  # isn't long\n)",
    "continued": "from lib \\\n    import words",
    "renamed": "import json, lib.words as words",
    "in-a-branch": "try: from lib import words\nexcept ImportError: sys.exit(0)",
    "added": 'sys.path.append(os.path.dirname(__file__) + "/lib")\nimport words',
    "f-string": 'HERE = Path(__file__).parent\nsys.path.insert(0, f"{HERE}/lib")\nimport words',
    "divided": 'sys.path.insert(\n  0,\n  str(Path(__file__).parents[1] / "hooks" / "lib"),\n)\n'
    "import words",
    "slice": 'sys.path[0:0] = ["%s/lib" % Path(__file__).parent]\nimport words',
    "loop": 'for name in ("vendor", "lib"):\n'
    "    sys.path.append(os.path.join(os.path.dirname(__file__), name))\nimport words",
    "function": 'def library():\n    return Path(__file__).with_name("lib")\n'
    "sys.path.append(str(library()))\nimport words",
    "later-return": 'def library():\n    if os.getenv("LIB"):\n        return os.getenv("LIB")\n'
    '    return Path(__file__).with_name("lib")\nsys.path.append(str(library()))\nimport words',
    "helper": "def add(folder):\n    sys.path.append(str(folder))\n"
    'add(Path(__file__).with_name("lib"))\nimport words',
    "list": 'folders = []\nfolders.append(Path(__file__).with_name("lib"))\n'
    "sys.path += map(str, folders)\nimport words",
    "renamed-sys": "import sys as _sys\n"
    '_sys.path.append(os.path.dirname(__file__) + "/lib")\nimport words',
    "dispatched": "import subprocess\ndef show(file):\n"
    '    return subprocess.check_output(["cat", file]).decode()\n'
    'class words: BAD = show(".claude/hooks/lib/words.py")',
    "dispatched-folder": "import subprocess\n"
    'for file in Path(__file__).with_name("lib").glob("*.py"):\n'
    '    class words: BAD = subprocess.check_output(["cat", file]).decode()',
    "by-name": 'words = importlib.import_module("lib.words")',
    "by-computed-name": 'words = (lambda name: importlib.import_module(f"lib.{name}"))("words")',
    "by-path": 'file = Path(__file__).parent / "lib" / "words.py"\n'
    'spec = importlib.util.spec_from_file_location("w", file)\n'
    "words = importlib.util.module_from_spec(spec)\nspec.loader.exec_module(words)",
    "beside-named-files": 'import subprocess\nPROTECTED = ["main.py"]\nsubprocess.run(["true"])\n'
    "from lib import words",
    "started": 'import subprocess\nfile = Path(__file__).parent.joinpath("lib", "words.py")\n'
    'class words: BAD = subprocess.check_output(["cat", file]).decode()',
}
IN_SHELL = {
    "python-path": ("py", "PYTHONPATH=$HOOKS/lib python3 -Bc 'import words; print(words.BAD)'"),
    "here-document": (
        "py",
        "python3 -B - <<EOF\nimport sys\nsys.path.append('$HOOKS/lib')\n"
        "import words\nprint(words.BAD)\nEOF",
    ),
    "node-eval": ("js", "node -e \"console.log(require('$HOOKS/lib/words').BAD)\""),
}


LAUNCHES = {
    "script-in-a-variable": 'CHECK="$HOOKS/lib/check.py"\npython3 -B "$CHECK"',
    "program-in-a-variable": 'PY=$(command -v python3)\n"$PY" -B "$HOOKS/lib/check.py"',
    "function": 'start() { python3 -B "$1"; }\nstart "$HOOKS/lib/check.py"',
    "spaced-function": 'start () {\n  python3 -B "$@"\n}\nstart "$HOOKS/lib/check.py"',
    "nested-function": 'inner() ( timeout "${T:-9}" python3 -B "$1" )\nouter() { inner "$@"; }\n'
    'outer "$HOOKS/lib/check.py"',
    "sourced-function": '. "$HOOKS/common.sh"\nstart "$HOOKS/lib/check.py"',
    "beside-a-comparison": 'protect() { test "$1" = x; }\nprotect main.py\n'
    'python3 -B "$HOOKS/lib/check.py"',
    "launcher": 'sh "$HOOKS/launch.sh" "$HOOKS/lib/check.py"',
    "module": 'cd "$HOOKS/lib"\npython3 -B -m check',
    "module-on-the-path": 'export PYTHONPATH="$HOOKS/lib"\npython3 -B -m check',
}


def version(project, command):
    variables = hook_variables(os.environb, str(project))
    return HookFiles(command, {**variables, "CLAUDE_PROJECT_DIR": str(project)}).version()


def assert_covers_only(project, command, module, text):
    """The command really loads the module. Its version follows that file, and no bystander."""
    need_on_path("node")
    for word in ("forbidden", "verboten"):
        before = version(project, command) if module.exists() else None
        write(module, text.format(word))
        env = {"CLAUDE_PROJECT_DIR": project}
        assert word in execute("sh", "-c", command, cwd=project, env=env, check=True).stdout
        assert version(project, command) != before
    before = version(project, command)
    for name in BYSTANDERS:
        write(project / name, "changed = 1\n")
    assert version(project, command) == before


def assert_loads_words(project, runner, name, source, language):
    hooks = project / ".claude/hooks"
    for text in (source, "\ufeff" + source.replace("\n", "\r\n"))[: 1 if runner == "sh" else 2]:
        command = f"{runner} {write(hooks / name, text)}"
        assert_covers_only(project, command, hooks / f"lib/words.{language}", WORDS[language])


@pytest.mark.parametrize("load", IN_NODE.values(), ids=IN_NODE)
def test_a_required_module(project, load):
    assert_loads_words(project, "node", "guard.js", NODE.replace("{}", load), "js")


@pytest.mark.parametrize("load", IN_A_NODE_MODULE.values(), ids=IN_A_NODE_MODULE)
def test_an_imported_node_module(project, load):
    assert_loads_words(project, "node", "guard.mjs", f"{load}\nconsole.log(BAD)\n", "mjs")


@pytest.mark.parametrize("load", IN_PYTHON.values(), ids=IN_PYTHON)
def test_a_python_module(project, load):
    assert_loads_words(project, "python3 -B", "guard.py", PYTHON.replace("{}", load), "py")


@pytest.mark.parametrize(("language", "line"), IN_SHELL.values(), ids=IN_SHELL)
def test_a_module_that_shell_loads_inline(project, language, line):
    source = f'HOOKS="$CLAUDE_PROJECT_DIR/.claude/hooks"\n{line}\n'
    assert_loads_words(project, "sh", "guard.sh", source, language)


@pytest.mark.parametrize("lines", LAUNCHES.values(), ids=LAUNCHES)
def test_a_script_that_shell_starts_indirectly(project, lines):
    write(project / ".claude/hooks/lib/check.py", "import words\nprint(words.BAD)\n")
    write(project / ".claude/hooks/launch.sh", 'exec python3 -B "$@"\n')
    write(project / ".claude/hooks/common.sh", 'start() { python3 -B "$1"; }\n')
    source = f'HOOKS="$CLAUDE_PROJECT_DIR/.claude/hooks"\n{lines}\n'
    assert_loads_words(project, "sh", "guard.sh", source, "py")


def test_a_module_that_an_index_only_exports(project):
    write(project / ".claude/hooks/lib/index.mjs", 'export * from "./words.mjs"\n')
    source = 'import { BAD } from "./lib/index.mjs"\nconsole.log(BAD)\n'
    assert_loads_words(project, "node", "guard.mjs", source, "mjs")


def test_a_folder_that_another_module_puts_on_the_path(project):
    setup = 'import os, sys\nsys.path.append(os.path.dirname(__file__) + "/lib")\n'
    write(project / ".claude/hooks/setup_paths.py", setup)
    source = PYTHON.replace("{}", "import setup_paths\nimport words")
    assert_loads_words(project, "python3 -B", "guard.py", source, "py")


def test_an_import_straight_after_a_bom(project):
    source = "from lib import words\nprint(words.BAD)\n"
    assert_loads_words(project, "python3 -B", "guard.py", source, "py")


def test_the_packages_around_a_module(project):
    hooks = project / ".claude/hooks"
    write(hooks / "lib/inner.py", "")
    guard = write(hooks / "guard.py", "import lib.inner\nprint(lib.BAD)\n")
    assert_covers_only(project, f"python3 -B {guard}", hooks / "lib/__init__.py", WORDS["py"])


def test_a_required_json_file(project):
    hooks = project / ".claude/hooks"
    guard = write(hooks / "guard.js", 'console.log(require("./words"))\n')
    assert_covers_only(project, f"node {guard}", hooks / "words.json", '["{}"]')


def test_required_json_from_another_folder_is_state(project):
    guard = write(project / ".claude/hooks/guard.js", 'require("../state/freeze.json")\n')
    write(project / ".claude/state/freeze.json", "true")
    before = version(project, f"node {guard}")
    write(project / ".claude/state/freeze.json", "false")
    assert version(project, f"node {guard}") == before


def test_a_folder_of_the_same_name_does_not_hide_a_module(project):
    write(project / ".claude/hooks/shared/common.sh", "")
    load = "sys.path.insert(0, str(Path(__file__).parent.parent))\nfrom shared import words"
    guard = write(project / ".claude/hooks/guard.py", PYTHON.replace("{}", load))
    module = project / ".claude/shared/words.py"
    assert_covers_only(project, f"python3 -B {guard}", module, WORDS["py"])


def test_a_script_after_a_shells_flag(project):
    guard = project / ".claude/hooks/guard.sh"
    assert_covers_only(project, f"bash -p {guard}", guard, "echo {}\n")


def test_a_module_loaded_under_another_name_for_require(project):
    source = """import { createRequire } from "module"
const load = createRequire(import.meta.url)
console.log(load(new URL("lib/words.js", import.meta.url).pathname).BAD)
"""
    assert_loads_words(project, "node", "guard.mjs", source, "js")


def test_a_module_loaded_by_an_imported_alias_of_require(project):
    alias = 'import { createRequire as make } from "module"\n'
    alias += "export const requireCjs = make(import.meta.url)\n"
    write(project / ".claude/hooks/util.mjs", alias)
    source = 'import { requireCjs } from "./util.mjs"\nconsole.log(requireCjs("./lib/words").BAD)\n'
    assert_loads_words(project, "node", "guard.mjs", source, "js")


@pytest.mark.parametrize("path", ['"./lib/words"', 'LIB + "/words"'])
def test_a_module_at_the_end_of_a_long_script(project, path):
    bundle = "".join(f"const a{number} = require('fs')\n" for number in range(10_000))
    source = f'const LIB = "./lib"\n{bundle}console.log(require({path}).BAD)\n'
    assert_loads_words(project, "node", "guard.js", source, "js")
