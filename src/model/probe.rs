//! The function map: shared memory in which an interpreter with probes sets one byte, or *slot*,
//! for each Python or C function that it enters. `build/probes/probe.c` computes the same slots.
//!
//! Two functions can have the same slot. That makes a test rerun needlessly, and never hides one.

use std::ops::BitOrAssign;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use roaring::RoaringBitmap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The tracer answers an `open` of this path with the map. Without a tracer the call fails, and the
/// probes do nothing. Any other access to the path reports that a process could not use the map.
pub const MAP_PATH: &str = "/proc/cpatch-function-map";
/// An access to this path announces that importlib makes the thread's next directory listing.
pub const IMPORT_LISTING_PATH: &str = "/proc/cpatch-import-listing";
/// The size of the sparse file that holds the map.
pub const MAP_SIZE: u32 = 1 << 29;
/// The slots of Python functions come first.
const PYTHON_SLOT_COUNT: u32 = 1 << 22;
const PAGE_SIZE: u64 = 4096;
/// The slots of a binary start at one of this many pages. It is prime.
const FIRST_PAGE_COUNT: u64 = 65521;
/// The section of a binary that has one byte for each of its functions.
pub const FLAG_SECTION: &str = "cpatch_flags";

/// Returns the slot of the Python function that starts at `first_line` of a file whose last path
/// component is `file_name`. Module-level code has line 0.
pub fn compute_python_slot(file_name: &str, first_line: u32) -> u32 {
    let words = file_name.chars().map(u32::from).chain([first_line]);
    let hash = words.fold(0x811c_9dc5, |hash: u32, word| (hash ^ word).wrapping_mul(0x0100_0193));
    hash % PYTHON_SLOT_COUNT
}

/// Returns the slot of the flag at `flag_index` in a binary whose code ends at `text_size`.
pub fn compute_native_slot(text_size: u64, flag_index: u64) -> u32 {
    PYTHON_SLOT_COUNT + (text_size % FIRST_PAGE_COUNT * PAGE_SIZE + flag_index) as u32
}

/// The slots that a run has set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slots(RoaringBitmap);

impl Slots {
    pub fn insert(&mut self, slot: u32) {
        self.0.insert(slot);
    }

    pub fn contains(&self, slot: u32) -> bool {
        self.0.contains(slot)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl BitOrAssign for Slots {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Serialize for Slots {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        self.0.serialize_into(&mut bytes).map_err(serde::ser::Error::custom)?;
        serializer.serialize_str(&STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Slots {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error;
        let bytes = STANDARD.decode(String::deserialize(deserializer)?).map_err(Error::custom)?;
        RoaringBitmap::deserialize_from(&bytes[..]).map(Self).map_err(Error::custom)
    }
}
