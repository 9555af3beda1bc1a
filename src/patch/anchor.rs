//! Finds the unique byte range of a file that a recipe's edit applies to.

use std::ops::Range;

use regex::{Captures, Regex};

#[derive(Debug, PartialEq, Eq)]
pub enum AnchorError {
    /// The number of definitions of the function, which is not 1.
    DefinitionCount(usize),
    /// The number of matches of the pattern, which is not 1.
    MatchCount(usize),
}

pub struct Anchor<'t> {
    pub span: Range<usize>,
    pub groups: Option<Captures<'t>>,
}

/// Returns the only match of `pattern` in `function`. Without `pattern`, the anchor is the complete
/// function; without `function`, all of `text` is searched.
pub fn find_anchor<'t>(
    text: &'t str,
    function: Option<&str>,
    pattern: Option<&Regex>,
) -> Result<Anchor<'t>, AnchorError> {
    let scope = match function {
        Some(name) => {
            take_single(find_definitions(text, name)).map_err(AnchorError::DefinitionCount)?
        }
        None => 0..text.len(),
    };
    let Some(pattern) = pattern else { return Ok(Anchor { span: scope, groups: None }) };
    let groups = take_single(pattern.captures_iter(&text[scope.clone()]).collect())
        .map_err(AnchorError::MatchCount)?;
    let matched = groups.get_match();
    Ok(Anchor {
        span: scope.start + matched.start()..scope.start + matched.end(),
        groups: Some(groups),
    })
}

/// Returns the only item of `found`, or else the number of items.
fn take_single<T>(mut items: Vec<T>) -> Result<T, usize> {
    if items.len() == 1 { Ok(items.remove(0)) } else { Err(items.len()) }
}

/// Finds the definitions of the C function `name` in PEP 7 style, where the name and the closing
/// brace start their lines. Each span includes the return type and any comment directly above it.
fn find_definitions(text: &str, name: &str) -> Vec<Range<usize>> {
    let find_span = |(start, _)| {
        let rest: &str = &text[start..];
        let is_prototype = rest[rest.find([';', '{'])?..].starts_with(';');
        let end = start + rest.find("\n}\n")? + "\n}\n".len();
        let separators = ["\n\n", "\n}\n", ";\n"];
        let span_start = separators
            .iter()
            .filter_map(|separator| Some(text[..=start].rfind(separator)? + separator.len()))
            .max();
        (!is_prototype).then_some(span_start.unwrap_or(0)..end)
    };
    text.match_indices(&format!("\n{name}(")).filter_map(find_span).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const C_SOURCE: &str = "static int\nwalk(int n);\n\n/* Walks. */\nstatic int\nwalk(int n)\n{\n    \
                        step();\n    return n;\n}\n\nint\nwalk_far(void)\n{\n    step();\n    step();\n}\n";

    fn find_anchor_text(
        function: Option<&str>,
        pattern: Option<&str>,
    ) -> Result<&'static str, AnchorError> {
        let pattern = pattern.map(|pattern| Regex::new(pattern).unwrap());
        find_anchor(C_SOURCE, function, pattern.as_ref()).map(|anchor| &C_SOURCE[anchor.span])
    }

    #[test]
    fn a_function_anchor_spans_the_definition_and_its_comment() {
        let expected = "/* Walks. */\nstatic int\nwalk(int n)\n{\n    step();\n    return n;\n}\n";
        assert_eq!(find_anchor_text(Some("walk"), None), Ok(expected));
    }

    #[test]
    fn a_pattern_must_match_exactly_once_in_its_function() {
        assert_eq!(find_anchor_text(Some("walk"), Some("step")), Ok("step"));
        assert_eq!(
            find_anchor_text(Some("walk_far"), Some("step")),
            Err(AnchorError::MatchCount(2))
        );
        assert_eq!(
            find_anchor_text(Some("walk_far"), Some("return")),
            Err(AnchorError::MatchCount(0))
        );
        assert_eq!(find_anchor_text(None, Some("step")), Err(AnchorError::MatchCount(3)));
        assert_eq!(
            find_anchor_text(Some("run"), Some("step")),
            Err(AnchorError::DefinitionCount(0))
        );
    }
}
