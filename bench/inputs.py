"""Benchmarks of commands that read large inputs, at a typical size and at ten times that."""

from __future__ import annotations

import difflib
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness import Bench, ComparisonRow, Timing

MODULE_COUNT = 400
SEPARATOR = "-" * 70


def write_stack(tree: Path, directory: Path, patch_count: int) -> None:
    """Each patch adds a line to one to three modules, on top of the patches before it."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    rng = random.Random(patch_count)
    files = sorted((tree / "Lib").glob("[a-z]*.py"))
    texts = {file.name: file.read_bytes().splitlines(keepends=True) for file in files}
    for number in range(patch_count):
        with open(directory / f"{number}.diff", "wb") as patch:
            for name in rng.sample(sorted(texts), rng.randint(1, 3)):
                old = texts[name]
                line_index = rng.randrange(len(old))
                texts[name] = [*old[:line_index], b"# %d\n" % number, *old[line_index:]]
                a, b = (f"{side}/Lib/{name}".encode() for side in "ab")
                patch.writelines(difflib.diff_bytes(difflib.unified_diff, old, texts[name], a, b))
    (directory / "series").write_text("".join(f"{number}.diff\n" for number in range(patch_count)))


def write_log(file: Path, megabytes: int, failure_count: int) -> None:
    """Writes a verbose log of 40,000 cases, padded to `megabytes` with test output."""
    filler = " server:  new connection from ('127.0.0.1', 50312), cipher TLS_AES_256_GCM_SHA384\n"
    filler *= megabytes * 10**6 // (MODULE_COUNT * len(filler))
    with open(file, "w") as log:
        for module in range(MODULE_COUNT):
            cases = [
                f"test_{module + MODULE_COUNT * n} (test.test_m{module}.Cases)" for n in range(100)
            ]
            failing = cases[: len(range(module, failure_count, MODULE_COUNT))]
            log.write(
                f"0:00:01 load avg: 1.00 [{module + 1}/{MODULE_COUNT}] test_m{module}\n{filler}"
            )
            log.writelines(f"{case} ... {'FAIL' if case in failing else 'ok'}\n" for case in cases)
            for case in failing:
                log.write(
                    f"\n{'=' * 70}\nFAIL: {case}\n{SEPARATOR}\nTraceback (most recent call last):\n"
                )
                log.write(f'  File "t.py", line 1, in f\nAssertionError: no {case.split()[0]}\n')
            log.write(f"\n{SEPARATOR}\nRan 100 tests in 1.0s\n\n")
        failed = [f"test_m{module}" for module in range(min(failure_count, MODULE_COUNT))]
        log.write(f"{len(failed)} tests failed:\n    {' '.join(failed)}\n\n")
        log.write(f"Tests result: {'FAILURE' if failure_count else 'SUCCESS'}\n")


def time_triage(bench: Bench, megabytes: int, known_count: int) -> Timing:
    write_log(bench.directory / "large.log", megabytes, known_count)
    entry = "[[known]]\ntest = 'test_{0}'\nreason = 'Seen.'\nsignature = 'Error: no test_{0}'\n"
    (bench.directory / "known.toml").write_text("".join(map(entry.format, range(known_count))))
    timing = bench.run_cpatch("triage large.log --known known.toml")
    (bench.directory / "large.log").unlink()
    if (timing.parse_json()["cases"], len(timing.parse_json()["findings"])) != (
        100 * MODULE_COUNT,
        known_count,
    ):
        raise SystemExit("triage's case count or finding count does not match large.log")
    return timing


def benchmark_large_inputs(bench: Bench) -> Iterator[ComparisonRow]:
    stack = bench.directory / "made-up"
    for scale in (1, 10):
        tree = bench.create_source_tree("3.11.2", "stacked")
        write_stack(tree, stack, 80 * scale)
        apply = f"while read -r name; do patch -sp1 < {stack}/$name; done < {stack}/series"
        cpatch_timing = bench.run_cpatch(f"patch status --rev 3.11.2 --patch {stack}/series")
        yield (
            f"apply {80 * scale} patches, against `patch`",
            bench.run_shell(apply, tree),
            cpatch_timing,
        )
        for megabytes, known_count in [(50 * scale, 0), (0, 500 * scale)]:
            timing = time_triage(bench, megabytes, known_count)
            description = (
                f"{known_count} known failures" if known_count else f"a log of {megabytes} MB"
            )
            print(f"triage of {description}: {timing.wall:.2f} s, {timing.peak_megabytes:.0f} MB")
