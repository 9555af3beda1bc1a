//! One of several partitions of a suite, each of which runs on its own machine.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub const MAX_SHARDS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    /// Starts at 1.
    pub index: usize,
    pub count: usize,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('/').map(|(index, count)| (index.parse(), count.parse())) {
            Some((Ok(index @ 1..), Ok(count @ ..=MAX_SHARDS))) if index <= count => {
                Ok(Self { index, count })
            }
            _ => Err(format!("a shard is I/N, as in 2/4, with 1 <= I <= N <= {MAX_SHARDS}")),
        }
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}
