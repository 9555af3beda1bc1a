use std::path::Path;

use super::*;
use crate::build::probes::format_flags;

const SOURCE: &str = r#"
#define LIMIT 10
void _PyErr_BadInternalCall(const char *file, int line);
int exported_value = 1;
static const int table[] = {1, 2, 3, 5};
static int add_one(int value) { return value + 1; }
int call_inlined(int value) { return add_one(value); }
int use_macro(int value) { return value > LIMIT; }
int read_table(int index) { return table[index]; }
const char *get_text(void) { return "first"; }
double scale(double value) { return value * 2.5; }
void report_line(void) { _PyErr_BadInternalCall(__FILE__, __LINE__); }
"#;

fn compile_object(source: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("unit.c"), source).unwrap();
    let header = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/build/probes/probe.h");
    std::fs::copy(header, directory.path().join("probe.h")).unwrap();
    let command = format!("gcc -O2 -g -fPIC {} -c unit.c", format_flags(Path::new("probe.h")));
    duct::cmd!("sh", "-c", command).dir(directory.path()).run().unwrap();
    std::fs::read(directory.path().join("unit.o")).unwrap()
}

#[test]
fn each_edit_is_attributed_to_the_functions_that_can_observe_it() {
    let old = compile_object(SOURCE);
    let is_moved_line =
        |path: &str, old_line, new_line| path == "unit.c" && old_line + 1 == new_line;
    for (old_text, new_text, expected) in [
        ("#define", "/* A comment. */\n#define", ""),
        ("int use_macro", "int PyNew(void) { return 7; } int use_macro", ""),
        ("value + 1", "value + 2", "call_inlined"),
        ("LIMIT 10", "LIMIT 11", "use_macro"),
        ("3, 5}", "3, 6}", "read_table"),
        ("first", "other", "get_text"),
        ("2.5", "3.5", "scale"),
        ("__LINE__", "__LINE__ + 2", "report_line"),
        ("int use_macro", "static int use_macro", "use_macro"),
        ("exported_value = 1", "exported_value = 2", "error: the data of exported_value"),
        ("int use_macro", "void sync(void) {} int use_macro", "error: the global symbol sync"),
        (
            "int use_macro",
            "__attribute__((constructor)) static void run(void) { _PyErr_BadInternalCall(0, 0); } int use_macro",
            "error: a constructor",
        ),
    ] {
        let new = compile_object(&SOURCE.replace(old_text, new_text));
        let description = match list_changed_functions(&old, &new, &is_moved_line) {
            Ok(functions) => Vec::from_iter(functions).join(" "),
            Err(error) => format!("error: {error}"),
        };
        assert_eq!(description, expected, "{new_text}");
    }
}
