//! The named revisions of `ci/pins.toml`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use super::document::Document;

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Pin {
    Commit { commit: String },
    Release(Release),
}

#[derive(Deserialize)]
pub struct Release {
    pub archive: String,
    pub debian: String,
    pub sha256: String,
}

fn load_pins() -> Result<BTreeMap<String, Pin>> {
    Document::new("ci/pins.toml", include_str!("../../ci/pins.toml")).parse_toml()
}

pub fn find_pin(name: &str) -> Result<Option<Pin>> {
    Ok(load_pins()?.remove(name))
}

pub fn format_pin_names() -> String {
    load_pins().unwrap_or_default().into_keys().collect::<Vec<_>>().join(", ")
}

pub fn is_pin(name: &str) -> bool {
    matches!(find_pin(name), Ok(Some(_)))
}
