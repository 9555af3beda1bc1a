//! The result of applying each patch of a stack.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PatchState {
    #[default]
    Applied,
    Upstream,
    Conflict,
}

/// The changes to one file that a revision already has, although it lacks others of the patch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UpstreamPart {
    #[serde(serialize_with = "serialize_lossy")]
    pub file: PathBuf,
    /// 1-based. Empty if all the changes to `file` are upstream.
    pub hunks: Vec<usize>,
}

fn serialize_lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Display for UpstreamPart {
    fn fmt(&self, formatter: &mut Formatter) -> fmt::Result {
        let numbers = Vec::from_iter(self.hunks.iter().map(usize::to_string)).join(", ");
        let subject = match self.hunks.len() {
            0 => "every hunk is".to_owned(),
            1 => format!("hunk {numbers} is"),
            _ => format!("hunks {numbers} are"),
        };
        write!(formatter, "{}: {subject} upstream", self.file.display())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PatchStatus {
    pub name: String,
    pub state: PatchState,
    /// At least one hunk applied at an offset from its stated line.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "moved")]
    pub has_offset: bool,
    /// At least one file needed a three-way merge.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "merged")]
    pub is_merged: bool,
    /// The fuzz that it applied with or, after a conflict, that it would apply with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fuzz: Option<usize>,
    /// The earlier patches whose conflicts cause this one's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits_on: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstream_parts: Vec<UpstreamPart>,
    /// The conflict is that the file is not a valid patch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "invalid")]
    pub is_invalid: bool,
    /// The offsets of the hunks, or a description of the conflict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Returns the names of the patches that changed the tree.
pub fn list_applied_names(statuses: &[PatchStatus]) -> Vec<&str> {
    statuses
        .iter()
        .filter(|status| status.state == PatchState::Applied)
        .map(|status| status.name.as_str())
        .collect()
}

/// The statuses of a stack whose last patch does not apply.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.last().map_or(String::new(), |last| format!("{} does not apply: {}", last.name, last.notes.join("\n"))))]
pub struct PatchConflict(pub Vec<PatchStatus>);
