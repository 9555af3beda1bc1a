//! Reads the text files that users write, and reports errors with their location.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::Result;
use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::{Regex, RegexBuilder};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};

use crate::bail_with_code;
use crate::model::error::Exit;
use crate::model::event::emit_status;

const SIZE_LIMIT: u64 = 16 << 20;

/// A file's text with `\n` line endings, and the name to use in error messages.
pub struct Document {
    pub name: String,
    pub text: String,
}

impl Document {
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.into(), text }
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::read_with_size_limit(path, SIZE_LIMIT)
    }

    pub fn read_with_size_limit(path: &Path, limit: u64) -> Result<Self> {
        let name = path.display().to_string();
        if path.metadata().is_ok_and(|metadata| metadata.len() > limit) {
            bail_with_code!(BadInput, "{name} is larger than the limit of {} MiB", limit >> 20);
        }
        let mut bytes = Vec::new();
        let result = File::open(path).and_then(|file| create_decoder(file).read_to_end(&mut bytes));
        if let Err(error) = result {
            bail_with_code!(BadInput, "cannot read {name}: {error}");
        }
        match str::from_utf8(&bytes) {
            Ok(text) => Ok(Self::new(name, text)),
            Err(error) => {
                let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
                bail_with_code!(
                    BadInput,
                    "{name}:{line}: this line is not UTF-8; save the file as UTF-8"
                )
            }
        }
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T> {
        toml::from_str(&self.text)
            .map_err(|error| self.create_error_at(error.span().unwrap_or(0..0), error.message()))
    }

    /// Returns an error that shows the file, the line and a caret under `span`.
    pub fn create_error_at(&self, span: Range<usize>, message: &str) -> anyhow::Error {
        let snippet = Snippet::source(&self.text)
            .path(&self.name)
            .annotation(AnnotationKind::Primary.span(span));
        let report = [Level::ERROR.no_name().primary_title(message).element(snippet)];
        Exit::BadInput.to_error(Renderer::plain().render(&report))
    }
}

/// Converts UTF-16 with a byte order mark, as PowerShell writes it, and passes other input through.
pub fn create_decoder(reader: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(reader)
}

/// A regular expression in a TOML file. `^` and `$` match at every line.
#[derive(Clone, Debug)]
pub struct Pattern(pub Regex);

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        compile_pattern(&String::deserialize(deserializer)?).map(Self).map_err(create_pattern_error)
    }
}

/// A [`Pattern`] that is compiled on first use, because that can take 100 KB.
#[derive(Clone, Debug)]
pub struct LazyPattern {
    text: String,
    regex: OnceLock<Option<Regex>>,
}

impl LazyPattern {
    /// A pattern that exceeds the compiler's size limit matches nothing.
    pub fn is_match(&self, text: &str) -> bool {
        let regex = self.regex.get_or_init(|| {
            let report_error = |error: &_| emit_status(format!("`{}`: {error}", self.text));
            compile_pattern(&self.text).inspect_err(report_error).ok()
        });
        regex.as_ref().is_some_and(|regex| regex.is_match(text))
    }
}

impl<'de> Deserialize<'de> for LazyPattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        regex_syntax::parse(&text).map_err(create_pattern_error)?;
        Ok(Self { text, regex: OnceLock::new() })
    }
}

fn compile_pattern(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).multi_line(true).build()
}

fn create_pattern_error<E: serde::de::Error>(error: impl ToString) -> E {
    let error = error.to_string();
    let cause = error.rsplit("error: ").next().unwrap_or(&error);
    E::custom(format!("bad regular expression: {cause}"))
}

/// Reads `"a"` or `["a", "b"]`.
pub fn one_or_many<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    let values = match toml::Value::deserialize(deserializer)? {
        toml::Value::Array(values) => values,
        value => vec![value],
    };
    let convert =
        |value: toml::Value| value.try_into().map_err(|error| D::Error::custom(error.message()));
    values.into_iter().map(convert).collect()
}
