//! Parses the compiled C files and the warnings of each from make's output.

use std::collections::BTreeMap;
use std::path::Path;

use regex::regex;

/// Warnings by the path of the `.c` file, relative to the tree.
pub type Units = BTreeMap<String, Vec<String>>;

/// Returns the source file of `line`, if it is a compiler command.
pub fn parse_compiled_source(line: &str) -> Option<&str> {
    line.split_whitespace().find(|word| word.ends_with(".c")).filter(|_| line.contains(" -c "))
}

/// Adds the units in `output` to `inherited`. An incremental build keeps the inherited warnings of
/// the files that it does not recompile.
pub fn update_units(inherited: &Units, output: &str, root: &Path) -> Units {
    let output = output.replace(&format!("{}/", root.display()), "").replace("\\\n", " ");
    let normalize_path = |path: &str| path.trim_start_matches("./").to_owned();
    let mut compiled_units = Units::new();
    let mut current_unit = None;
    for line in output.lines() {
        if let Some(source) = parse_compiled_source(line) {
            compiled_units.insert(normalize_path(source), Vec::new());
            continue;
        }
        // A warning in a header is printed after the chain of includes that leads to it.
        if let Some(captures) =
            regex!(r"^(?:In file included from |\s+from )?(\S+\.c)[:,]").captures(line)
        {
            current_unit = Some(normalize_path(&captures[1]))
                .filter(|source| compiled_units.contains_key(source))
                .or(current_unit);
        }
        if let Some(warnings) = current_unit
            .as_ref()
            .and_then(|source| compiled_units.get_mut(source))
            .filter(|_| line.contains(": warning: "))
        {
            warnings.push(normalize_path(line));
        }
    }
    inherited.clone().into_iter().chain(compiled_units).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warnings_belong_to_the_file_being_compiled_until_it_is_compiled_again() {
        let output = "gcc -c -o Python/a.o ./Python/a.c\n\
                      gcc -c /tree/Modules/b.c -o b.o\n\
                      In file included from ./Include/x.h:3,\n                 from Python/a.c:1:\n\
                      ./Include/y.h:9:2: warning: one\n\
                      /tree/Modules/b.c:5:1: warning: two\n";
        let first = update_units(&Units::new(), output, Path::new("/tree"));
        assert_eq!(first["Python/a.c"], ["Include/y.h:9:2: warning: one"]);
        let second =
            update_units(&first, "gcc -c \\\n\t-o Python/a.o Python/a.c\n", Path::new("/copy"));
        assert_eq!(
            Vec::from_iter(second.into_values()),
            [vec!["Modules/b.c:5:1: warning: two"], vec![]]
        );
    }
}
