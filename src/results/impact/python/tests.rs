use super::*;
use crate::sys::files;

const MODULE: &str = r#"import os
LIMIT = 10
globals().update(os.environ)
def check(value):
    return value < LIMIT
@staticmethod
def scale(value, factor=2):
    """Multiplies."""
    return value * factor
class Parser:
    def __init__(self):
        self.items = []
class Color(Enum):
    RED = 1
def source_to_code(data):
    return compile(data)
"#;
const CLIENT: &str = r#"import module
def read_limit():
    return getattr(module, "LIMIT")
def probe_method(parser):
    return hasattr(parser, "reset")
"#;

/// Returns the observers of the edit to `MODULE`, or the reason why it is not attributed.
fn describe_edit(old_text: &str, new_text: &str) -> String {
    assert!(MODULE.contains(old_text), "{old_text}");
    let directory = tempfile::tempdir().unwrap();
    for (path, text) in [
        ("old/Lib/module.py", MODULE),
        ("new/Lib/module.py", &MODULE.replace(old_text, new_text)),
        ("old/Lib/client.py", CLIENT),
        ("old/Lib/inspect.py", ""),
        ("old/Lib/test/support/__init__.py", ""),
        ("old/Modules/native.c", "get_attribute(module, \"native_hook\");"),
    ] {
        files::replace_file(&directory.path().join(path), text.as_bytes()).unwrap();
    }
    let script = include_str!("../compare_python.py");
    let command = duct::cmd!("python3", "-c", script, "old", "new", "Lib/module.py");
    match serde_json::from_str(&command.dir(directory.path()).read().unwrap()).unwrap() {
        PythonComparison::Unattributable(change) => change,
        PythonComparison::Attributed { mut observers, .. } => {
            observers.sort();
            let format_observer = |(file, line, _): &(PathBuf, u32, String)| {
                format!("{}:{line}", file.file_stem().unwrap().display())
            };
            Vec::from_iter(observers.iter().map(format_observer)).join(" ")
        }
    }
}

#[test]
fn each_edit_is_attributed_to_the_code_that_can_observe_it() {
    for (old_text, new_text, expected) in [
        ("LIMIT = 10", "# A comment.\n\nLIMIT = (10)", ""),
        ("value < LIMIT", "value <= LIMIT", "module:4"),
        ("factor=2", "factor=3", "module:6"),
        ("Multiplies", "Scales", "module:6"),
        ("LIMIT = 10", "LIMIT = 11", "client:2 module:4"),
        ("items = []", "items = []\n    def reset(self): pass", "client:4 module:11"),
        ("LIMIT = 10", "LIMIT = compute()", "the statement at line 2"),
        ("LIMIT = 10", "LIMIT = 10; __all__ = []", "the statement at line 2"),
        ("RED = 1", "RED = 2", "the statement at line 14"),
        (
            "import os",
            "import os; native_hook = 1",
            "the name native_hook, which Modules/native.c uses,",
        ),
        ("compile(data)", "None", "source_to_code(), which produces cached bytecode,"),
        ("value < LIMIT", "value is 1", "the syntax at line 5"),
    ] {
        assert_eq!(describe_edit(old_text, new_text), expected, "{new_text}");
    }
}
