//! Compiles probes into a build, so that a traced test run can record the functions that it enters.
//! docs/performance.md describes what is recorded.
//!
//! The C probe comes from compiler flags. The Python probe needs edits to source files, which
//! exist only while make runs, so that tests and checks see the sources as they are.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::Oid;
use regex::bytes::Regex;
use regex::regex;

use super::config::Config;
use super::workspace;
use crate::model::target::Profile;
use crate::source::objects::Objects;
use crate::store::Store;
use crate::store::key::compute_key;
use crate::sys::files;

/// With the value `0`, no build has probes.
const ENABLE_VARIABLE: &str = "CPATCH_PROBES";
const HEADER: &str = include_str!("probe.h");
const DEFINITIONS: &str = include_str!("probe.c");
const DEFINITIONS_FILE: &str = "Objects/codeobject.c";
const DEALLOCATOR_ANCHOR: &str = r"\ncode_dealloc\(\w+ \*(\w+)\)\n\{";
const DEALLOCATOR_HOOK: &str = "${0} cpatch_forget_code(${1});";
const LISTING_FILE: &str = "Modules/posixmodule.c";
const LISTING_ANCHOR: &str = r"\n_posix_listdir\([^){]*\)\n\{";
const LISTING_HOOK: &str = "${0} _PyCpatch_announce_listing();";

/// The function that every execution of a code object passes through, newest revisions first: its
/// file, a pattern for its opening, and the expression for the code object.
const FRAME_HOOKS: [(&str, &str, &str); 4] = [
    ("Include/internal/pycore_interpframe.h", FRAME_INITIALIZER, "code"),
    ("Include/internal/pycore_frame.h", FRAME_INITIALIZER, "code"),
    (
        "Include/internal/pycore_frame.h",
        r"\n_PyFrame_InitializeSpecials\([^){]*PyFunctionObject \*func,[^){]*\)\n\{",
        "func->func_code",
    ),
    (
        "Python/ceval.c",
        r"\n_PyEval_EvalFrameDefault\([^){]*PyFrameObject \*f,[^){]*\)\n\{",
        "f->f_code",
    ),
];
const FRAME_INITIALIZER: &str = r"\n_PyFrame_Initialize\([^){]*PyCodeObject \*code,[^){]*\)\n\{";

/// Identifies the probes' sources in a build's cache key.
pub fn compute_probe_key() -> String {
    compute_key(&(HEADER, DEFINITIONS, FRAME_HOOKS, DEALLOCATOR_HOOK, LISTING_HOOK))
}

/// Whether probes work with `config`. They need GCC on x86-64 Linux and plain object files, and the
/// JIT can enter a function without the frame initializer.
pub fn supports_config(config: &Config) -> bool {
    let unsupported_option =
        regex!(r"lto|bolt|jit|saniti[sz]er?\b|tail-call|-pg\b|profiling|-m32|-static");
    let arguments = config.get_arguments();
    cfg!(all(target_os = "linux", target_arch = "x86_64"))
        && std::env::var_os(ENABLE_VARIABLE).is_none_or(|value| value != "0")
        && config.profile != Profile::Optimized
        && config.emulator.is_none()
        && config.is_gcc()
        && !arguments.iter().any(|argument| unsupported_option.is_match(argument))
}

/// Whether `tree` has the code that the probes are inserted into.
pub fn supports_tree(objects: &Objects, tree: Oid) -> bool {
    compute_edits(|path| objects.read_file(tree, path).ok().flatten()).is_some()
}

/// Writes the header into `store`, at a path that is the same for every build, and returns it.
pub fn install_header(store: &Store) -> Result<PathBuf> {
    let path = store.get_make_safe_path("shims").join(compute_key(&HEADER)).with_extension("h");
    if fs::read(&path).ok().as_deref() != Some(HEADER.as_bytes()) {
        files::replace_file(&path, HEADER.as_bytes())?;
    }
    Ok(path)
}

/// A section for each symbol lets the objects of two builds be compared symbol by symbol.
pub fn format_flags(header: &Path) -> String {
    format!("-pg -mfentry -ffunction-sections -fdata-sections -include {}", header.display())
}

/// Runs `compile` with the probes inserted into the sources under `root`. The files keep their
/// mtimes throughout, so make recompiles nothing on their account.
pub fn with_probes_inserted<T>(root: &Path, compile: impl FnOnce() -> Result<T>) -> Result<T> {
    let edits = compute_edits(|path| fs::read(root.join(path)).ok())
        .context("a generator changed the code that cpatch inserts its probes into")?;
    let write_file = |path: &str, content: &[u8]| {
        let file = root.join(path);
        let mtime = file.metadata()?.modified()?;
        // Confined code may have replaced the file with a symbolic link.
        files::replace_file(&file, content)?;
        workspace::set_mtime(&file, mtime)
    };
    edits.iter().try_for_each(|edit| write_file(edit.path, &edit.edited))?;
    let result = compile();
    edits.iter().try_for_each(|edit| write_file(edit.path, &edit.original))?;
    result
}

struct Edit {
    path: &'static str,
    original: Vec<u8>,
    edited: Vec<u8>,
}

/// No edit moves a line, so that compiler messages and debug information stay correct.
fn compute_edits(read_file: impl Fn(&str) -> Option<Vec<u8>>) -> Option<Vec<Edit>> {
    let insert_at_anchor = |path, anchor: &str, replacement: &str| {
        let original = read_file(path)?;
        let anchor = Regex::new(anchor).expect("the anchor is a valid constant");
        let edited = anchor.replace(&original, replacement.as_bytes()).into_owned();
        (anchor.find_iter(&original).count() == 1).then_some(Edit { path, original, edited })
    };
    let frame_edit = FRAME_HOOKS.into_iter().find_map(|(path, anchor, code)| {
        insert_at_anchor(path, anchor, &format!("${{0}} _PyCpatch_enter_code({code});"))
    })?;
    let mut code_edit = insert_at_anchor(DEFINITIONS_FILE, DEALLOCATOR_ANCHOR, DEALLOCATOR_HOOK)?;
    let declaration = b"static void cpatch_forget_code(void *code);\n#line 1\n";
    code_edit.edited = [declaration, &code_edit.edited[..], DEFINITIONS.as_bytes()].concat();
    // Without this edit, every listing of a directory counts as a read of it.
    let listing_edit = insert_at_anchor(LISTING_FILE, LISTING_ANCHOR, LISTING_HOOK);
    Some([frame_edit, code_edit].into_iter().chain(listing_edit).collect())
}
