"""observe.py OUTPUT MODE SCRIPT [ARG...]: runs SCRIPT and writes its readings to OUTPUT as JSON.

It must support Python 3.6. Imports would affect the readings, so it defers or avoids them.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Tuple

    Readings = List[Tuple[str, str, float]]


def run_script() -> "Dict[str, Any]":
    main = type(sys)("__main__")
    main.__file__ = sys.argv[0]
    sys.modules["__main__"] = main
    with open(sys.argv[0], "rb") as file:
        code = compile(file.read(), sys.argv[0], "exec")
    try:
        exec(code, vars(main))
    except SystemExit as exit_request:
        if exit_request.code:
            raise
    return vars(main)


def measure_memory() -> "Readings":
    run_script()
    if sys.platform != "linux":
        import resource

        return [("peak RSS", "B", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)]
    with open("/proc/self/smaps_rollup", "rb") as pages, open("/proc/self/status", "rb") as status:
        rows = [line.split() for line in (pages.read() + status.read()).splitlines()]
    names = {b"Rss:": "RSS", b"Pss:": "PSS", b"VmHWM:": "peak RSS"}
    return [(names[row[0]], "B", int(row[1]) * 1024) for row in rows if row[0] in names]


def measure_allocation() -> "Readings":
    tracemalloc = __import__("_tracemalloc")  # Its wrapper would load a dozen modules first.
    tracemalloc.start()
    run_script()
    current, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return [("allocated at the end", "B", current), ("allocated at the peak", "B", peak)]


def measure_gc() -> "Readings":
    import gc
    from time import perf_counter

    counts = [0, 0, 0]
    pauses = [0.0, 0.0, 0.0]
    start_time = [0.0]

    def record_collection(phase: str, info: "Dict[str, int]") -> None:
        if phase == "start":
            start_time[0] = perf_counter()
        else:
            pauses[info["generation"]] += perf_counter() - start_time[0]
            counts[info["generation"]] += 1

    gc.callbacks.append(record_collection)
    run_script()
    gc.disable()
    readings: Readings = [("tracked objects", "count", len(gc.get_objects()))]
    for generation, threshold in enumerate(gc.get_threshold()):
        readings.append((f"generation {generation} threshold", "count", threshold))
        readings.append((f"generation {generation} collections", "count", counts[generation]))
        readings.append((f"generation {generation} pauses", "s", pauses[generation]))
    return readings


def evaluate_expressions(expressions_json: str) -> "Readings":
    namespace = run_script()
    import json

    sources = json.loads(expressions_json)
    return [(name, "B", float(eval(source, namespace))) for name, source in sources.items()]


def write_readings(output_path: str, mode: str) -> None:
    modes = {"memory": measure_memory, "allocation": measure_allocation, "gc": measure_gc}
    readings = modes[mode]() if mode in modes else evaluate_expressions(mode)
    # Avoids the json module: at a first start, compiling it would dominate the running time.
    rows = (f'["{escape_json(name)}", "{unit}", {value}]' for name, unit, value in readings)
    with open(output_path, "w") as file:
        file.write(f"[{', '.join(rows)}]")


def escape_json(name: str) -> str:
    return "".join(c if c.isalnum() else f"\\u{min(ord(c), 0xFFFD):04x}" for c in name)


observer_module = sys.modules["__main__"]  # Keeps these functions' globals alive.
arguments, sys.argv[:] = sys.argv[1:3], sys.argv[3:]
sys.path[0] = sys.argv[0].rpartition("/")[0]
write_readings(*arguments)
