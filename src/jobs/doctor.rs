//! Detects which tools, libraries and kernel features are available, and their package names.

use anyhow::Result;
use serde::Serialize;

use crate::build::config::COMPILERS;
use crate::build::{emulation, libraries};
use crate::sys::process::environment::Environment;
use crate::sys::process::supervisor::Confinement;
use crate::sys::process::{Task, can_confine};
use crate::sys::temp_directory::TempDirectory;

/// Each row: alternative program names, purpose, apt packages, dnf packages, and whether it is required.
const TOOLS: [(&[&str], &str, &str, &str, bool); 7] = [
    (&COMPILERS, "any build", "build-essential", "gcc", true),
    (&["make"], "any build", "make", "make", true),
    (&["git"], "commits, branches and `check`", "git", "git", false),
    (&["pkg-config"], "finding libraries, from 3.11 on", "pkg-config", "pkgconf", false),
    (&["ccache"], "faster builds and tests", "ccache", "ccache", false),
    (
        &["autoconf"],
        "patches to configure.ac",
        "autoconf autoconf-archive",
        "autoconf autoconf-archive",
        false,
    ),
    (&["valgrind"], "massif and instruction counts in `measure`", "valgrind", "valgrind", false),
];

#[derive(Default, Serialize)]
pub struct Dependency {
    pub name: String,
    pub purpose: String,
    pub present: bool,
    pub required: bool,
    pub apt: String,
    pub dnf: String,
    pub note: Option<String>,
}

pub fn check_dependencies() -> Result<Vec<Dependency>> {
    let environment = Environment::from_allowlist();
    let mut dependencies =
        Vec::from(TOOLS.map(|(programs, purpose, apt, dnf, required)| Dependency {
            name: programs[0].to_owned(),
            purpose: purpose.to_owned(),
            present: programs.iter().any(|program| environment.find_program(program).is_some()),
            required,
            apt: apt.to_owned(),
            dnf: dnf.to_owned(),
            note: None,
        }));
    let probe_output = probe_headers(&environment)?;
    dependencies.extend(libraries::load_libraries()?.into_iter().map(|(module, library)| {
        Dependency {
            name: library.get_name().to_owned(),
            purpose: format!("the {module} module"),
            present: library
                .headers
                .iter()
                .any(|header| probe_output.contains(&format!("found \"{header}\""))),
            required: false,
            apt: library.apt,
            dnf: library.dnf,
            note: library.note,
        }
    }));

    let describe_feature = |name: &str, purpose: &str, present| Dependency {
        name: name.to_owned(),
        purpose: purpose.to_owned(),
        present,
        ..Dependency::default()
    };
    let supports = |isolated, traced| can_confine(Confinement { isolated, traced });
    dependencies.push(describe_feature(
        "network namespaces",
        "keeping tests off the network",
        supports(true, false)?,
    ));
    dependencies.push(describe_feature(
        "seccomp notification (Linux 5.19)",
        "reusing results",
        supports(false, true)?,
    ));
    if cfg!(all(target_os = "linux", target_arch = "x86_64")) {
        let is_on_path = |name: &&str| environment.find_program(name).is_some();
        let is_installed =
            is_on_path(&emulation::COMPILER) && emulation::EMULATORS.iter().any(is_on_path);
        let tools =
            describe_feature("a cross compiler and qemu-user", "--arch aarch64", is_installed);
        dependencies.push(Dependency { apt: emulation::list_apt_packages(), ..tools });
        let name = "user namespaces with binfmt_misc (Linux 6.7)";
        if is_installed {
            let is_working = emulation::find_working_emulator().is_ok();
            dependencies.push(describe_feature(name, "--arch aarch64", is_working));
        }
    }
    Ok(dependencies)
}

/// Returns preprocessor output that contains `found "name"` for each available library header.
fn probe_headers(environment: &Environment) -> Result<String> {
    let Some(compiler) = COMPILERS.iter().find_map(|name| environment.find_program(name)) else {
        return Ok(String::new());
    };
    let headers = libraries::list_headers()?.into_iter().flat_map(|(_, headers)| headers);
    let format_probe =
        |header| format!("#if __has_include(<{header}>)\nfound \"{header}\"\n#endif\n");
    let scratch = TempDirectory::create_in_tmp()?;
    let file = scratch.path().join("headers.c");
    std::fs::write(&file, headers.map(format_probe).collect::<String>())?;
    Ok(Task::new(compiler, environment).arg("-E").arg(file).read_stdout()?.unwrap_or_default())
}
