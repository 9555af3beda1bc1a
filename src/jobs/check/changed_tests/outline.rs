//! Lists the top-level classes and the test functions of a Python file, without running it.

use std::collections::BTreeSet;

use regex::regex;

pub struct Class {
    pub name: String,
    /// The dotted names in its list of base classes.
    pub bases: Vec<String>,
    /// Its decorators, its header and its `setUp*` methods: the code that can skip all its cases.
    pub setup_code: String,
}

pub struct Function {
    /// `None` for a function at module level.
    pub class: Option<String>,
    pub name: String,
    /// Its decorators, header and body, without comments.
    pub code: String,
    /// Whether it is inside another function, or a later definition replaces it or its class.
    pub is_unreachable: bool,
    /// The line of the enclosing statement; 0 at module level.
    parent_line: usize,
    class_index: Option<usize>,
}

#[derive(Default)]
pub struct Outline {
    pub classes: Vec<Class>,
    pub functions: Vec<Function>,
    /// The file's statements, except the names that `def` statements define.
    references: String,
}

/// A compound statement that encloses the current one.
struct Block {
    indentation: usize,
    line: usize,
    scope: Scope,
}

#[derive(Clone, Copy)]
enum Scope {
    Module,
    Class(usize),
    Function(usize),
    /// A class nested in a class or in the given function. regrtest does not collect it.
    NestedClass(Option<usize>),
}

/// Splits `source` into logical lines without comments, each with its indentation.
fn split_statements(source: &str) -> Vec<String> {
    let tokens = regex!(
        r#"(?s)"""(?:\\.|[^\\])*?"""|'''(?:\\.|[^\\])*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|#[^\n]*|\\\n|[^"'\#\\\n()\[\]{}]+|."#
    );
    let mut statements = Vec::new();
    let mut statement = String::new();
    let mut bracket_depth = 0_usize;
    for token in tokens.find_iter(source) {
        match token.as_str() {
            "(" | "[" | "{" => bracket_depth += 1,
            ")" | "]" | "}" => bracket_depth = bracket_depth.saturating_sub(1),
            // Nested quotes in an f-string can unbalance the brackets. A definition resets them.
            "\n" if bracket_depth == 0
                || regex!(r"^ *(def|class) ").is_match(&source[token.end()..]) =>
            {
                bracket_depth = 0;
                statements.push(std::mem::take(&mut statement));
                continue;
            }
            comment if comment.starts_with('#') => continue,
            _ => {}
        }
        statement += token.as_str();
    }
    statements.push(statement);
    statements.retain(|statement| !statement.trim().is_empty());
    statements
}

impl Outline {
    pub fn parse(source: &str) -> Self {
        let mut outline = Self::default();
        let mut blocks: Vec<Block> = Vec::new();
        let mut decorators = String::new();
        let mut class_parent_lines = Vec::new();
        for (line, statement) in (1..).zip(split_statements(source)) {
            let indentation = statement.len() - statement.trim_start().len();
            let statement = statement.trim();
            blocks.retain(|block| block.indentation < indentation);
            let parent_line = blocks.last().map_or(0, |block| block.line);
            let mut scope = blocks.last().map_or(Scope::Module, |block| block.scope);
            let header = regex!(r"^(?:async )?(def|class) +(\w+)").captures(statement);
            let after_name = &statement[header.as_ref().map_or(0, |captures| captures[0].len())..];
            outline.references += after_name;
            outline.references.push('\n');
            if statement.starts_with('@') {
                decorators = format!("{decorators}{statement}\n");
                continue;
            }
            let code = format!("{}{statement}\n", std::mem::take(&mut decorators));
            match (header.as_ref().map(|captures| captures.extract().1), scope) {
                (Some(["class", name]), Scope::Module) => {
                    // A class that was used before its name is rebound may still be collected.
                    let is_unused =
                        outline.find_class(name).is_some() && !outline.is_referenced(name);
                    for function in outline.functions.iter_mut().filter(|_| is_unused) {
                        let is_sibling = function
                            .class_index
                            .is_some_and(|index| class_parent_lines[index] == parent_line);
                        function.is_unreachable |=
                            is_sibling && function.class.as_deref() == Some(name);
                    }
                    let bases = regex!(r"[\w.]+").find_iter(after_name);
                    let bases = bases.map(|base| base.as_str().to_owned()).collect();
                    scope = Scope::Class(outline.classes.len());
                    class_parent_lines.push(parent_line);
                    outline.classes.push(Class {
                        name: name.to_owned(),
                        bases,
                        setup_code: code.clone(),
                    });
                }
                (Some(["class", _]), Scope::Function(index)) => {
                    scope = Scope::NestedClass(Some(index))
                }
                (Some(["class", _]), Scope::Class(_)) => scope = Scope::NestedClass(None),
                (Some([_, name]), Scope::Module) => {
                    scope = outline.add_function(name, None, parent_line)
                }
                (Some([_, name]), Scope::Class(index)) => {
                    scope = outline.add_function(name, Some(index), parent_line)
                }
                // A test method that is indented too far, and so is local to the previous method.
                (Some([_, name]), Scope::Function(index))
                    if name.starts_with("test_") && statement.contains("(self") =>
                {
                    scope = outline.add_function(
                        name,
                        outline.functions[index].class_index,
                        parent_line,
                    );
                    outline.functions.last_mut().expect("add_function pushed it").is_unreachable =
                        true;
                }
                _ => {}
            }
            if let Scope::Function(index) | Scope::NestedClass(Some(index)) = scope {
                let function = &mut outline.functions[index];
                function.code += &code;
                if let Some(class_index) = function.class_index
                    && function.name.starts_with("setUp")
                {
                    outline.classes[class_index].setup_code += &code;
                }
            }
            blocks.push(Block { indentation, line, scope });
        }
        outline
    }

    fn add_function(
        &mut self,
        name: &str,
        class_index: Option<usize>,
        parent_line: usize,
    ) -> Scope {
        for earlier in &mut self.functions {
            earlier.is_unreachable |= earlier.parent_line == parent_line && earlier.name == name;
        }
        self.functions.push(Function {
            class: class_index.map(|index| self.classes[index].name.clone()),
            name: name.to_owned(),
            code: String::new(),
            is_unreachable: false,
            parent_line,
            class_index,
        });
        Scope::Function(self.functions.len() - 1)
    }

    pub fn find_class(&self, name: &str) -> Option<&Class> {
        self.classes.iter().rfind(|class| class.name == name)
    }

    /// Whether the identifier `name` occurs other than as the name of a definition.
    pub fn is_referenced(&self, name: &str) -> bool {
        let mut identifiers = self
            .references
            .split(|character: char| !character.is_alphanumeric() && character != '_');
        identifiers.any(|identifier| identifier == name)
    }

    /// The classes that inherit `method` from one of `roots`. `are_imported` says that `roots`
    /// are defined in another file, so that a local class with the same name is not one of them.
    pub fn find_subclasses(
        &self,
        roots: &BTreeSet<String>,
        are_imported: bool,
        method: Option<&str>,
    ) -> BTreeSet<String> {
        let mut subclasses = BTreeSet::new();
        for class in &self.classes {
            let is_inherited = |base: &String| match base.rsplit_once('.') {
                Some((_, name)) => are_imported && roots.contains(name),
                None if subclasses.contains(base) => true,
                None => roots.contains(base) && !(are_imported && self.find_class(base).is_some()),
            };
            // An override that calls `super()` still runs the inherited method.
            let replaces_method = self.functions.iter().any(|function| {
                function.class.as_ref() == Some(&class.name)
                    && Some(function.name.as_str()) == method
                    && !function.code.contains(&format!(".{}(", function.name))
            });
            if class.bases.iter().any(is_inherited) && !replaces_method {
                subclasses.insert(class.name.clone());
            }
        }
        subclasses
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_in_strings_and_nested_classes_are_not_listed() {
        let outline = Outline::parse(
            r#"
if True:
    @skip("a # b",
    )
    class Outer(base.Case):
        def test_a(self):  # It's a comment.
            code = '''
class Quoted:
    def test_quoted(self): pass
'''
            class Local:
                def test_local(self): pass
        async def test_b(self): pass
def test_c(): pass
"#,
        );
        let names =
            outline.functions.iter().map(|function| (function.class.as_deref(), &*function.name));
        assert_eq!(
            Vec::from_iter(names),
            [(Some("Outer"), "test_a"), (Some("Outer"), "test_b"), (None, "test_c")]
        );
        assert!(outline.functions[0].code.contains("test_local"));
        assert_eq!(outline.classes[0].bases, ["base.Case"]);
        assert!(outline.classes[0].setup_code.starts_with("@skip(\"a # b\""));
    }
}
