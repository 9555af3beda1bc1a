"""Finds the code that can observe the differences between two versions of a file or a package.

Usage: compare_python.py OLD_ROOT NEW_ROOT PATH. Prints JSON that `PythonComparison` in python.rs
reads. The unpatched interpreter runs this, so it must support Python 3.7.

A change to a function's body is observed by whatever enters that function. Any other change must
only bind names. It is then observed by the code that mentions one of them, or enumerates them.
"""

from __future__ import annotations

import ast
import difflib
import json
import os
import re
import sys
import warnings
from typing import Any, Iterator, NamedTuple

# A name that more files mention is so common that most tests would rerun anyway.
MAX_MENTIONING_FILES = 30
MODULE_LINE = 0
FUNCTION_TYPES = (ast.FunctionDef, ast.AsyncFunctionDef)
BLOCK_FIELDS = ("body", "handlers", "orelse", "finalbody")
PURE_CALLS = {"compile", "frozenset", "set", "dict", "list", "tuple", "object", "range", "len"}
PURE_DECORATORS = {"staticmethod", "classmethod", "property"}
NAMESPACE_FUNCTIONS = {"globals", "locals", "vars", "dir", "eval", "exec"}
# A test that loads cached bytecode depends on these functions of importlib without entering them.
BYTECODE_PRODUCERS = {"source_to_code", "_code_to_timestamp_pyc", "_pack_uint32", "_write_atomic"}


class UnattributableChange(Exception):
    """Its argument describes a change that any importer of the file may observe."""


class Statement(NamedTuple):
    """A statement outside any function. A compound statement excludes the statements inside it."""

    # Equal for two statements if they differ at most in the body of a function.
    signature: str
    node: Any
    # The class that the statement is directly in, if any.
    owner: Any
    is_in_loop: bool


def parse_file(root: str, path: str) -> Any:
    with open(os.path.join(root, path), "rb") as file:
        return ast.parse(file.read(), path)


def get_first_line(function: Any) -> int:
    return int(min(node.lineno for node in [function, *function.decorator_list]))


def dump_without_blocks(node: Any) -> str:
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in BLOCK_FIELDS]
    return ast.dump(type(node)(**dict(fields)))


def walk_own_scope(node: Any) -> Iterator[Any]:
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, (*FUNCTION_TYPES, ast.Lambda)):
            yield from walk_own_scope(child)


def flatten_block(
    block: list[Any], context: str = "", owner: Any = None, is_in_loop: bool = False
) -> Iterator[Statement]:
    for node in block:
        signature = context + dump_without_blocks(node)
        if isinstance(node, FUNCTION_TYPES):
            # These two properties of the body are visible without calling the function.
            kinds = (ast.Yield, ast.YieldFrom)
            is_generator = any(isinstance(child, kinds) for child in walk_own_scope(node))
            signature += repr((is_generator, ast.get_docstring(node, clean=False)))
        yield Statement(signature, node, owner, is_in_loop)
        if isinstance(node, FUNCTION_TYPES):
            continue
        for field in BLOCK_FIELDS:
            yield from flatten_block(
                getattr(node, field, []),
                signature + field,
                node if isinstance(node, ast.ClassDef) else owner,
                is_in_loop or isinstance(node, (ast.For, ast.While)),
            )


def is_pure_expression(expression: Any) -> bool:
    """Whether evaluating `expression` has no effect other than its value or an exception."""
    for node in ast.walk(expression):
        if isinstance(node, ast.Call):
            function = node.func
            is_re_function = getattr(getattr(function, "value", None), "id", None) == "re"
            name = getattr(function, "attr" if is_re_function else "id", None)
            if name not in PURE_CALLS:
                return False
        elif type(node).__name__ in ("NamedExpr", "Await", "Yield", "YieldFrom", "Lambda"):
            return False
    return True


def list_bound_names(statement: Statement, is_redefinition: bool) -> list[str]:
    """Returns the names that `statement` binds, provided that it does nothing else."""
    node, owner = statement.node, statement.owner
    names = None
    if isinstance(node, FUNCTION_TYPES):
        decorators = {getattr(decorator, "id", None) for decorator in node.decorator_list}
        if (is_redefinition or decorators <= PURE_DECORATORS) and is_pure_expression(node.args):
            names = [node.name]
    elif isinstance(node, ast.Assign) and is_pure_expression(node.value):
        # A base class or a metaclass may treat an attribute specially, as Enum does.
        is_plain_scope = owner is None or not owner.bases
        if is_plain_scope and all(isinstance(target, ast.Name) for target in node.targets):
            names = [getattr(target, "id", "") for target in node.targets]
    elif isinstance(node, (ast.Import, ast.ImportFrom)) and owner is None:
        # The caller checks that the same modules get imported.
        if getattr(node, "module", None) != "__future__":
            names = [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if (
        names is None
        or statement.is_in_loop
        or any(name == "*" or (name.startswith("__") and not is_redefinition) for name in names)
        or (owner is not None and not is_redefinition and not is_ordinary_class(owner))
    ):
        raise UnattributableChange(f"the statement at line {node.lineno}")
    return names


def is_ordinary_class(owner: Any) -> bool:
    """Whether every use of the class `owner` can be expected to enter one of its functions."""
    has_constructor = any(getattr(node, "name", "") == "__init__" for node in owner.body)
    return not (owner.decorator_list or owner.keywords) and (has_constructor or not owner.bases)


def identify_function(statement: Statement) -> object:
    node = statement.node
    if not isinstance(node, FUNCTION_TYPES):
        return None
    decorators = tuple(ast.dump(decorator) for decorator in node.decorator_list)
    return getattr(statement.owner, "name", ""), node.name, decorators


def list_outer_functions(tree: Any) -> list[Any]:
    nodes = (statement.node for statement in flatten_functions(tree.body))
    return [node for node in nodes if isinstance(node, FUNCTION_TYPES)]


def flatten_functions(block: list[Any]) -> Iterator[Statement]:
    """Like `flatten_block`, but faster because the statements get no signatures."""
    for node in block:
        yield Statement("", node, None, False)
        if not isinstance(node, FUNCTION_TYPES):
            for field in BLOCK_FIELDS:
                yield from flatten_functions(getattr(node, field, []))


class Observers:
    """The functions of the old tree that can observe a change, by their file and first line."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.functions: dict[tuple[str, int], str] = {}

    def list_functions(self) -> list[tuple[str, int, str]]:
        return [(path, line, reason) for (path, line), reason in self.functions.items()]

    def add_function(self, path: str, function: Any, reason: str) -> None:
        if getattr(function, "name", "") in BYTECODE_PRODUCERS:
            raise UnattributableChange(f"{function.name}(), which produces cached bytecode,")
        line = MODULE_LINE if function is None else get_first_line(function)
        self.functions.setdefault((path, line), reason)

    def add_matching_code(self, path: str, is_match: Any, reason: str) -> None:
        """Adds each function of `path`, or its module-level code, with a node that `is_match`."""
        try:
            tree = parse_file(self.root, path)
        except (SyntaxError, ValueError):
            self.add_function(path, None, reason)
            return
        functions = list_outer_functions(tree)
        for function in functions:
            if any(is_match(node) for statement in function.body for node in ast.walk(statement)):
                self.add_function(path, function, reason)
            function.body = []
        if any(is_match(node) for node in ast.walk(tree)):
            self.add_function(path, None, reason)

    def add_mentions(self, names: set[str], is_optional: bool) -> None:
        """Adds the code that mentions one of `names`. With `is_optional`, skips a common name."""
        if not names:
            return
        files_by_name: dict[str, list[str]] = {name: [] for name in names}
        patterns = {name: re.compile(rb"\b" + name.encode() + rb"\b") for name in names}
        for path, content in read_sources(self.root, ["Lib"], (".py",)):
            for name in names:
                if name.encode() in content and patterns[name].search(content):
                    files_by_name[name].append(path)
        for name, paths in files_by_name.items():
            if len(paths) <= MAX_MENTIONING_FILES:
                for path in paths:
                    self.add_matching_code(path, create_mention_matcher(name), name)
            elif not is_optional:
                raise UnattributableChange(f"the common name {name}")
        if not is_optional:
            check_c_sources(self.root, names)


def create_mention_matcher(name: str) -> Any:
    """A string counts too, as in getattr(), a mock's target or code for a subprocess."""
    word = re.compile(rf"\b{name}\b")

    def is_mention(node: Any) -> bool:
        if isinstance(node, ast.Name):
            return node.id == name and not isinstance(node.ctx, ast.Store)
        if isinstance(node, (*FUNCTION_TYPES, ast.ClassDef, ast.arg, ast.keyword)):
            return False
        values = (value for _, value in ast.iter_fields(node) if isinstance(value, (str, bytes)))
        return any(word.search(v if isinstance(v, str) else v.decode("latin-1")) for v in values)

    return is_mention


def read_sources(
    root: str, directories: list[str], extensions: tuple[str, ...]
) -> Iterator[tuple[str, bytes]]:
    for directory in directories:
        for parent, _, names in os.walk(os.path.join(root, directory)):
            for name in names:
                if name.endswith(extensions):
                    with open(os.path.join(parent, name), "rb") as file:
                        yield os.path.relpath(file.name, root), file.read()


def check_c_sources(root: str, names: set[str]) -> None:
    lookup = re.compile(
        rb'(?:"(?:\w+\.)*|_Py_ID\(|IDENTIFIER\()(%b)[")]' % "|".join(names).encode()
    )
    for path, content in read_sources(root, ["Modules", "Objects", "Python"], (".c",)):
        match = any(name.encode() in content for name in names) and lookup.search(content)
        if match:
            raise UnattributableChange(f"the name {match.group(1).decode()}, which {path} uses,")


def add_enumerating_code(observers: Observers, path: str, owners: set[Any]) -> None:
    """Adds the code of `path` that can reach a name of `owners` without mentioning it."""
    class_names = {owner.name for owner in owners if owner is not None}

    # The calls in `globals().update`, which reads no name. ast.walk() yields a parent first.
    updated_namespaces = set()

    def is_enumeration(node: Any) -> bool:
        if isinstance(node, ast.Attribute) and node.attr == "update":
            updated_namespaces.add(node.value)
        if isinstance(node, ast.Call) and node not in updated_namespaces:
            is_builtin = getattr(node.func, "id", None) in NAMESPACE_FUNCTIONS
            reads_module = getattr(node.func, "id", None) == "globals" or not node.args
            receives_class = any(getattr(item, "id", None) in class_names for item in node.args)
            is_type_check = getattr(node.func, "id", None) in ("isinstance", "issubclass", "super")
            return (is_builtin and reads_module) or (receives_class and not is_type_check)
        is_own_module = isinstance(node, ast.Subscript) and "'__name__'" in ast.dump(node.slice)
        return is_own_module and None in owners

    observers.add_matching_code(path, is_enumeration, "a name")
    for statement in flatten_functions(parse_file(observers.root, path).body):
        if isinstance(statement.node, ast.ClassDef) and statement.node.name in class_names:
            for function in list_outer_functions(statement.node):
                observers.add_function(path, function, f"the class {statement.node.name}")


def compare_files(old_root: str, new_root: str, path: str) -> dict[str, object]:
    old = list(flatten_block(parse_file(old_root, path).body))
    with warnings.catch_warnings():
        # Every importer that compiles the file would see the warning.
        warnings.simplefilter("error")
        new_tree = parse_file(new_root, path)
        compile(new_tree, path, "exec", dont_inherit=True)
    new = list(flatten_block(new_tree.body))

    observers = Observers(old_root)
    removed, added = [], []
    signatures = [[statement.signature for statement in side] for side in (old, new)]
    matcher = difflib.SequenceMatcher(None, signatures[0], signatures[1], autojunk=False)
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if tag != "equal":
            removed += old[old_start:old_end]
            added += new[new_start:new_end]
            continue
        for before, after in zip(old[old_start:old_end], new[new_start:new_end]):
            is_function = isinstance(before.node, FUNCTION_TYPES)
            if is_function and ast.dump(before.node) != ast.dump(after.node):
                observers.add_function(path, before.node, f"{before.node.name}()")

    changed = removed + added
    redefined = set(map(identify_function, removed)) & set(map(identify_function, added)) - {None}
    redefined_names, other_names = set(), set()
    for statement in changed:
        if identify_function(statement) in redefined:
            redefined_names.update(list_bound_names(statement, True))
        else:
            other_names.update(list_bound_names(statement, False))
    for statement in removed:
        if isinstance(statement.node, FUNCTION_TYPES):
            observers.add_function(path, statement.node, f"{statement.node.name}()")
    observers.add_mentions(other_names, is_optional=False)
    observers.add_mentions(redefined_names, is_optional=True)
    if changed:
        add_enumerating_code(observers, path, {statement.owner for statement in changed})
        add_reflection_functions(observers)
    return {"observers": observers.list_functions(), "has_changed_names": bool(changed)}


def compare_directories(old_root: str, new_root: str, path: str) -> dict[str, object]:
    """An import finds a new module only by its name. It would have queried a removed one."""
    old_names, new_names = (os.listdir(os.path.join(root, path)) for root in (old_root, new_root))
    stems = {name.partition(".")[0] for name in set(new_names) - set(old_names)}
    observers = Observers(old_root)
    observers.add_mentions(
        set(filter(str.isidentifier, stems)) - {"__pycache__"}, is_optional=False
    )
    return {"observers": observers.list_functions(), "has_changed_names": False}


def add_reflection_functions(observers: Observers) -> None:
    """Adds the functions with which tests enumerate the names of other modules.

    doctest's finder is not among them, because it reads the source of the module that it searches.
    """
    for path, pattern in [
        ("Lib/inspect.py", "_?getmembers|classify_class_attrs"),
        ("Lib/test/support/__init__.py", "check__all__|detect_api_mismatch"),
    ]:
        for function in list_outer_functions(parse_file(observers.root, path)):
            if re.fullmatch(pattern, function.name):
                observers.add_function(path, function, "a name")


def main() -> None:
    warnings.simplefilter("ignore")
    old, new, path = sys.argv[1:]
    try:
        compare = compare_directories if os.path.isdir(os.path.join(old, path)) else compare_files
        result: object = {"attributed": compare(old, new, path)}
    except UnattributableChange as change:
        result = {"unattributable": str(change)}
    except SyntaxError as error:
        result = {"unattributable": f"the syntax at line {error.lineno}"}
    print(json.dumps(result))


main()
