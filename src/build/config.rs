//! The configure arguments of a build, and the properties of this machine that affect it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::emulation::Emulation;
use super::{ccache, libraries};
use crate::bail_with_code;
use crate::model::target::{Arch, Profile};
use crate::store::key::compute_key;
use crate::sys::platform;
use crate::sys::process::Task;
use crate::sys::process::environment::Environment;
use crate::sys::process::sandbox::{contains_private_files, find_installation_paths};
use crate::sys::process::supervisor::EMULATOR_VARIABLE;
use regex::regex;

/// Two builds with equal configurations differ only by their sources.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Config {
    pub profile: Profile,
    pub configure_args: Vec<String>,
    /// The compiler as configure will call it.
    pub cc: String,
    /// Fingerprints of the tools and libraries, by name, so that a cache miss can be explained.
    pub machine: BTreeMap<String, String>,
    /// Where the compiler finds the headers that are not CPython's.
    pub include_directories: Vec<PathBuf>,
    /// The path of `llvm-profdata`. Set for PGO builds with clang.
    pub profdata: Option<PathBuf>,
    /// The path of qemu. Set for aarch64 builds on another architecture.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub emulator: Option<PathBuf>,
}

/// Without `--cc`, the first of these that is installed.
pub const COMPILERS: [&str; 3] = ["gcc", "cc", "clang"];
/// The programs, other than the compiler, that configure and make find on `PATH`.
const BUILD_TOOLS: [&str; 6] = ["autoconf", "ccache", "ld", "make", "pkg-config", "python3"];
const INSTALL_ADVICE: &str =
    "Install them with `apt-get install build-essential` or `dnf install gcc make`";

impl Config {
    pub fn detect(
        profile: Profile,
        cc: Option<&str>,
        extra_args: &[String],
        environment: &Environment,
    ) -> Result<Self> {
        let cc_from_args = extra_args.iter().rev().find_map(|arg| arg.strip_prefix("CC="));
        let find_default_compiler =
            || COMPILERS.into_iter().find(|name| environment.find_program(name).is_some());
        let Some(command) = cc_from_args.or(cc).or_else(find_default_compiler) else {
            bail_with_code!(
                NoVerdict,
                "there is no C compiler on PATH. A build needs one, and make. {INSTALL_ADVICE}"
            );
        };
        let mut words = command.split_whitespace();
        let Some(compiler) = words.next().and_then(|name| environment.find_program(name)) else {
            bail_with_code!(
                NoVerdict,
                "the C compiler `{command}` was not found. Install it, or select another with --cc"
            );
        };
        let Some(make) = environment.find_program("make") else {
            bail_with_code!(
                NoVerdict,
                "`make` is not on PATH. A build needs it, and a C compiler. {INSTALL_ADVICE}"
            );
        };
        // This prints the compiler's version, target and include search path.
        let output = Task::new(&compiler, environment)
            .args(words)
            .args(["-E", "-v", "-xc", "/dev/null"])
            .with_working_directory(Path::new("/"))
            .capture_output()?;
        let description = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() {
            bail_with_code!(
                NoVerdict,
                "the C compiler {} does not work: {}\nFix it, or select another with --cc",
                compiler.display(),
                crate::model::text::get_last_lines(&description, 3)
            );
        }

        let version = regex!(r"(?m)^.*(?:gcc|clang) version .*$")
            .find(&description)
            .map_or("", |line| line.as_str().trim());
        let mut machine = BTreeMap::from([
            (
                "compiler".to_owned(),
                format!("{version} {}", compute_key(&(read_fingerprint(&compiler), &description))),
            ),
            (
                "binutils and make".to_owned(),
                compute_key(
                    &[environment.find_program("ld"), environment.find_program("as"), Some(make)]
                        .map(|tool| read_fingerprint(&tool?)),
                ),
            ),
            (
                "variables".to_owned(),
                compute_key(&Vec::from_iter(
                    environment
                        .clone()
                        .without_variables(&["PATH", "USER", "LOGNAME"])
                        .get_variables(),
                )),
            ),
        ]);
        let search_directories = list_search_directories(&description, extra_args);
        let mut headers = libraries::list_headers()?;
        headers
            .push(("libc".to_owned(), vec!["stdlib.h".to_owned(), "linux/version.h".to_owned()]));
        for (library, headers) in headers {
            let header_paths = search_directories
                .iter()
                .flat_map(|directory| headers.iter().map(|header| directory.join(header)));
            machine.insert(
                format!("headers for {library}"),
                compute_key(
                    &header_paths.filter_map(|path| read_fingerprint(&path)).collect::<Vec<_>>(),
                ),
            );
        }

        let profdata = if profile == Profile::Optimized && version.contains("clang") {
            Some(find_profdata(&compiler, environment)?)
        } else {
            None
        };
        let mut configure_args = platform::get_default_configure_args();
        configure_args.extend(extra_args.iter().filter(|arg| !arg.starts_with("CC=")).cloned());
        if let Some(arg) =
            extra_args.iter().find(|arg| regex!(r"^--enable-optimizations(=yes)?$").is_match(arg))
        {
            bail_with_code!(
                BadInput,
                "use --profile optimized instead of {arg}, so that cpatch reruns PGO training for each build"
            );
        }
        Ok(Self {
            profile,
            configure_args,
            cc: command.to_owned(),
            machine,
            include_directories: find_include_directories(&description, extra_args, environment),
            profdata,
            emulator: None,
        })
    }

    pub fn detect_emulated(
        profile: Profile,
        emulation: Emulation,
        extra_args: &[String],
    ) -> Result<Self> {
        let args = [&emulation.format_configure_args(), extra_args].concat();
        let mut config = Self::detect(
            profile,
            Some(&emulation.format_compiler_command()),
            &args,
            &Environment::from_allowlist(),
        )?;
        config
            .machine
            .insert("emulator".to_owned(), compute_key(&read_fingerprint(&emulation.emulator)));
        Ok(Self { emulator: Some(emulation.emulator), ..config })
    }

    pub fn get_arch(&self) -> Arch {
        if self.emulator.is_some() { Arch::Aarch64 } else { Arch::NATIVE }
    }

    pub fn is_gcc(&self) -> bool {
        self.machine.get("compiler").is_some_and(|description| description.starts_with("gcc "))
    }

    /// The compiler without its options.
    pub fn get_compiler_name(&self) -> &str {
        self.cc.split_whitespace().next().unwrap_or_default()
    }

    /// Confines `environment`, and allows what is needed to build this configuration and run the
    /// result.
    pub fn confine_for_build(&self, environment: Environment) -> Environment {
        self.confine_environment(environment, &[])
    }

    /// The same as [`Config::confine_for_build`], with `hidden_paths` unreadable.
    pub fn confine_environment(
        &self,
        environment: Environment,
        hidden_paths: &[PathBuf],
    ) -> Environment {
        let toolchain_paths = self.find_toolchain_paths(&environment);
        ccache::disable_ccache(environment)
            .with_optional_variable(EMULATOR_VARIABLE, self.emulator.as_ref())
            .allow_read(toolchain_paths)
            .deny_read(hidden_paths)
    }

    /// Returns the installation paths of the build tools, and the paths in the configure arguments.
    /// They may be in the home directory.
    pub fn find_toolchain_paths(&self, environment: &Environment) -> Vec<PathBuf> {
        let tools = BUILD_TOOLS.into_iter().chain([self.get_compiler_name()]);
        let tools =
            tools.filter_map(|name| environment.find_program(name)).chain(self.profdata.clone());
        let mut paths: Vec<_> = tools.flat_map(|tool| find_installation_paths(&tool)).collect();

        let mut settings = self.get_arguments();
        // An installation prefix is an output, and may be the home directory itself.
        settings.retain(|argument| !regex!(r"^--(exec-)?prefix=").is_match(argument));
        settings.extend(
            environment.get_variable("PKG_CONFIG_PATH").map(|value| value.to_string_lossy().into()),
        );
        let absolute_path = regex!(r"(?:^|[\s=,:]|-[BIL])(/[^\s=,:]+)");
        for captures in settings.iter().flat_map(|setting| absolute_path.captures_iter(setting)) {
            let path = PathBuf::from(&captures[1]);
            // PREFIX/lib/pkgconfig describes headers and libraries under PREFIX.
            if path.ends_with("pkgconfig") {
                paths.extend(find_installation_paths(&path));
            }
            paths.push(path);
        }
        paths.retain(|path| !contains_private_files(path));
        paths
    }

    pub fn get_arguments(&self) -> Vec<String> {
        let mut arguments = vec![format!("CC={}", self.cc)];
        arguments
            .extend(self.profdata.iter().map(|tool| format!("LLVM_PROFDATA={}", tool.display())));
        arguments.extend(match self.profile {
            Profile::Optimized => Some("--enable-optimizations".to_owned()),
            Profile::Release => None,
            Profile::Debug => Some("--with-pydebug".to_owned()),
        });
        arguments.extend(self.configure_args.iter().cloned());
        arguments
    }
}

/// Returns the size and mtime of `path`.
fn read_fingerprint(path: &Path) -> Option<(u64, i64)> {
    path.metadata().ok().map(|metadata| (metadata.size(), metadata.mtime()))
}

/// Returns the default search path in `description`, and the directories that `args` may add to it.
fn list_search_directories(description: &str, args: &[String]) -> Vec<PathBuf> {
    let default_directories = regex!(r"(?m)^ (/\S+)$")
        .captures_iter(description)
        .map(|captures| PathBuf::from(&captures[1]));
    let added_paths = args.iter().flat_map(|arg| regex!(r"(?:-I|=)(/[^\s=]+)").captures_iter(arg));
    default_directories
        .chain(added_paths.flat_map(|captures| {
            [PathBuf::from(&captures[1]), Path::new(&captures[1]).join("include")]
        }))
        .collect()
}

/// Returns the subset of [`list_search_directories`] that contains only headers, and pkg-config's
/// include directories.
fn find_include_directories(
    description: &str,
    args: &[String],
    environment: &Environment,
) -> Vec<PathBuf> {
    let mut directories = list_search_directories(description, &[]);
    // `make install` writes headers under the prefix, where the compiler does not look.
    for arg in args.iter().filter(|arg| !arg.starts_with("--prefix=")) {
        for captures in regex!(r"(-I|-isystem ?|=)(/[^\s=]+)").captures_iter(arg) {
            let path = PathBuf::from(&captures[2]);
            directories.push(if &captures[1] == "=" { path.join("include") } else { path });
        }
    }
    for path in environment.get_variable("PKG_CONFIG_PATH").iter().flat_map(std::env::split_paths) {
        if let Some(prefix) = path.ancestors().nth(2) {
            directories.push(prefix.join("include"));
        }
    }
    directories
}

/// Prefers the `llvm-profdata` in the directory of `compiler`, because the one on `PATH` may be of
/// another version.
fn find_profdata(compiler: &Path, environment: &Environment) -> Result<PathBuf> {
    let sibling = compiler.canonicalize()?.with_file_name("llvm-profdata");
    if sibling.is_file() {
        return Ok(sibling);
    }
    let Some(tool) = platform::find_developer_tool("llvm-profdata", environment) else {
        bail_with_code!(
            NoVerdict,
            "PGO with clang needs llvm-profdata. Install the `llvm` package, or use --profile release"
        );
    };
    Ok(tool)
}
