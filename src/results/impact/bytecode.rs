//! Finds the C functions that produce bytecode. A test that loads cached bytecode depends on them
//! without entering them.

use anyhow::{Context, Result};

use crate::model::event::Stage;
use crate::model::probe::Slots;
use crate::suite::Target;
use crate::sys::files;
use crate::sys::platform::{TRACE_FILE, Trace};
use crate::sys::process::Task;
use crate::sys::process::supervisor::Confinement;
use crate::sys::temp_directory::TempDirectory;

const CACHE_FILE: &str = "compiler-slots.json";

/// Returns the slots that `reference` sets when it compiles the library.
pub fn load_compiler_slots(reference: &Target) -> Result<Slots> {
    let cache_file = reference.metadata_directory.as_ref().map(|path| path.join(CACHE_FILE));
    if let Some(slots) = cache_file.as_deref().and_then(files::load_json) {
        return Ok(slots);
    }
    let _stage = Stage::new("trace the bytecode compiler", 1);
    let directory = TempDirectory::create_in_tmp()?;
    let trace_file = directory.path().join(TRACE_FILE);
    Task::new(&reference.python, &reference.environment.clone().allow_write(directory.path()))
        .args(["-I", "-S", "-W", "ignore", "-c", include_str!("compile_library.py")])
        .args([&reference.root.join("Lib"), &trace_file])
        .with_confinement(Confinement { isolated: false, traced: true })
        .run_logged(&directory.path().join("compile.log"), |_| {})?;
    let trace = files::load_json::<Trace>(&trace_file);
    let trace = trace.filter(|trace| !trace.is_incomplete && !trace.slots.is_empty());
    let slots = trace.context("a function that the bytecode compiler may use")?.slots;
    if let Some(cache_file) = cache_file {
        files::save_json(&cache_file, &slots)?;
    }
    Ok(slots)
}
