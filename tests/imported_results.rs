//! `cpatch triage` on small logs and JUnit files.

mod imported_results {
    mod cases;
    mod fixture;
    mod junit;
    mod runs;
}
