"""examine.py FUNCTION [ARG...]: calls FUNCTION and prints its result as one line of JSON.

The measured interpreter runs this, so it must support Python 3.6.
"""

import dis
import gc
import importlib.util
import io
import json
import marshal
import os
import platform
import re
import struct
import sys
import sysconfig
import time
import types
import warnings
from typing import Any, Callable, Dict, Iterator, Tuple

PYC_HEADER_SIZE = 16 if sys.hexversion >= 0x03070000 else 12
NON_LIBRARY_DIRS = {"test", "tests", "idle_test", "site-packages", "dist-packages", "__pycache__"}
MIN_TIMING_SECONDS = 0.004
TIMING_COUNT = 3


def describe_interpreter() -> object:
    uses_pgo = "--enable-optimizations" in (sysconfig.get_config_var("CONFIG_ARGS") or "")
    return {
        "python": sys.executable,
        "version": platform.python_version(),
        "uses_pgo": uses_pgo,
        "installation_paths": [sys.prefix, sys.base_prefix, sys.base_exec_prefix, *sys.path],
    }


def find_sources(name: str) -> Iterator[Tuple[str, str]]:
    """Yields the path of each source file of `name`, and that path relative to sys.path."""
    if name == "stdlib":
        directories = [os.path.dirname(os.__file__)]
        prefix = ""
    else:
        spec = importlib.util.find_spec(name)
        if spec is None:
            sys.exit(f"there is no module {name}")
        directories = list(spec.submodule_search_locations or [])
        prefix = name.replace(".", "/")
        file = getattr(spec.loader_state, "filename", None) or spec.origin or ""
        if not directories and file.endswith(".py"):
            yield file, prefix + ".py"
    for root in directories:
        for directory, subdirectories, files in os.walk(root):
            excluded = NON_LIBRARY_DIRS if name == "stdlib" else set()
            subdirectories[:] = sorted(set(subdirectories) - excluded)
            for file in sorted(files):
                # Only an installed interpreter has these files in its library directory.
                if file.endswith(".py") and not re.match("_sysconfigdata|python-config", file):
                    path = os.path.join(directory, file)
                    yield path, os.path.join(prefix, os.path.relpath(path, root))


def measure_pyc_sizes(name: str) -> object:
    """Compiles with relative file names, so that no size depends on the installation path."""
    warnings.simplefilter("ignore")
    sizes = {}
    for path, relative_path in find_sources(name):
        with open(path, "rb") as file:
            try:
                code = compile(file.read(), relative_path, "exec", dont_inherit=True)
            except SyntaxError:
                continue
        sizes[relative_path] = PYC_HEADER_SIZE + len(marshal.dumps(code))
    return sizes or sys.exit(f"{name} has no Python source that compiles")


def measure_loaded_size(path: str) -> int:
    """Omits symbols and debug information, which contain directory names."""
    with open(path, "rb") as file:
        image = file.read()
    if not image.startswith(b"\x7fELF\x02\x01"):
        return len(image)
    offset, size, count = struct.unpack_from("<32xQ14xHH", image)
    header_offsets = (offset + index * size for index in range(count))
    segments = (struct.unpack_from("<I28xQ", image, start) for start in header_offsets)
    return sum(length for kind, length in segments if kind == 1)


def measure_binary_size() -> object:
    files = {os.path.realpath(sys.executable)}
    if sys.platform == "linux":
        with open("/proc/self/maps") as maps:
            files.update(re.findall(r"/.*/libpython[^/]*\.so.*", maps.read()))
    return sum(map(measure_loaded_size, files))


def disassemble(path: str) -> object:
    def print_code(code: types.CodeType) -> None:
        print(f"{code.co_name}: co_consts = {code.co_consts}", file=text)
        for instruction in dis.get_instructions(code):
            argument = instruction.argrepr or ("" if instruction.arg is None else instruction.arg)
            print(f"  {instruction.opname} {argument}", file=text)
        for constant in code.co_consts:
            if isinstance(constant, types.CodeType):
                print_code(constant)

    text = io.StringIO()
    with open(path, "rb") as file:
        print_code(compile(file.read(), "workload", "exec"))
    return re.sub(r"<code object (\S+) at .*?, line \d+>", r"<code \1>", text.getvalue())


def create_timer(path: str, statement: str) -> Callable[[int], float]:
    """Compiles the statement with the code in `path`, so that its __future__ imports apply."""
    body = "".join(f"  {line}\n" for line in statement.splitlines())
    with open(path, encoding="utf-8") as file:
        source = f"{file.read()}\ndef _repeat(_loops):\n for _ in _loops:\n{body}"
    namespace: Dict[str, Any] = {"__name__": "workload"}
    exec(compile(source, "workload", "exec"), namespace)
    gc.collect()
    gc.disable()

    def time_loops(loop_count: int) -> float:
        start_time = time.perf_counter()
        namespace["_repeat"](range(loop_count))
        return time.perf_counter() - start_time

    return time_loops


def calibrate_loops(path: str, statement: str) -> object:
    time_loops = create_timer(path, statement)
    loop_count = 1
    while time_loops(loop_count) < MIN_TIMING_SECONDS:
        loop_count *= 2
    return loop_count


def time_statement(path: str, statement: str, loop_count: str) -> object:
    """Returns the minimum seconds per loop. A statement that needs one loop is timed once."""
    time_loops = create_timer(path, statement)
    repetition_count = 1 if loop_count == "1" else TIMING_COUNT
    return min(time_loops(int(loop_count)) for _ in range(repetition_count)) / int(loop_count)


print("\n" + json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
