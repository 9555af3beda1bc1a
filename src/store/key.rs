//! Content hashes that identify the entries of the store.

use serde::Serialize;
use sha2::{Digest, Sha256};

/// The number of hex digits in a key. It is fixed, so that one build's path can be replaced with
/// another's in place.
pub const KEY_LENGTH: usize = 20;

/// Identifies this build of cpatch. It is part of the keys of results and verdicts, because a later
/// build may compute them differently.
pub const SOURCE_HASH: &str = env!("CPATCH_SOURCE_HASH");

pub fn hash_bytes(bytes: &[u8]) -> String {
    hex::encode(&Sha256::digest(bytes)[..KEY_LENGTH / 2])
}

pub fn compute_key(inputs: &impl Serialize) -> String {
    hash_bytes(&serde_json::to_vec(inputs).expect("the inputs of a key are serializable"))
}

pub fn is_key(name: &str) -> bool {
    name.len() == KEY_LENGTH && hex::decode(name).is_ok()
}
