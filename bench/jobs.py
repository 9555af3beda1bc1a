"""Times cpatch against the equivalent manual commands. Start it with bench/run."""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import fixes
import inputs
import mutants
import stack
from harness import (
    CORES,
    UNPATCHED_OPTIONS,
    Bench,
    ComparisonRow,
    Timing,
    list_differences,
    load_outcomes,
    wait_until_idle,
)

ALL_CACHES = ("builds", "configured", "ccache", "results", "durations")
C_EDIT = "echo 'int _Py_edited(void) { return 1; }' >> Objects/listobject.c"


def measure_median(run: Callable[[], Timing]) -> Timing:
    timings = [run() for _ in range(11)]
    wall = statistics.median(timing.wall for timing in timings)
    return Timing(wall, statistics.median(timing.cpu for timing in timings))


def benchmark_build(bench: Bench) -> Iterator[ComparisonRow]:
    tree = bench.directory / "3.9.2"
    arguments = f"build --rev 3.9.2 {UNPATCHED_OPTIONS}"
    manual_timing = bench.time_manual_build("3.9.2")
    bench.clear_caches(*ALL_CACHES)
    yield "plain build from nothing", manual_timing, bench.run_cpatch(arguments)
    bench.clear_caches("builds")
    yield "the same, seen before and pruned", manual_timing, bench.run_cpatch(arguments)
    yield (
        "nothing to do",
        measure_median(partial(bench.run_shell, "make", tree)),
        measure_median(partial(bench.run_cpatch, arguments)),
    )


def benchmark_suite(release: str, bench: Bench) -> Iterator[ComparisonRow]:
    manual_timing = bench.time_manual_suite(release)
    bench.prepare_tree_without_bytecode(release)
    bench.clear_caches("ccache", "durations")
    cpatch_timing = bench.run_cpatch(
        f"test --rev {release} {UNPATCHED_OPTIONS} --fresh", check=False
    )
    junit_file = bench.directory / f"{release}.xml"
    print(*list_differences(junit_file, manual_timing, cpatch_timing.parse_json()), sep="\n  ")
    stages = ", ".join(
        f"{span['name']} {span['seconds']:.0f} s" for span in cpatch_timing.parse_json()["timeline"]
    )
    print(f"cpatch itself held {cpatch_timing.peak_megabytes:.0f} MB; {stages}")
    yield f"whole suite, {release}", manual_timing, cpatch_timing


def benchmark_recording(release: str, bench: Bench) -> Iterator[ComparisonRow]:
    """Compares a suite that records files and functions with one that has no probes or tracer."""
    timings = []
    for variables, option in [("", ""), ("CPATCH_PROBES=0", "--fresh")]:
        command = f"{variables} {bench.binary} --json test --rev {release} {UNPATCHED_OPTIONS}"
        bench.run_shell(f"{command} --fresh test_keyword")
        bench.clear_caches("durations", *([] if option else ["results"]))
        run = partial(bench.run_shell, f"{command} {option}", check=False)
        timings.append(bench.resume_step(f"recording-{release}{option}", run))
    recorded, plain = (load_outcomes(timing.parse_json()).items() for timing in timings)
    print(f"{len(recorded)} cases; different outcomes: {sorted(recorded ^ plain) or 'none'}")
    yield f"recording {release}, against cpatch without it", timings[1], timings[0]


def benchmark_verdict(bench: Bench) -> Iterator[ComparisonRow]:
    """The manual time is one build and suite run, doubled for baseline and patched."""
    patch = bench.save_diff(bench.create_source_tree("3.9.2", "patched"), C_EDIT)
    side_timing = bench.time_manual_build("3.9.2") + bench.time_manual_suite("3.9.2")
    bench.clear_caches(*ALL_CACHES)
    cpatch_timing = bench.run_cpatch(f"test --rev 3.9.2 --profile release --patch {patch}")
    print(f"cpatch itself held {cpatch_timing.peak_megabytes:.0f} MB")
    yield "verdict on a C patch, empty store", side_timing + side_timing, cpatch_timing


def benchmark_pgo(bench: Bench) -> Iterator[ComparisonRow]:
    tree = bench.create_source_tree("3.9.2", "pgo")
    manual_timing = bench.build_manually(tree, "--enable-optimizations")
    bench.clear_caches(*ALL_CACHES)
    yield (
        "PGO build from nothing",
        manual_timing,
        bench.run_cpatch("build --rev 3.9.2 --no-patches"),
    )
    patch = bench.save_diff(tree, C_EDIT)
    bench.run_shell(C_EDIT, tree)
    manual_timing = bench.run_shell(f"rm profile-run-stamp; make -j{CORES}", tree)
    cpatch_timing = bench.run_cpatch(f"build --rev 3.9.2 --patch {patch}")
    yield "PGO rebuild after a C edit", manual_timing, cpatch_timing
    compare_speed(bench, tree / "python", cpatch_timing.parse_json()["python"])
    make = f"make -j{CORES} CC='ccache gcc -pthread' PROFILE_TASK='-m test --pgo -j{CORES}'"
    # This fills ccache with all that it can serve: the instrumented objects.
    bench.run_shell(
        f"git checkout .; make clean profile-removal; {make} build_all_generate_profile", tree
    )
    tuned_timing = bench.run_shell(f"{C_EDIT}; rm -f profile-*-stamp; {make}", tree)
    yield "the same, against ccache and parallel training", tuned_timing, cpatch_timing


def compare_speed(bench: Bench, stock: Path, cpatch_python: str) -> None:
    """Compares the speed of interpreters from parallel and from serial PGO training."""
    workload = Path(__file__).with_name("interpreter.toml")
    metrics = bench.run_cpatch(
        f"measure --pythons {stock} {cpatch_python} --workload {workload}"
    ).parse_json()
    ratios = {metric["name"]: metric["patched"] / metric["base"] for metric in metrics["metrics"]}
    mean = statistics.geometric_mean(ratios.values())
    per_metric = ", ".join(f"{name} {ratio - 1:+.1%}" for name, ratio in ratios.items())
    print(f"cpatch's interpreter takes {mean - 1:+.1%} against the stock one: {per_metric}")


def benchmark_first_regression(bench: Bench) -> Iterator[ComparisonRow]:
    """The manual command runs the edited module's test; cpatch must select that test itself."""
    tree = bench.directory / "3.9.2"
    bench.time_manual_build("3.9.2")
    bench.run_shell("git branch -f base; echo 'del TarFile.getnames' >> Lib/tarfile.py", tree)
    manual_timing = bench.test_manually(tree, "--failfast test_tarfile")
    # Prefix each progress line with its timestamp.
    check = f"{bench.binary} check --base base --profile release --fail-fast 2>&1"
    timestamped = bench.run_shell(
        f"{check} | while read -r line; do echo $EPOCHREALTIME $line; done", tree
    )
    bench.run_shell("git checkout .", tree)
    lines = [line.split(" ", 1) for line in timestamped.output.splitlines() if " " in line]
    failure_time = min(float(timestamp) for timestamp, line in lines if line.startswith("failing:"))
    build_times = [
        float(timestamp)
        for timestamp, line in lines
        if line.startswith(("compile:", "passed so far"))
    ]
    yield (
        "first regression, from the build's end",
        manual_timing,
        Timing(failure_time - max(build_times), 0),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="for the trees and the store; up to 30 GB")
    parser.add_argument("jobs", nargs="*", help="default: all that need no series, for hours")
    parser.add_argument("--cpatch", required=True)
    parser.add_argument(
        "--series", type=Path, help="a quilt series: for 3.11.2 in bisect, or a release in fixes-*"
    )
    parser.add_argument("--mutants", type=int, default=200, help="the number of mutants")
    options = parser.parse_intermixed_args()
    jobs: dict[str, Callable[[Bench], Iterator[ComparisonRow]]] = {"build": benchmark_build}
    for release in ("3.9.2", "3.11.2", "3.13.5"):
        jobs[f"suite-{release}"] = partial(benchmark_suite, release)
        jobs[f"recording-{release}"] = partial(benchmark_recording, release)
    jobs |= {
        "verdict": benchmark_verdict,
        "pgo": benchmark_pgo,
        "check": benchmark_first_regression,
        "mutants": partial(mutants.benchmark_mutants, options.mutants),
    }
    jobs["inputs"] = inputs.benchmark_large_inputs
    default_jobs = list(jobs)
    if options.series:
        series = options.series.resolve()
        jobs["bisect"] = partial(stack.benchmark_bisect, series)
        for release in ("3.11.2", "3.13.5"):
            jobs[f"fixes-{release}"] = partial(fixes.benchmark_fixes, release, series)
    if unknown := set(options.jobs) - set(jobs):
        parser.error(f"no job {', '.join(unknown)}; there are {', '.join(jobs)}")
    options.directory.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.directory.resolve(), options.cpatch)

    print(f"{CORES} cores; seconds; the floor is CPU seconds over cores\n")
    print("| job | by hand | its CPU | cpatch | its CPU | its floor | ratio |\n" + "|---" * 7 + "|")
    for name in options.jobs or default_jobs:
        if name != "bisect":  # This job waits for idle cores itself, after minutes of setup.
            wait_until_idle()
        for job, manual_timing, cpatch_timing in jobs[name](bench):
            values = (
                manual_timing.wall,
                manual_timing.cpu,
                cpatch_timing.wall,
                cpatch_timing.cpu,
                cpatch_timing.cpu / CORES,
            )
            cells = " | ".join(f"{value:.0f}" if value > 99 else f"{value:.3g}" for value in values)
            print(f"| {job} | {cells} | {manual_timing.wall / cpatch_timing.wall:.2f}x |")


if __name__ == "__main__":
    main()
