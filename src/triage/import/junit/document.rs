//! Converts a JUnit file, which may be truncated or concatenated, into one well-formed XML
//! document.

use std::io::{BufRead, ErrorKind};

use anyhow::{Result, ensure};
use quick_xml::errors::{Error, IllFormedError};
use quick_xml::events::Event;

/// Limits the recursion of the deserializer.
const MAX_DEPTH: usize = 64;

pub struct Document {
    /// The file's root elements inside one `<file>` element, so that none of them is ignored.
    pub xml: Vec<u8>,
    /// The file ends early, and `xml` has the cases that were complete.
    pub is_truncated: bool,
}

pub fn read_document(mut text: impl BufRead) -> Result<Document> {
    let mut content = Vec::new();
    let mut is_truncated = match text.read_to_end(&mut content) {
        Ok(_) => false,
        // A truncated gzip stream.
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => true,
        Err(error) => return Err(error.into()),
    };
    if let Some((length, end_tags)) = find_truncation(&content)? {
        content.truncate(length);
        content.extend(end_tags.bytes());
        is_truncated = true;
    }
    Ok(Document { xml: [b"<file>", &content[..], b"</file>"].concat(), is_truncated })
}

/// If `content` is truncated, returns its length up to the end of the last complete `testcase`,
/// and the end tags of the elements that are open there.
fn find_truncation(content: &[u8]) -> Result<Option<(usize, String)>> {
    let mut reader = quick_xml::Reader::from_reader(content);
    let mut end_tags: Vec<String> = Vec::new();
    let mut last_case = None;
    loop {
        let ends_case = match reader.read_event() {
            Ok(Event::Start(tag)) => {
                ensure!(
                    end_tags.len() < MAX_DEPTH,
                    "its elements are nested over {MAX_DEPTH} deep"
                );
                end_tags.insert(0, format!("</{}>", tag.name().as_ref()));
                false
            }
            Ok(Event::End(_)) => end_tags.remove(0) == "</testcase>",
            Ok(Event::Empty(tag)) => tag.name().as_ref() == "testcase",
            Ok(Event::Eof) if end_tags.is_empty() => return Ok(None),
            Ok(Event::Eof) => break,
            Ok(_) => false,
            Err(Error::Syntax(_) | Error::IllFormed(IllFormedError::UnclosedReference))
                if reader.buffer_position() as usize >= content.len() =>
            {
                break;
            }
            Err(error) => return Err(error.into()),
        };
        if ends_case {
            last_case = Some((reader.buffer_position() as usize, end_tags.concat()));
        }
    }
    ensure!(last_case.is_some(), "it is truncated before the end of its first test case");
    Ok(last_case)
}
