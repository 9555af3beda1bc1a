"""Times a verdict after an edit: each upstream fix of a quilt series is reverted in turn."""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import GIT, Bench, ComparisonRow, Timing, wait_until_idle
from stack import commit_patches, read_patch_names

FIX_PREFIXES = ("CVE-", "000")
EXCLUDE_NON_CODE = "':!Lib/test' ':!Doc' ':!Misc'"
SAMPLE_SIZE = 10


def create_revert_patches(release: str, series: Path, bench: Bench) -> tuple[Path, dict[str, Path]]:
    """Returns a tree with the upstream fixes, and for each a patch that reverts only its code."""
    tree = bench.create_source_tree(release, f"fixes-{release}")
    # Debian names its own changes *.diff. Some fixes need its other backports.
    upstream = [
        n for n in read_patch_names(series) if n.startswith(FIX_PREFIXES) or n.endswith(".patch")
    ]
    commit_patches(bench, tree, [series.parent / name for name in upstream])
    if release == "3.11.2":
        # Debian builds pyexpat into the core, and one fix needs the core's headers for that module.
        define = "sed -i '1i #define Py_BUILD_CORE_MODULE' Modules/pyexpat.c"
        bench.run_shell(f"{define}; {GIT} commit -qam 'Build pyexpat by itself'", tree)
    patches = {}
    for name in (name for name in upstream if name.startswith(FIX_PREFIXES)):
        # Where a later fix overlaps it, restore the files to their state before this fix.
        diff = f"git diff {name} {name}^"
        revert = f"{diff} -- {EXCLUDE_NON_CODE} | git apply ||"
        revert += f" {diff} --name-only -- {EXCLUDE_NON_CODE} | xargs -r git restore -s {name}^"
        patch = bench.save_diff(tree, revert)
        if patch.read_text():
            patches[name] = patch.rename(bench.directory / f"revert-{release}-{name}")
        else:
            print(f"{name}: it changes only tests")
    return tree, patches


def benchmark_fixes(release: str, series: Path, bench: Bench) -> Iterator[ComparisonRow]:
    """Times each revert, then compares the findings with those of --fresh."""
    tree, patches = create_revert_patches(release, series, bench)
    # 3.11's test_tools builds all of CPython again, and so runs after every edit.
    exclusion = "-x test_tools" if release == "3.11.2" else ""

    def run_tests(step: str, options: str) -> Timing:
        arguments = f"test --rev {tree} --profile release {exclusion} {options}"
        run = partial(bench.run_cpatch, arguments, check=False)
        timing = bench.resume_step(f"fixes-{release}-{step}", run)
        if "error" in timing.parse_json():
            raise SystemExit(f"{step}: {timing.parse_json()['error']}")
        return timing

    # The patched run stores the unpatched build's lists of cases and failures.
    run_tests("unpatched", "--no-patches")
    run_tests("documentation", f"--patch {bench.save_diff(tree, 'echo >> README.rst')}")
    timings = {}
    for name, patch in patches.items():
        timing = timings[name] = run_tests(name, f"--patch {patch}")
        regression_count = sum(verdict == "regression" for *_, verdict in timing.list_findings())
        counts = f"{timing.parse_json()['modules_run']} modules run, {regression_count} regressions"
        print(f"{name}: {timing.wall:.1f} s, {timing.cpu:.0f} s of CPU, {counts}")

    # One slow run checks all the fixes: it must find no regression that selection has not.
    paths = bench.run_shell(f"git apply --numstat {' '.join(map(str, patches.values()))}", tree)
    sources = " ".join(line.split()[2] for line in paths.output.splitlines())
    restore = f"git restore -s $(git rev-list --max-parents=0 HEAD) {sources}"
    combined_timing = run_tests("combined", f"--patch {bench.save_diff(tree, restore)} --fresh")
    selected_findings = set().union(*(timing.list_findings() for timing in timings.values()))
    missed_findings = combined_timing.list_findings() - selected_findings
    print(f"with every fix reverted, only --fresh finds: {missed_findings or 'nothing'}")

    wait_until_idle()
    manual_timing = bench.time_manual_suite(release, exclusion)
    fast_count = sum(manual_timing.wall >= 5 * timing.wall for timing in timings.values())
    print(f"{fast_count} of {len(timings)} fixes are at least 5 times as fast as by hand")
    yield (
        f"after one edit to {release}, total of {len(timings)}",
        sum([manual_timing] * len(timings), Timing(0, 0)),
        sum(timings.values(), Timing(0, 0)),
    )
    ranked_timings = sorted(timings.values(), key=lambda timing: timing.wall)
    yield "the median edit", manual_timing, ranked_timings[len(timings) // 2]

    for name in random.Random(1).sample(sorted(timings), SAMPLE_SIZE):
        fresh_timing = run_tests(f"{name}-fresh", f"--patch {patches[name]} --fresh")
        difference = timings[name].list_findings() ^ fresh_timing.list_findings()
        print(f"{name} differs from --fresh in: {difference or 'nothing'}")
