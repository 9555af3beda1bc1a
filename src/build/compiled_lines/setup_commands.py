"""Prints the compiler commands of setup.py in the working directory, without running them.

The interpreter under test runs this, so it must support Python 3.7.
"""

from __future__ import annotations

import importlib
import runpy
import shlex
import sys
import tempfile


def print_command(_compiler: object, command: list[str], **_options: object) -> None:
    print(" ".join(shlex.quote(word) for word in command), flush=True)


importlib.import_module("distutils.ccompiler").CCompiler.spawn = print_command
with tempfile.TemporaryDirectory() as output_directory:
    sys.argv[1:] = ["--quiet", "build_ext", "--force"]
    sys.argv += ["--build-temp", output_directory, "--build-lib", output_directory]
    # It fails at the end, when it imports the modules that were not compiled.
    runpy.run_path("setup.py", run_name="__main__")
