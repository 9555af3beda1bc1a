//! `cpatch doctor`.

use anyhow::Result;
use serde_json::json;

use super::Output;
use crate::jobs::doctor;
use crate::jobs::doctor::Dependency;
use crate::model::error::Exit;

pub(super) fn execute(output: Output) -> Result<Exit> {
    let dependencies = doctor::check_dependencies()?;
    let (present, missing): (Vec<_>, Vec<_>) =
        dependencies.iter().partition(|dependency| dependency.present);
    let present: Vec<_> = present.iter().map(|dependency| dependency.name.as_str()).collect();
    let mut text = format!("present: {}\n", present.join(", "));
    for Dependency { name, purpose, required, note, .. } in &missing {
        text +=
            &format!("{}: {name}, for {purpose}\n", if *required { "MISSING" } else { "missing" });
        if let Some(note) = note {
            text += &format!("  {note}\n");
        }
    }
    let format_install_command = |package_manager: &str, get_package: fn(&Dependency) -> &str| {
        let packages = missing
            .iter()
            .map(|dependency| get_package(dependency))
            .filter(|name| !name.is_empty());
        let packages = Vec::from_iter(packages).join(" ");
        (!packages.is_empty()).then(|| format!("sudo {package_manager} install {packages}"))
    };
    let apt = format_install_command("apt-get", |dependency| &dependency.apt);
    let dnf = format_install_command("dnf", |dependency| &dependency.dnf);
    if let Some(command) = &apt {
        text += &format!("on Debian or Ubuntu: {command}\n");
    }
    if let Some(command) = &dnf {
        text += &format!("on Fedora: {command}\n");
    }
    let can_build = !missing.iter().any(|dependency| dependency.required);
    text += if can_build {
        "This machine can build CPython.\n"
    } else {
        "This machine cannot build CPython.\n"
    };
    output.print_result(&json!({ "needs": dependencies, "apt": apt, "dnf": dnf }), text)?;
    Ok(if can_build { Exit::Success } else { Exit::NoVerdict })
}
