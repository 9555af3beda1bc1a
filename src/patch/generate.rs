//! Applies a recipe's edits to a tree.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use git2::Oid;
use regex::{Captures, regex};

use super::anchor::{AnchorError, find_anchor};
use super::recipe::{Edit, EditPosition, Recipe};
use crate::bail_with_code;
use crate::config::document::Pattern;
use crate::source::objects::{Changes, Objects};

pub enum RecipeResult {
    Changed(Oid),
    Upstream,
    /// The message describes the anchor that was not found exactly once.
    AnchorNotFound(String),
}

type Values<'r> = BTreeMap<&'r str, &'r str>;

pub fn apply_recipe(objects: &Objects, tree: Oid, recipe: &Recipe) -> Result<RecipeResult> {
    let file_matches = |file: &Path, pattern: &Pattern| -> Result<bool> {
        let content = objects.read_file(tree, file)?.unwrap_or_default();
        Ok(pattern.0.is_match(&String::from_utf8_lossy(&content)))
    };
    for marker in &recipe.manifest.upstream {
        if file_matches(&marker.file, &marker.pattern)? {
            return Ok(RecipeResult::Upstream);
        }
    }
    let mut values = Values::new();
    for (name, choices) in &recipe.manifest.values {
        for choice in choices.iter().map(|choice| choice.get_ref()) {
            let condition = choice.file.as_deref().zip(choice.pattern.as_ref());
            if condition.map_or(Ok(true), |(file, pattern)| file_matches(file, pattern))? {
                values.insert(name, &choice.value);
                break;
            }
        }
    }

    let mut files = BTreeMap::new();
    for (edit, text) in
        recipe.manifest.edits.iter().map(|edit| edit.get_ref()).zip(&recipe.edit_texts)
    {
        let function = edit
            .function
            .as_ref()
            .map(|name| expand_template(recipe, name, &values, None))
            .transpose()?;
        let report_anchor_error = |cause: &str| {
            Ok(RecipeResult::AnchorNotFound(format_anchor_error(
                recipe,
                edit,
                function.as_deref(),
                cause,
            )))
        };
        if !files.contains_key(&edit.file) {
            let Some(entry) = objects.find_entry(tree, &edit.file)? else {
                return report_anchor_error("the file does not exist");
            };
            let Ok(content) = String::from_utf8(objects.read_blob(entry.blob)?) else {
                return report_anchor_error("the file is not UTF-8");
            };
            files.insert(edit.file.clone(), (entry.mode, content));
        }
        let (_, content) = files.get_mut(&edit.file).expect("just inserted");
        let anchor = match find_anchor(
            content,
            function.as_deref(),
            edit.pattern.as_ref().map(|pattern| &pattern.0),
        ) {
            Ok(anchor) => anchor,
            Err(AnchorError::DefinitionCount(count)) => {
                return report_anchor_error(&format!(
                    "the function is defined {count} times, not once"
                ));
            }
            Err(AnchorError::MatchCount(count)) => {
                return report_anchor_error(&format!(
                    "the pattern matches {count} times, not once"
                ));
            }
        };
        let text = expand_template(recipe, text, &values, anchor.groups.as_ref())?;
        let span = match edit.position {
            EditPosition::Replace => anchor.span,
            EditPosition::Before => anchor.span.start..anchor.span.start,
            EditPosition::After => anchor.span.end..anchor.span.end,
        };
        content.replace_range(span, &text);
    }

    let changes = files.into_iter().map(|(path, (mode, content))| {
        Ok((path, Some(objects.write_blob(content.as_bytes(), mode)?)))
    });
    let patched_tree = objects.apply_changes(tree, &changes.collect::<Result<Changes>>()?)?;
    if patched_tree == tree {
        bail_with_code!(BadInput, "recipe {} changes nothing", recipe.name);
    }
    Ok(RecipeResult::Changed(patched_tree))
}

/// Replaces each `${name}` in `template` with the named group in `groups`, or else the entry in
/// `values`.
fn expand_template(
    recipe: &Recipe,
    template: &str,
    values: &Values,
    groups: Option<&Captures>,
) -> Result<String> {
    let mut unknown_name = None;
    let expanded =
        regex!(r"\$\{([A-Za-z0-9_]+)\}").replace_all(template, |placeholder: &Captures| {
            let name = &placeholder[1];
            let group = groups.and_then(|groups| groups.name(name)).map(|group| group.as_str());
            group.or(values.get(name).copied()).map(str::to_owned).unwrap_or_else(|| {
                unknown_name = Some(name.to_owned());
                String::new()
            })
        });
    match unknown_name {
        Some(name) => bail_with_code!(
            BadInput,
            "recipe {}: ${{{name}}} is neither a value nor a named group",
            recipe.name
        ),
        None => Ok(expanded.into_owned()),
    }
}

fn format_anchor_error(
    recipe: &Recipe,
    edit: &Edit,
    function: Option<&str>,
    cause: &str,
) -> String {
    let supported_revisions = recipe.manifest.revisions.as_ref();
    format!(
        "cannot locate the anchor: {cause}\n  recipe:   {}\n  file:     {}\n  function: {}\n  pattern:  {}\n{}",
        recipe.name,
        edit.file.display(),
        function.unwrap_or("(the entire file)"),
        edit.pattern.as_ref().map_or("(the entire function)", |pattern| pattern.0.as_str()),
        supported_revisions.map_or("Adapt the recipe to this revision".into(), |range| {
            format!("The recipe is written for {range}. Choose such a revision, or adapt a copy of the recipe")
        }),
    )
}
