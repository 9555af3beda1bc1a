"""Checks that test selection misses no mutant that the whole suite detects.

Each mutant changes one line. It is tested alone, with selection. Those that survive are then
applied together, and the whole suite runs with nothing reused: it must find no regression.
"""

from __future__ import annotations

import random
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness import Bench, ComparisonRow, Timing

RELEASE = "3.13.5"
ARGUMENTS = f"test --rev {RELEASE} --profile release"
# A mutant that reaches most of the suite says little about selection, and is abandoned.
TIMEOUT_SECONDS = 60
PYTHON_STATEMENT = r" {8,}(?:if|elif|while|return) "
C_STATEMENT = r" {4,}(?:if|while|return) "
OPERATORS = [
    (" == ", " != "),
    (" != ", " == "),
    (" < ", " <= "),
    (" > ", " >= "),
    (" + ", " - "),
    (" is None", " is not None"),
    ("if not ", "if "),
    (" && ", " || "),
]
CONSTANTS = [(" = 1", " = 2"), (" = 0", " = 1"), (" = '", " = 'x"), (' = "', ' = "x')]
# The files, the start of a line, and the replacements of each kind of mutant.
KINDS = [
    ("Lib/[a-z]*.py", PYTHON_STATEMENT, OPERATORS),
    ("Lib/[a-z]*.py", r"\w+ = |    [A-Za-z_]+ = ", CONSTANTS),
    ("Modules/*.c", C_STATEMENT, OPERATORS),
    ("Lib/[aehjlmux]*/*.py", PYTHON_STATEMENT, OPERATORS),
    ("Objects/*.c", C_STATEMENT, OPERATORS),
    ("Python/*.c", C_STATEMENT, OPERATORS),
]


class Mutant(NamedTuple):
    path: str
    line_index: int
    new_line: bytes

    def format_location(self) -> str:
        return f"{self.path}:{self.line_index + 1}"


def generate_mutants(tree: Path, count: int) -> list[Mutant]:
    """Returns the same mutants for the same tree; a larger `count` only appends to them."""
    candidates_by_kind = []
    for pattern, line_start, replacements in KINDS:
        candidates = [
            Mutant(str(file.relative_to(tree)), index, line.replace(old, new, 1).encode())
            for file in sorted(tree.glob(pattern))
            if "test" not in file.name
            for index, line in enumerate(file.read_text(errors="replace").split("\n"))
            if re.match(line_start, line) and not line.endswith("\\")
            for old, new in replacements
            if old in line
        ]
        random.Random(1).shuffle(candidates)
        candidates_by_kind.append(candidates)
    return [mutant for mutants in zip(*candidates_by_kind) for mutant in mutants][:count]


def save_mutants(bench: Bench, tree: Path, mutants: list[Mutant]) -> Path:
    for path, line_index, new_line in mutants:
        lines = (tree / path).read_bytes().split(b"\n")
        lines[line_index] = new_line
        (tree / path).write_bytes(b"\n".join(lines))
    return bench.save_diff(tree, "true")


def run_mutant(bench: Bench, tree: Path, mutant: Mutant) -> Timing:
    patch = save_mutants(bench, tree, [mutant])
    command = f"{shlex.quote(bench.binary)} {ARGUMENTS} --patch {patch} --fail-fast >&2"
    return bench.run_shell(f"timeout {TIMEOUT_SECONDS} {command} && echo 0 || echo $?")


def benchmark_mutants(count: int, bench: Bench) -> Iterator[ComparisonRow]:
    tree = bench.create_source_tree(RELEASE, "mutants")
    bench.run_cpatch(f"{ARGUMENTS} --no-patches", check=False)
    bench.run_cpatch(f"{ARGUMENTS} --patch {bench.save_diff(tree, 'echo >> README.rst')}")
    outcome_names = {"0": "survived", "1": "detected", "4": "did not build", "124": "abandoned"}
    outcomes = {}
    for index, mutant in enumerate(generate_mutants(tree, count)):
        timing = bench.resume_step(f"mutant-{index}", partial(run_mutant, bench, tree, mutant))
        exit_code = timing.output.strip()
        outcomes[mutant] = outcome_names.get(exit_code, f"exit code {exit_code}")
        print(f"{mutant.format_location()}: {outcomes[mutant]}, {timing.wall:.1f} s")
    print(dict(Counter(outcomes.values())))

    survivors = [mutant for mutant, outcome in outcomes.items() if outcome == "survived"]
    arguments = f"{ARGUMENTS} --patch {save_mutants(bench, tree, survivors)} --fresh"
    timing = bench.run_cpatch(arguments, check=False)
    if "error" in timing.parse_json():
        raise SystemExit(f"the survivors: {timing.parse_json()['error']}")
    regressions = {finding for finding in timing.list_findings() if finding[2] == "regression"}
    print(f"the whole suite with all {len(survivors)} survivors finds: {regressions or 'nothing'}")
    if timing.parse_json()["exit_code"]:
        raise SystemExit("the survivors do not pass, so selection may have missed a mutant")
    yield from ()
