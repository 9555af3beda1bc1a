"""The bisection job, which needs a quilt series for 3.11.2, such as Debian's."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from harness import CORES, GIT, Bench, ComparisonRow, wait_until_idle


def read_patch_names(series: Path) -> list[str]:
    lines = series.read_text().splitlines()
    return [line.split()[0] for line in lines if line.strip() and line[0] != "#"]


def commit_patches(bench: Bench, tree: Path, patches: list[Path]) -> None:
    for patch in patches:
        apply = f"patch -sp1 --no-backup-if-mismatch < {patch}"
        bench.run_shell(
            f"{apply}; git add -A; {GIT} commit -qm {patch.name}; git tag {patch.name}", tree
        )


def benchmark_bisect(series: Path, bench: Bench) -> Iterator[ComparisonRow]:
    """Inserts a faulty patch into `series`, in a module that the failing test is not named for."""
    stack = bench.directory / "stack"
    shutil.rmtree(stack, ignore_errors=True)
    shutil.copytree(series.parent, stack)
    tree = bench.create_source_tree("3.11.2", "bisect")
    names = read_patch_names(series)
    names.insert(len(names) * 2 // 3, "bad.diff")
    (stack / "series").write_text("".join(f"{name}\n" for name in names))
    fault = "echo 'Fraction.__truediv__ = Fraction.__mul__' >> Lib/fractions.py"
    shutil.move(bench.save_diff(tree, fault), stack / "bad.diff")
    bench.run_shell("git tag good", tree)
    commit_patches(bench, tree, [stack / name for name in names])

    # Both searches start with the full stack built, as it is after a test has failed.
    # Debian's stack changes configure.ac and not configure, so each step needs autoconf.
    regenerate = "autoconf -o configure.new; cmp -s configure.new configure.used ||"
    regenerate += " { cp configure.new configure.used; sh configure.used --with-pydebug; }"
    make = f"export PYTHON_FOR_REGEN=python3; {regenerate}; make -j{CORES} || exit 125"
    bench.run_shell(make, tree)
    options = f"--rev 3.11.2 --patch {stack / 'series'} --profile debug"
    bench.clear_caches("builds")
    bench.run_cpatch(f"test {options} test_bool")
    step = f"{make}; ./python -m test test_statistics -m TestMean"
    wait_until_idle()
    manual_timing = bench.run_shell(
        f"git bisect start HEAD good; git bisect run sh -c '{step}'", tree
    )
    cpatch_timing = bench.run_cpatch(f"bisect {options} --test test_statistics -m TestMean")
    manual_culprit = manual_timing.output.rsplit("is the first bad commit", 1)[1]
    if "bad.diff" not in manual_culprit or cpatch_timing.parse_json()["culprit"] != "bad.diff":
        raise SystemExit("git bisect or cpatch bisect did not identify bad.diff")
    yield f"one bad patch among {len(names)}", manual_timing, cpatch_timing
