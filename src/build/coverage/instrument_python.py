"""Rewrites a Python file, so that each changed statement creates a marker file when it runs.

Usage: instrument_python.py FILE MARKER_PREFIX LINE... Prints, as JSON, the marker number of each
changed line that is executable. The interpreter under test runs this, so it must support 3.7.
"""

from __future__ import annotations

import ast
import io
import json
import sys
import tokenize
from typing import Any, Iterator

# Tests replace open() with mocks, and importlib runs before it exists. A failure is retried.
PROBE = """\
def __cpatch_line__(line, seen=set(), saved=__build_class__.__self__.__dict__.get("open")):
    if line not in seen:
        try:
            (saved or open)({prefix!a} + line, "wb").close()
            seen.add(line)
        except Exception:
            pass
"""
IGNORED_TOKENS = {tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT}


def list_logical_lines(source: bytes) -> Iterator[list[tokenize.TokenInfo]]:
    tokens: list[tokenize.TokenInfo] = []
    for token in tokenize.tokenize(io.BytesIO(source).readline):
        if token.type == tokenize.NEWLINE:
            yield tokens
            tokens = []
        elif token.type not in IGNORED_TOKENS and token.type != tokenize.ENCODING:
            tokens.append(token)


def list_case_lines(tree: Any) -> set[int]:
    """`case` is a keyword only in a match statement."""
    nodes = (node for node in ast.walk(tree) if type(node).__name__ == "match_case")
    return {getattr(node, "pattern").lineno for node in nodes}  # noqa: B009


def format_probe(tokens: list[tokenize.TokenInfo], case_lines: set[int]) -> str | None:
    """Returns a line to insert before the logical line `tokens`; None if that runs no code."""
    words = [token.string for token in tokens]
    call = f'__cpatch_line__("{tokens[0].start[0]}")'
    is_inert = words[0] in ("else", "finally", "global", "nonlocal") or is_preamble(tokens)
    if words[0] == "elif":
        return f"elif {call}: pass"
    if words[0] == "except":
        return f"except{'*' * (words[1] == '*')} {call} or (): pass"
    if words[0] == "case" and any(token.start[0] in case_lines for token in tokens):
        return f"case _ if {call}: pass"
    return None if is_inert else call


def is_preamble(tokens: list[tokenize.TokenInfo]) -> bool:
    """Whether the logical line is a docstring or a future statement, which nothing may precede."""
    is_string = all(token.type == tokenize.STRING for token in tokens)
    return is_string or [token.string for token in tokens[:2]] == ["from", "__future__"]


def instrument_source(
    source: bytes, prefix: str, changed: set[int]
) -> tuple[bytes, dict[int, int]]:
    case_lines = list_case_lines(ast.parse(source))
    lines = source.split(b"\n")
    insertions: dict[int, bytes] = {}
    markers = {}
    has_probe_function = False
    # Decorators and the definition after them are one statement.
    statement: list[tokenize.TokenInfo] = []
    for tokens in filter(None, list_logical_lines(source)):
        statement += tokens
        if tokens[0].string == "@":
            continue
        start_line, start_column = statement[0].start
        if not has_probe_function and not is_preamble(statement):
            has_probe_function = True
            insertions[start_line] = PROBE.format(prefix=prefix).encode()
        probe = format_probe(statement, case_lines)
        token_lines = {n for token in statement for n in range(token.start[0], token.end[0] + 1)}
        if probe and token_lines & changed:
            indentation = lines[start_line - 1][:start_column]
            probe_line = indentation + probe.encode() + b"\n"
            insertions[start_line] = insertions.get(start_line, b"") + probe_line
            markers.update(dict.fromkeys(token_lines & changed, start_line))
        statement = []
    lines = [insertions.get(number, b"") + line for number, line in enumerate(lines, 1)]
    return b"\n".join(lines), markers


def main() -> None:
    path, prefix, *changed_lines = sys.argv[1:]
    with open(path, "rb") as file:
        source = file.read()
    # A byte order mark must remain first, and without it the encoding is still UTF-8.
    source = source[3:] if source.startswith(b"\xef\xbb\xbf") else source
    source, markers = instrument_source(source, prefix, set(map(int, changed_lines)))
    compile(source, path, "exec", dont_inherit=True)
    with open(path, "wb") as output:
        output.write(source)
    print(json.dumps(markers))


main()
