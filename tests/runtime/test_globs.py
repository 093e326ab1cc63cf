"""A rule's paths match as .gitignore patterns do, with git as the judge."""

import random

import pytest

import hooktool as ht
from support import execute, git_init, write

NAMES = [
    "a",
    "b",
    "ab",
    "a.md",
    "b.py",
    ".a",
    "A",
    "a b",
    "a-",
    "1",
    "[a]",
    "*",
    "!a",
    "#a",
    "a\\",
    "]",
]
PIECES = [
    *NAMES[:10],
    "*",
    "*",
    "**",
    "**",
    "?",
    "*.md",
    "a*",
    "*b*",
    "***",
    "[ab]",
    "[!a]",
    "[^a]*",
    "[a-c]?",
]
PIECES += [
    "[]a]",
    "[a-]*",
    "[[:digit:]]",
    "[[:upper:]]",
    "\\*",
    "\\[a]",
    "\\!a",
    "\\#a",
    "a\\ b",
    "a\\\\",
    "[b-a]",
]
# Not `a**`: before a slash, git lets it span folders, against its own manual.
USUAL = [
    ["wiki/**/*.md"],
    ["wiki"],
    ["wiki/"],
    ["/wiki"],
    ["wiki/*"],
    ["wiki/**"],
    ["**/wiki"],
    ["*.md", "!README.md"],
    ["wiki/", "!wiki/a.md"],
    ["wiki/*", "!wiki/a.md"],
    ["*.md  "],
]


def disagreements(repository, cases, paths):
    """Each list of patterns is the .gitignore of its own folder, so that one run of
    git judges them all.
    """
    for index, patterns in enumerate(cases):
        write(repository / str(index) / ".gitignore", "\n".join(patterns) + "\n")
    git_init(repository)
    asked = "".join(f"{index}/{path}\0" for index in range(len(cases)) for path in paths)
    argv = ("git", "-c", "core.ignoreCase=false", "check-ignore", "--no-index", "--stdin", "-z")
    ignored = set(execute(*argv, cwd=repository, input=asked, check=True).stdout.split("\0"))
    return [
        (patterns, path)
        for index, patterns in enumerate(cases)
        for path in paths
        if ht.path_fits(patterns, path) != (f"{index}/{path}" in ignored)
    ]


def test_usual_patterns_match_what_git_ignores(project):
    paths = [
        "wiki",
        "wiki/a.md",
        "wiki/a/b/c.md",
        "wiki/a.txt",
        "docs/wiki/a.md",
        "wikis/a.md",
        "README.md",
    ]
    assert disagreements(project, USUAL, paths) == []


@pytest.mark.parametrize("seed", range(3))
def test_random_patterns_match_what_git_ignores(project, seed):
    rng = random.Random(seed)

    def pattern():
        body = "/".join(rng.choices(PIECES, k=rng.randint(1, 3)))
        return (
            rng.choice(["", "", "", "!"])
            + rng.choice(["", "", "/"])
            + body
            + rng.choice(["", "", "", "/", " "])
        )

    cases = [[pattern() for _ in range(rng.randint(1, 3))] for _ in range(200)]
    paths = ["/".join(rng.choices(NAMES, k=rng.randint(1, 4))) for _ in range(80)]
    assert disagreements(project, cases, paths)[:5] == []


def test_many_stars_do_not_take_exponential_time():
    assert not ht.path_fits(["*a" * 40 + "b"], "a" * 200)
    assert not ht.path_fits(["**/a/" * 20 + "b"], "/".join("a" * 60))
