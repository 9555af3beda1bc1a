//! The recipes that are embedded in the binary.

use include_dir::{Dir, include_dir};

pub const DEFAULT_PATCHES: [&str; 2] = ["docstring-dedent", "annotation-compaction"];

pub static RECIPES: Dir = include_dir!("$CARGO_MANIFEST_DIR/patches");

pub fn list_recipe_names() -> Vec<String> {
    let mut names: Vec<_> =
        RECIPES.dirs().map(|directory| directory.path().display().to_string()).collect();
    names.sort();
    names
}
