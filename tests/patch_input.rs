//! Patch files in the common formats, read from disk and applied to small trees.

mod patch_input {
    mod embedded;
    mod fixture;
    mod formats;
    mod fuzz;
    mod invalid_input;
    mod placement;
    mod properties;
    mod rewriting;
    mod saving;
}
