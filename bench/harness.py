"""Command timing, and the manual commands that cpatch is compared with."""

from __future__ import annotations

import json
import os
import re
import resource
import shlex
import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

CORES = len(os.sched_getaffinity(0))
UNPATCHED_OPTIONS = "--profile release --no-patches"
GIT = "git -c user.name=bench -c user.email=bench@localhost"
# Manual test runs get the same network isolation as cpatch's: loopback only.
UNSHARE_NETWORK = "unshare -n" if os.geteuid() == 0 else "unshare -nc --keep-caps"


@dataclass
class Timing:
    wall: float
    cpu: float
    output: str = ""
    # Peak RSS of the command's process, excluding its children.
    peak_megabytes: float = 0

    def __add__(self, other: Timing) -> Timing:
        return Timing(self.wall + other.wall, self.cpu + other.cpu, other.output)

    def parse_json(self) -> Any:
        return json.loads(self.output)

    def list_findings(self) -> set[tuple[str, str, str]]:
        """Returns the module, case and verdict of each finding that is not flaky."""
        findings = self.parse_json()["findings"]
        return {(f["module"], f["case"], f["verdict"]) for f in findings if f["verdict"] != "flaky"}


ComparisonRow = tuple[str, Timing, Timing]


def wait_until_idle() -> None:
    """Returns once the cores have been idle for a few seconds."""

    def read_idle_seconds() -> float:
        return int(Path("/proc/stat").read_text().split()[4]) / 100

    while True:
        before = read_idle_seconds()
        time.sleep(5)
        if read_idle_seconds() - before > 0.9 * 5 * CORES:
            return


def wait_and_sample_memory(process: subprocess.Popen[str]) -> tuple[str, float]:
    """Waits for `process`, and returns its stdout and its sampled peak RSS in megabytes."""
    peak = 0.0
    while True:
        try:
            return process.communicate(timeout=0.2)[0], peak
        except subprocess.TimeoutExpired:
            peak_match = re.search(
                r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
            )
            peak = int(peak_match[1]) * 1024 / 1e6 if peak_match else peak


class Bench:
    """A directory with cpatch's store and the source trees for manual commands."""

    def __init__(self, directory: Path, cpatch: str) -> None:
        self.directory = directory
        self.binary = cpatch
        self.store = directory / "home"
        self.build_timings: dict[str, Timing] = {}

    def resume_step(self, name: str, run: Callable[[], Timing]) -> Timing:
        """Returns the saved timing of the step `name`, or calls `run` and saves its timing."""
        file = self.directory / "steps" / f"{name}.json"
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            file.write_text(json.dumps(asdict(run())))
        return Timing(**json.loads(file.read_text()))

    def run_shell(self, script: str, cwd: Path | None = None, check: bool = True) -> Timing:
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.directory), "LANG": "C.UTF-8"}
        variables |= {"TERM": "xterm", "CPATCH_HOME": str(self.store), "CPATCH_STORE_GB": "25"}
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        started = time.monotonic()
        with open(self.directory / "commands.log", "a") as log:
            process = subprocess.Popen(
                ["env", "--default-signal", "bash", "-ec", script],
                cwd=cwd or self.directory,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                errors="replace",
            )
        output, peak = wait_and_sample_memory(process)
        if check and process.returncode:
            raise SystemExit(f"command failed (stderr is in {log.name}): {script}")
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return Timing(time.monotonic() - started, cpu, output, peak)

    def run_cpatch(self, arguments: str, check: bool = True) -> Timing:
        return self.run_shell(f"exec {shlex.quote(self.binary)} --json {arguments}", check=check)

    def clear_caches(self, *cache_names: str) -> None:
        """Removes `cache_names` from the store. Sources are kept, as in a manual workflow."""
        for cache_name in cache_names:
            shutil.rmtree(self.store / "store/v1" / cache_name, ignore_errors=True)

    def create_source_tree(self, release: str, name: str, patches: str = "--no-patches") -> Path:
        """Creates a source tree for manual commands, as a git repository with one commit."""
        tree = self.directory / name
        shutil.rmtree(tree, ignore_errors=True)
        shutil.move(
            self.run_cpatch(f"patch edit --rev {release} {patches}").parse_json()["checkout"], tree
        )
        return tree

    def save_diff(self, tree: Path, edit: str) -> Path:
        """Runs the shell command `edit`, saves its diff as a patch, and restores `tree`."""
        patch = self.directory / "edit.diff"
        patch.write_text(self.run_shell(f"{edit}; git diff; git checkout -q .", tree).output)
        return patch

    def build_manually(self, tree: Path, options: str = "") -> Timing:
        return self.run_shell(
            f"PYTHON_FOR_REGEN=python3 ./configure {options}; make -j{CORES}", tree
        )

    def test_manually(self, tree: Path, options: str) -> Timing:
        tests = f"ip link set lo up; exec ./python -m test -i '*VSOCK*' {options}"
        return self.run_shell(f"{UNSHARE_NETWORK} sh -ec {shlex.quote(tests)}", tree, check=False)

    def time_manual_build(self, release: str) -> Timing:
        """Builds `release` in a directory of that name, once per benchmark run."""
        if release not in self.build_timings:
            self.build_timings[release] = self.build_manually(
                self.create_source_tree(release, release)
            )
        return self.build_timings[release]

    def prepare_tree_without_bytecode(self, release: str) -> Path:
        """Returns cpatch's build tree, so that both suite runs test the same interpreter."""
        tree = Path(
            self.run_cpatch(f"build --rev {release} {UNPATCHED_OPTIONS}").parse_json()["python"]
        ).parent
        self.run_shell("find Lib -name __pycache__ -prune -exec rm -r {} +", tree)
        return tree

    def time_manual_suite(self, release: str, exclusion: str = "") -> Timing:
        options = f"-j0 --junit-xml {self.directory}/{release}.xml {exclusion}"
        run = partial(self.test_manually, self.prepare_tree_without_bytecode(release), options)
        return self.resume_step(f"manual-suite-{release}{exclusion}", run)


def load_outcomes(run: Any) -> dict[tuple[str, str], str]:
    """Returns the JUnit outcome of each case of `run`, by module and case."""
    lines = Path(run["folder"], "modules.jsonl").read_text().splitlines()
    return {
        (module["name"], name): to_junit_outcome(outcome)
        for module in map(json.loads, lines)
        for name, outcome in module["result"]["cases"].items()
    }


def list_differences(junit: Path, manual_timing: Timing, run: Any) -> list[str]:
    """Lists the cases and outcomes that differ between a manual suite run and `run`."""
    manual_cases = set()
    for case in ElementTree.parse(junit).iter("testcase"):
        child_tags = {child.tag for child in case}
        outcome = "skipped" if "skipped" in child_tags else "passed"
        # JUnit also has entries for subtests and fixtures, and misnames a case that sets self.id.
        if re.fullmatch(r"[^ ]+\.[^ ]+", name := case.get("name", "")):
            manual_cases.add((name, "failed" if child_tags & {"error", "failure"} else outcome))
    cpatch_cases, cpatch_failed_modules = set(), set()
    for line in Path(run["folder"], "modules.jsonl").read_text().splitlines():
        module = json.loads(line)
        for name, result in module["result"]["cases"].items():
            cpatch_cases.add((re.sub(r" #\d+$", "", name), to_junit_outcome(result)))
        outcomes = [module["result"]["module"], *module["result"]["cases"].values()]
        if "failed" in map(to_junit_outcome, outcomes):
            cpatch_failed_modules.add(module["name"])
    lines = [
        f"{name}: {outcome} by hand, but not in cpatch"
        for name, outcome in manual_cases - cpatch_cases
    ]
    summary_match = re.search(
        r"^\d+ tests? failed:\n((?:    .*\n)+)", manual_timing.output, re.MULTILINE
    )
    manual_failed_modules = {
        name.removeprefix("test.") for name in (summary_match[1].split() if summary_match else [])
    }
    lines += [
        f"{module} fails on one side only"
        for module in sorted(manual_failed_modules ^ cpatch_failed_modules)
    ]
    counts = f"{len(manual_cases)} cases by hand, {len(cpatch_cases)} in cpatch"
    return [f"{counts}, {len(lines)} differences", *lines]


def to_junit_outcome(outcome: Any) -> str:
    """Maps `outcome` to JUnit, where expected failures, subtest skips and bare skips pass."""
    if isinstance(outcome, str):
        return "passed" if outcome == "expected-failure" else outcome
    skip = outcome.get("skipped")
    return (
        "failed" if not skip else "skipped" if skip["reason"] and not skip["subtests"] else "passed"
    )
