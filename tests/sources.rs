//! Sources from git servers, clones and working trees, on miniature repositories. Nothing is built.

#[path = "sources/credentials.rs"]
mod credentials;
#[path = "sources/fixture.rs"]
mod fixture;
#[path = "sources/history.rs"]
mod history;
#[path = "sources/working_tree.rs"]
mod working_tree;
