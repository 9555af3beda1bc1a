use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

/// What decides how results are read and judged.
const VERDICT_INPUTS: [&str; 2] = ["src", "ci/known-failures.toml"];

fn main() {
    // The directories are embedded whole, and Cargo does not watch those by itself.
    for path in ["patches", "ci/workloads"].iter().chain(&VERDICT_INPUTS) {
        println!("cargo::rerun-if-changed={path}");
    }
    let mut hasher = DefaultHasher::new();
    for path in VERDICT_INPUTS {
        hash_files(Path::new(path), &mut hasher);
    }
    println!("cargo::rustc-env=CPATCH_SOURCE_HASH={:016x}", hasher.finish());
}

fn hash_files(path: &Path, hasher: &mut DefaultHasher) {
    let Ok(entries) = path.read_dir() else {
        return (path, std::fs::read(path).ok()).hash(hasher);
    };
    let mut children: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    children.sort();
    for child in children.iter().filter(|child| !child.ends_with("__pycache__")) {
        hash_files(child, hasher);
    }
}
