//! Reports the environment variables that would affect a manual build, and that cpatch ignores.

use std::sync::Once;

use super::config::Config;
use crate::model::event::emit_status;
use crate::model::text::format_shell_command;
use regex::regex;

pub fn report_ignored_variables(config: &Config) {
    static REPORTED: Once = Once::new();
    REPORTED.call_once(|| {
        let arguments = config.get_arguments();
        for (name, value) in std::env::vars_os() {
            let name = name.to_string_lossy();
            if let Some(option) = suggest_option(&name, &value.to_string_lossy(), &arguments) {
                emit_status(format!(
                    "{name} in the environment is ignored; to use it, pass {option}"
                ));
            }
        }
    });
}

/// Returns the option that has the effect of the variable `name`, unless configure's `arguments`
/// already contain it.
fn suggest_option(name: &str, value: &str, arguments: &[String]) -> Option<String> {
    let configure_variable = regex!(
        r"(?x)^(CC|CXX|CPP|AR|ARFLAGS|LINKCC|B?LDSHARED|CCSHARED|LINKFORSHARED|OPT|LIBS|CONFIG_SITE
        |(BASE)?(C|CPP)FLAGS|LDFLAGS|(C|LD)FLAGS_NODIST|PKG_CONFIG(_LIBDIR)?|(ac|ax|py)_cv_\w+
        |(BZIP2|CURSES|GDBM|LIB[A-Z0-9]+|PANEL|TCLTK|X11|ZLIB)_(CFLAGS|LIBS))$"
    );
    let prefix_directories = |flag: &str| {
        let directories = value.split(':').filter(|directory| !directory.is_empty());
        Vec::from_iter(directories.map(|directory| format!("{flag}{directory}"))).join(" ")
    };
    let argument = match name {
        "CPATH" | "C_INCLUDE_PATH" => format!("CPPFLAGS={}", prefix_directories("-I")),
        "LIBRARY_PATH" => format!("LDFLAGS={}", prefix_directories("-L")),
        "EXTRA_CFLAGS" => format!("CFLAGS={value}"),
        _ if configure_variable.is_match(name) => format!("{name}={value}"),
        _ => return None,
    };
    if value.is_empty() || arguments.contains(&argument) {
        None
    } else if name == "CC" {
        Some(format_shell_command(["--cc", value]))
    } else {
        Some(format_shell_command(["--configure-arg", &argument]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_ignored_variable_maps_to_an_equivalent_option() {
        let arguments = ["CC=gcc".to_owned(), "OPT=-O1".to_owned()];
        for (name, value, expected) in [
            ("CC", "clang", Some("--cc clang")),
            ("CFLAGS", "-O1 -g", Some("--configure-arg 'CFLAGS=-O1 -g'")),
            ("LIBFFI_LIBS", "-lffi", Some("--configure-arg 'LIBFFI_LIBS=-lffi'")),
            ("CPATH", "/a:/b", Some("--configure-arg 'CPPFLAGS=-I/a -I/b'")),
            ("CC", "gcc", None),
            ("OPT", "-O1", None),
            ("LDFLAGS", "", None),
            ("EDITOR", "vi", None),
        ] {
            assert_eq!(suggest_option(name, value, &arguments).as_deref(), expected, "{name}");
        }
    }
}
