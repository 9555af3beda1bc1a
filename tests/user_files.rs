//! Commands that write users' files lose no data. These tests use a fake source tree and build nothing.

mod user_files {
    mod known_record;
    mod outputs;
    mod stacks;
    mod upgrades;
    mod workspace;
}
