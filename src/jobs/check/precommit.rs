//! Reads the hooks of a revision's `.pre-commit-config.yaml`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use git2::Oid;
use regex::{Regex, regex};

use crate::source::objects::Objects;

const CONFIG_FILE: &str = ".pre-commit-config.yaml";

pub struct Hook {
    pub id: String,
    /// The raw YAML value of each key, including its continuation lines.
    fields: BTreeMap<String, String>,
}

impl Hook {
    /// The scalar value of `key`, without quotes or a block scalar indicator.
    pub fn get_field(&self, key: &str) -> Option<&str> {
        let value = self.fields.get(key)?.trim();
        let indicator_length =
            regex!(r"^[|>][-+]?\n").find(value).map_or(0, |indicator| indicator.len());
        Some(strip_quotes(value[indicator_length..].trim_start()))
    }

    /// The items of `args`, which is a flow sequence or a block sequence.
    pub fn get_arguments(&self) -> Vec<&str> {
        let Some(value) = self.get_field("args") else { return Vec::new() };
        let items = regex!(r#""[^"]*"|'[^']*'|[^\s,\[\]]+"#).find_iter(value);
        items.map(|item| strip_quotes(item.as_str())).filter(|item| *item != "-").collect()
    }

    /// Whether `path` matches the hook's `files` pattern and not its `exclude` pattern.
    pub fn applies_to(&self, path: &str) -> Result<bool> {
        let matches_pattern = |key: &str, default: bool| {
            let Some(pattern) = self.get_field(key) else { return anyhow::Ok(default) };
            let pattern = Regex::new(pattern).with_context(|| {
                format!("cannot compile the `{key}` pattern of hook {} in {CONFIG_FILE}", self.id)
            })?;
            Ok(pattern.is_match(path))
        };
        Ok(matches_pattern("files", true)? && !matches_pattern("exclude", false)?)
    }
}

fn strip_quotes(value: &str) -> &str {
    let strip = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    strip('\'').or(strip('"')).unwrap_or(value)
}

pub fn load_hooks(objects: &Objects, tree: Oid) -> Result<Vec<Hook>> {
    let config = objects.read_file(tree, CONFIG_FILE)?.unwrap_or_default();
    Ok(parse_hooks(&String::from_utf8_lossy(&config)))
}

/// Parses block mappings that start with `- id:`, as all of CPython's hooks do.
pub fn parse_hooks(config: &str) -> Vec<Hook> {
    let mut hooks: Vec<Hook> = Vec::new();
    // The column of the current hook's keys, or `None` between hooks.
    let mut key_column = None;
    let mut current_key = String::new();
    for line in config.lines() {
        let line = regex!(r"(^|\s)#.*").replace(line, "");
        if line.trim().is_empty() {
            continue;
        }
        if let Some(captures) = regex!(r"^(\s*-\s+)id:\s*(\S+)").captures(&line) {
            key_column = Some(captures[1].len());
            hooks.push(Hook { id: strip_quotes(&captures[2]).to_owned(), fields: BTreeMap::new() });
            continue;
        }
        let column = line.len() - line.trim_start().len();
        key_column = key_column.filter(|key_column| column >= *key_column);
        let Some(hook) = hooks.last_mut().filter(|_| key_column.is_some()) else { continue };
        match regex!(r"^\s*(\w+):(.*)").captures(&line) {
            Some(captures) if key_column == Some(column) => {
                current_key = captures[1].to_owned();
                hook.fields.insert(current_key.clone(), captures[2].trim().to_owned());
            }
            _ => *hook.fields.entry(current_key.clone()).or_default() += &format!("\n{line}"),
        }
    }
    hooks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hooks_keep_their_own_arguments_and_patterns() {
        let hooks = parse_hooks(
            "repos:
  - repo: first
    hooks:
      - id: ruff-check  # A comment.
        args: [--fix, '--config=Tools/.ruff.toml']
        files: '^Tools/'
        exclude: ^Tools/build/
      - id: ruff-format
        args:
        - --check
        files: |
          (?x)^(Doc/
          |Tools/wasm/)
  - repo: second
    files: ^Lib/
",
        );
        assert_eq!(hooks[0].id, "ruff-check");
        assert_eq!(hooks[0].get_arguments(), ["--fix", "--config=Tools/.ruff.toml"]);
        assert_eq!(hooks[1].get_arguments(), ["--check"]);
        for (path, expected) in [
            ("Tools/wasm/a.py", [true, true]),
            ("Tools/build/a.py", [false, false]),
            ("Doc/conf.py", [false, true]),
            ("Lib/os.py", [false, false]),
        ] {
            let actual = Vec::from_iter(hooks.iter().map(|hook| hook.applies_to(path).unwrap()));
            assert_eq!(actual, expected, "{path}");
        }
    }
}
