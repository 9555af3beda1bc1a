//! The binary against real CPython. Tests marked `ignore` are the long ones, which `ci/test --long` adds.

mod building;
mod check_verdicts;
mod checking;
mod confinement;
#[cfg(target_arch = "x86_64")]
mod coverage;
mod emulation;
mod false_passes;
mod faults;
mod generators;
mod host_setup;
mod installing;
mod integrity;
mod interrupts;
mod known_list;
mod logs;
mod matrix;
mod measuring;
mod recipes;
mod recovery;
mod reports;
mod reuse;
mod running;
mod selection;
mod server;
mod sources;
mod stacks;
mod support;
