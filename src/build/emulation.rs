//! Builds for aarch64 on another architecture, with a cross compiler, a sysroot of arm64 libraries,
//! and qemu-user.
//!
//! configure is told that the build is native, and every aarch64 program runs under the emulator.
//! So configure's run-time checks give correct results, the patched interpreter itself freezes the
//! modules, and PGO training works unchanged.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;

use super::libraries;
use super::workspace::list_files;
use crate::bail_with_code;
use crate::model::error::Exit;
use crate::model::event::Stage;
use crate::model::target::Arch;
use crate::model::text::get_last_lines;
use crate::store::Store;
use crate::store::key::compute_key;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;
use crate::sys::process::supervisor::EMULATOR_VARIABLE;
use crate::sys::{files, platform};
use regex::regex;

const TARGET_TRIPLE: &str = "aarch64-linux-gnu";
pub const COMPILER: &str = "aarch64-linux-gnu-gcc";
pub const EMULATORS: [&str; 2] = ["qemu-aarch64-static", "qemu-aarch64"];
/// The approximate ratio of emulated to native test duration.
pub const SLOWDOWN_FACTOR: f64 = 6.0;
/// Some cases slow down far more than the average, above all those that start processes.
pub const MIN_IDLE_TIMEOUT: Duration = Duration::from_secs(360);

pub struct Emulation {
    pub emulator: PathBuf,
    sysroot: PathBuf,
}

impl Emulation {
    /// Returns `None` if `arch` is the native architecture.
    pub fn for_arch(arch: Arch, store: &Store, offline: bool) -> Result<Option<Self>> {
        if arch == Arch::NATIVE {
            return Ok(None);
        }
        if arch != Arch::Aarch64 {
            bail_with_code!(
                NoVerdict,
                "only aarch64 can be emulated; run this on an x86-64 machine"
            );
        }
        Ok(Some(Self {
            emulator: find_working_emulator()?,
            sysroot: get_or_create_sysroot(store, offline)?,
        }))
    }

    /// Links the paths of the sysroot's loader and libraries into each program, because tests start
    /// child processes with an empty environment.
    pub fn format_compiler_command(&self) -> String {
        let root = self.sysroot.display();
        let [lib_directory, usr_lib_directory] = self.get_library_directories();
        let linker_options =
            format!("--disable-new-dtags,-rpath={lib_directory}:{usr_lib_directory}");
        format!(
            "{COMPILER} --sysroot={root} -Wl,{linker_options},--dynamic-linker={lib_directory}/ld-linux-aarch64.so.1"
        )
    }

    pub fn format_configure_args(&self) -> Vec<String> {
        let root = self.sysroot.display();
        let [lib_directory, usr_lib_directory] = self.get_library_directories();
        vec![
            format!("--build={TARGET_TRIPLE}"),
            format!("--host={TARGET_TRIPLE}"),
            // setup.py does its own library search, in the directories of these two variables.
            format!("CPPFLAGS=-I{root}/usr/include/{TARGET_TRIPLE} -I{root}/usr/include"),
            format!("LDFLAGS=-L{usr_lib_directory} -L{lib_directory}"),
            format!("PKG_CONFIG_LIBDIR={usr_lib_directory}/pkgconfig"),
            format!("PKG_CONFIG_SYSROOT_DIR={root}"),
            // If pkg-config reported these directories for ffi.h, setup.py would not search the
            // architecture-specific one.
            format!("PKG_CONFIG_SYSTEM_INCLUDE_PATH={root}/usr/include:/usr/include"),
            "PKG_CONFIG_PATH=".to_owned(),
        ]
    }

    fn get_library_directories(&self) -> [String; 2] {
        ["lib", "usr/lib"]
            .map(|directory| format!("{}/{directory}/{TARGET_TRIPLE}", self.sysroot.display()))
    }
}

/// Returns the apt packages that emulation needs on this machine, separated by spaces.
pub fn list_apt_packages() -> String {
    let os_release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    format!("gcc-aarch64-linux-gnu libc6-dev-arm64-cross {}", select_qemu_package(&os_release))
}

/// Returns the package that has the statically linked emulators. After Debian 12 and Ubuntu 24.10
/// they are in `qemu-user`, and later releases have no `qemu-user-static`.
fn select_qemu_package(os_release: &str) -> &'static str {
    let older_release =
        regex!(r#"(?m)^\w+_CODENAME="?(bullseye|bookworm|focal|jammy|noble|oracular)\b"#);
    if older_release.is_match(os_release) { "qemu-user-static" } else { "qemu-user" }
}

pub fn find_working_emulator() -> Result<PathBuf> {
    let environment = Environment::from_allowlist();
    let emulator = EMULATORS.iter().find_map(|name| environment.find_program(name));
    let Some(emulator) = emulator.filter(|_| environment.find_program(COMPILER).is_some()) else {
        bail_with_code!(
            NoVerdict,
            "aarch64 needs a cross compiler and qemu-user here: `apt-get install {}`",
            list_apt_packages()
        );
    };
    let probe = Task::new("true", &environment.with_variable(EMULATOR_VARIABLE, &emulator))
        .run_unlogged(|_| {})?;
    if !probe.is_success() {
        bail_with_code!(
            NoVerdict,
            "emulation needs user namespaces and Linux 6.7, or qemu-aarch64 in the system's \
             binfmt_misc. {}",
            get_last_lines(&probe.output, 2)
        );
    }
    Ok(emulator)
}

fn get_or_create_sysroot(store: &Store, offline: bool) -> Result<PathBuf> {
    let libraries = libraries::load_libraries()?.into_values().filter(|library| library.emulated);
    let mut packages: Vec<_> = libraries.map(|library| library.apt).collect();
    packages.push("libc6-dev".to_owned());
    let root = store.get_make_safe_path("sysroots").join(compute_key(&packages));
    store.get_or_create("sysroot", &root, || {
        if offline {
            bail_with_code!(
                NoVerdict,
                "the arm64 libraries are not in the store yet. Run once without --offline"
            );
        }
        let _stage = Stage::new("fetch arm64 libraries", 1);
        let scratch = store.create_temp_directory()?;
        files::remove_directory(&root)?;
        fs::create_dir_all(&root)?;
        platform::unpack_arm64_packages(&packages, scratch.path(), &root).map_err(|error| {
            Exit::from_error(&error).to_error(format!(
                "cannot get the arm64 libraries, which needs apt sources that carry arm64, \
             as Debian's do:\n{error:#}"
            ))
        })?;
        relocate_absolute_symlinks(&root)
    })?;
    Ok(root)
}

/// Prefixes the target of each absolute symlink with `root`. Otherwise it would resolve to a
/// library of the host.
fn relocate_absolute_symlinks(root: &Path) -> Result<()> {
    for link in list_files(root, root).map(|path| root.join(path)) {
        if let Ok(Ok(target)) = fs::read_link(&link).as_ref().map(|path| path.strip_prefix("/")) {
            fs::remove_file(&link)?;
            symlink(root.join(target), link)?;
        }
    }
    if !root.join("lib").exists() {
        symlink("usr/lib", root.join("lib"))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_qemu_package_depends_on_the_release() {
        for (os_release, expected) in [
            ("ID=debian\nVERSION_CODENAME=bookworm\n", "qemu-user-static"),
            ("ID=linuxmint\nVERSION_CODENAME=wilma\nUBUNTU_CODENAME=noble\n", "qemu-user-static"),
            ("ID=debian\nVERSION_CODENAME=forky\n", "qemu-user"),
            ("ID=ubuntu\nVERSION_ID=\"26.04\"\nVERSION_CODENAME=resolute\n", "qemu-user"),
        ] {
            assert_eq!(select_qemu_package(os_release), expected, "{os_release}");
        }
    }
}
