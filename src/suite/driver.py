"""Runs regrtest on one module at a time, and reports each case as it starts and ends.

The interpreter under test runs this, so it must support Python 3.7. It exchanges JSON lines with
cpatch over the socket that is its stdin; `DriverEvent` in transcript.rs defines the events. cpatch
selects the cases to run. Each module runs in a fork of a process that has loaded only regrtest,
which avoids loading regrtest again.
"""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import runpy
import signal
import sys
import unittest

# Tests replace these with mocks, so they are bound at import time.
from os import getpid, read, write

TYPE_CHECKING = False  # Importing typing would make every test depend on it.
if TYPE_CHECKING:
    from typing import Any, Callable, Iterator

encode_json = json.JSONEncoder().encode
decode_json = json.JSONDecoder().decode


class Channel:
    def __init__(self) -> None:
        self.descriptor = os.dup(0)
        self.owner_pid = getpid()
        redirect_descriptors(os.devnull, os.O_RDONLY, 0)

    def send_event(self, event: str, **fields: object) -> None:
        # A child process that a test forked may return into the test runner.
        if getpid() != self.owner_pid:
            return
        data = (encode_json({"event": event, **fields}) + "\n").encode()
        while data:
            data = data[write(self.descriptor, data) :]

    def receive_message(self) -> Any:
        data = b""
        while not data.endswith(b"\n"):
            chunk = read(self.descriptor, 1 << 16)
            if not chunk:
                sys.exit(0)
            data += chunk
        return decode_json(data.decode())

    def request_selection(self, ids: list[str]) -> list[bool]:
        self.send_event("plan", ids=[sanitize_text(case_id) for case_id in ids])
        selection: list[bool] = self.receive_message()
        return selection


def redirect_descriptors(path: str, flags: int, *descriptors: int) -> None:
    source_descriptor = os.open(path, flags)
    for descriptor in descriptors:
        os.dup2(source_descriptor, descriptor)
    os.close(source_descriptor)


def sanitize_text(value: object) -> str:
    """Converts `value` to a string of bounded length, escaping lone surrogates for JSON."""
    escaped = str(value).encode("utf-8", "backslashreplace").decode()
    return escaped if len(escaped) < 40000 else f"{escaped[:20000]}\n[...]\n{escaped[-10000:]}"


def iter_cases(suite: Any) -> Iterator[Any]:
    for test in suite._tests:
        if isinstance(test, unittest.BaseTestSuite):
            yield from iter_cases(test)
        else:
            yield test


def prune_suite(suite: Any, selection: Iterator[bool]) -> None:
    """Removes unselected cases in place, because a suite subclass may override run()."""
    remaining_tests = []
    for test in suite._tests:
        if isinstance(test, unittest.BaseTestSuite):
            prune_suite(test, selection)
            remaining_tests.append(test)
        elif next(selection):
            remaining_tests.append(test)
    suite._tests = remaining_tests


class ResultObserver:
    """Reports the outcomes that are added to one of regrtest's result objects.

    Failures are removed from the result once reported. Otherwise an old-style test_main() would
    stop at its first failing suite, and a failure would hide an environment change or a leak.
    """

    is_case_running = False

    def __init__(self, channel: Channel, result: Any, suite: Any) -> None:
        self.channel = channel
        self.result = result
        self.passed = False
        self.expected_failure = False
        cases = list(iter_cases(suite))
        selection = channel.request_selection([case.id() for case in cases])
        prune_suite(suite, iter(selection))
        # Keyed by id(), so that the suite can free each case after it runs. A case may occur twice.
        self.case_indexes: dict[int, list[int | None]] = {}
        for case_index, case in enumerate(cases):
            if selection[case_index]:
                self.case_indexes.setdefault(id(case), []).append(case_index)
        self.add_hook("startTest", self.handle_start)
        self.add_hook("addSuccess", self.handle_success)
        self.add_hook("addExpectedFailure", self.handle_expected_failure)
        self.add_hook("stopTest", self.handle_stop)
        self.add_hook("addError", self.handle_fixture_result)
        self.add_hook("addSkip", self.handle_fixture_result)

    def add_hook(self, method: str, hook: Callable[[Any], None]) -> None:
        """Calls `hook` with the test after each call of the result's `method`."""
        original = getattr(self.result, method)

        def call_with_hook(test: Any, *args: Any) -> None:
            original(test, *args)
            hook(test)

        setattr(self.result, method, call_with_hook)

    def handle_start(self, test: Any) -> None:
        ResultObserver.is_case_running = True
        case_index = (self.case_indexes.get(id(test)) or [None])[0]
        self.channel.send_event("start", case_index=case_index)

    def handle_success(self, _test: Any) -> None:
        self.passed = True

    def handle_expected_failure(self, _test: Any) -> None:
        self.expected_failure = True

    def handle_stop(self, test: Any) -> None:
        case_index = (self.case_indexes.get(id(test)) or [None]).pop(0)
        flags = {"passed": self.passed, "expected_failure": self.expected_failure}
        self.channel.send_event("stop", case_index=case_index, **flags, **self.drain_result(test))
        self.passed = False
        self.expected_failure = False
        ResultObserver.is_case_running = False

    def handle_fixture_result(self, test: Any) -> None:
        if type(test).__name__ == "_ErrorHolder":
            name = sanitize_text(test.id())
            self.channel.send_event("fixture", name=name, **self.drain_result(test))

    def drain_result(self, case: Any) -> dict[str, object]:
        """Removes the failures and skips from the result, and returns them as event fields."""

        def drain_entries(pairs: list[tuple[Any, str]]) -> list[dict[str, str]]:
            entries = [
                {"subtest": describe_subtest(test), "text": sanitize_text(detail)}
                for test, detail in pairs
            ]
            pairs.clear()
            return entries

        def describe_subtest(test: Any) -> str:
            is_subtest = getattr(test, "test_case", None) is case
            return sanitize_text(test._subDescription()) if is_subtest else ""

        is_unexpected_success = bool(self.result.unexpectedSuccesses)
        self.result.unexpectedSuccesses.clear()
        return {
            "failures": drain_entries(self.result.failures) + drain_entries(self.result.errors),
            "skips": drain_entries(self.result.skipped),
            "unexpected_success": is_unexpected_success,
        }


def observe_unittest(channel: Channel, runner: Any) -> None:
    original = runner.run

    def run(self: Any, suite: Any) -> Any:
        ResultObserver(channel, self.result, suite)
        runner.run = original  # Some tests run suites of their own, and test_trace traces one.
        try:
            result = original(self, suite)
        finally:
            runner.run = run
        # An empty selection must not end a test_main() that has more suites.
        result.testsRun = max(result.testsRun, 1)
        return result

    runner.run = run


def observe_doctests(channel: Channel, support: Any) -> None:
    """Reports each docstring that the legacy support.run_doctest() runs as a case."""
    original = support.run_doctest

    def run_doctest(*args: Any, **kwargs: Any) -> Any:
        if ResultObserver.is_case_running:
            return original(*args, **kwargs)
        runner = importlib.import_module("doctest").DocTestRunner
        original_run = runner.run

        def run(self: Any, docstring: Any) -> None:
            if not docstring.examples or not channel.request_selection([docstring.name])[0]:
                self.tries += len(docstring.examples)  # test_doctest2 counts them.
                return
            channel.send_event("start", case_index=0)
            output: list[str] = []
            runner.run = original_run  # doctest's own doctests use runners.
            ResultObserver.is_case_running = True
            try:
                failed = original_run(self, docstring, out=output.append).failed
            finally:
                runner.run = run
                ResultObserver.is_case_running = False
            self.failures = 0
            failures = [{"subtest": "", "text": sanitize_text("".join(output))}] if failed else []
            channel.send_event("stop", case_index=0, passed=not failed, failures=failures)

        runner.run = run
        try:
            return original(*args, **kwargs)
        finally:
            runner.run = original_run

    support.run_doctest = run_doctest


def report_change(subject: str, item: str, value: str) -> None:
    """Adds a detail to regrtest's warning about `subject`, which is identical for every change."""
    fields = [" ".join(sanitize_text(field)[:300].split()) for field in (subject, item, value)]
    # A single write, so that output from other threads cannot interleave with it.
    write(2, ("\t".join(["cpatch-change", *fields]) + "\n").encode())


def report_unraisable_exceptions() -> None:
    """Installs the hook that regrtest's own hook calls."""
    original = sys.unraisablehook

    def handle_unraisable(unraisable: Any) -> None:
        function = ""
        traceback = unraisable.exc_traceback
        while traceback:
            function = f" in {traceback.tb_frame.f_code.co_name}"
            traceback = traceback.tb_next
        item = f"sys.unraisablehook ({unraisable.exc_type.__name__}{function})"
        report_change("Unraisable exception", item, "")
        original(unraisable)

    sys.unraisablehook = handle_unraisable


def list_items(state: Any) -> list[tuple[str, str]]:
    """Splits a saved resource, which is a value or a tuple of values, into items with values."""
    items = []
    for value in state if isinstance(state, tuple) else (state,):
        if isinstance(value, dict):
            items += [(repr(key), repr(item)) for key, item in value.items()]
        elif isinstance(value, (list, set)) or type(value).__name__ == "WeakSet":
            items += [(repr(item), "") for item in value]
        elif not (isinstance(state, tuple) and isinstance(value, int)):  # Skips an id().
            items.append(("value", repr(value)))
    return items


def report_changed_resources() -> None:
    """Reports a resource's changes when regrtest restores it, which happens only if it changed."""
    environment = importlib.import_module("test.libregrtest.save_env").saved_test_environment
    original = environment.resource_info

    def wrap_restore(name: str, get_state: Any, restore: Any) -> Callable[[Any], None]:
        def report_and_restore(saved: Any) -> None:
            removed = list_items(saved)
            for item, value in list_items(get_state()):
                if (item, value) in removed:
                    removed.remove((item, value))
                else:
                    report_change(name, f"+{item}", value)
            for item, value in removed:
                report_change(name, f"-{item}", value)
            restore(saved)

        return report_and_restore

    def resource_info(self: Any) -> Iterator[tuple[str, Any, Any]]:
        for name, get_state, restore in original(self):
            yield name, get_state, wrap_restore(name, get_state, restore)

    environment.resource_info = resource_info


def load_regrtest(channel: Channel) -> None:
    regrtest: Any = importlib.import_module("test.libregrtest.main")
    # Each job names its module. Listing the others would make it depend on every test's existence.
    regrtest.findtests = lambda *args, **kwargs: []
    support = importlib.import_module("test.support")
    module_name = "test.libregrtest.testresult"
    if module_name not in sys.modules:
        module_name = "test.support.testresult"
    observe_unittest(channel, importlib.import_module(module_name).QuietRegressionTestRunner)
    if hasattr(support, "run_doctest"):
        observe_doctests(channel, support)
    if hasattr(sys, "unraisablehook"):
        report_unraisable_exceptions()
    report_changed_resources()


def run_regrtest(channel: Channel, job: dict[str, Any]) -> None:
    channel.owner_pid = getpid()
    os.setpgid(0, 0)
    os.nice(job["niceness"])
    redirect_descriptors(job["log_file"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 1, 2)
    channel.send_event("forked", pid=getpid())
    sys.argv[1:] = job["args"]
    if job["module_directory"]:
        sys.modules["test"].__path__.append(job["module_directory"])
    try:
        runpy.run_module("test", run_name="__main__", alter_sys=True)
    except SystemExit as exit_request:
        channel.send_event("done", status=exit_request.code or 0)
        raise
    sys.exit("regrtest returned without a status")


def serve_jobs(trace_file: str) -> None:
    faulthandler.enable()
    # The seed is already applied. Some tests skip their hash randomization checks if it is set.
    del os.environ["PYTHONHASHSEED"]
    channel = Channel()
    load_regrtest(channel)
    # A stat() of `trace_file` makes the supervisor write the accesses that it has traced to it.
    os.path.exists(trace_file)
    channel.send_event("ready")
    while True:
        job = channel.receive_message()
        child_pid = os.fork()
        if child_pid == 0:
            run_regrtest(channel, job)
        _, status, usage = os.wait4(child_pid, 0)
        try:
            os.killpg(child_pid, signal.SIGKILL)
        except OSError:
            pass  # The process group is already empty.
        os.path.exists(trace_file)
        exit_code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        channel.send_event("exit", status=exit_code, cpu_seconds=usage.ru_utime + usage.ru_stime)


if __name__ == "__main__":
    # Match `./python -m test` in the build directory. Tracebacks find C sources through this path.
    sys.path[0] = os.path.dirname(sys.executable)
    serve_jobs(sys.argv[1])
