//! Git's binary diffs: the complete file or a delta, compressed with zlib and encoded in base 85.

use std::io::Read;

use super::reader::{ParseResult, Reader};

const MAX_BYTES: usize = 64 << 20;
const BASE85_DIGITS: &[u8] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

#[derive(Clone, Debug)]
pub struct BinaryDiff {
    is_delta: bool,
    size: usize,
    /// Stored compressed, so that a small patch with many large files cannot exhaust memory.
    deflated: Vec<u8>,
}

impl BinaryDiff {
    /// Reads the `literal` or `delta` block at the current line of `reader`, if there is one.
    pub fn read(reader: &mut Reader) -> ParseResult<Option<Self>> {
        let header = reader.clone();
        let Some(size) = reader.consume_line("literal ").or_else(|| reader.consume_line("delta "))
        else {
            return Ok(None);
        };
        let size = str::from_utf8(size).ok().and_then(|size| size.parse().ok());
        let size = size.filter(|&size| size <= MAX_BYTES).ok_or_else(|| {
            header.create_error(format!(
                "the size is malformed or over the limit of {} MiB",
                MAX_BYTES >> 20
            ))
        })?;
        let mut deflated = Vec::new();
        while !reader.get_line().is_empty() {
            let bytes = decode_line(reader.get_line());
            deflated.extend(bytes.ok_or_else(|| reader.create_error("malformed binary data"))?);
            reader.advance();
        }
        reader.advance();
        let binary = Self { is_delta: header.starts_with("delta "), size, deflated };
        binary
            .inflate()
            .ok_or_else(|| header.create_error("the binary data is corrupt or truncated"))?;
        Ok(Some(binary))
    }

    /// Returns `None` if the delta does not match `base`, or its result exceeds `MAX_BYTES`.
    pub fn apply(&self, base: &[u8]) -> Option<Vec<u8>> {
        let data = self.inflate()?;
        if self.is_delta { apply_delta(base, &data) } else { Some(data) }
    }

    fn inflate(&self) -> Option<Vec<u8>> {
        let mut data = Vec::new();
        let decoder = flate2::read::ZlibDecoder::new(&self.deflated[..]);
        decoder.take(self.size as u64 + 1).read_to_end(&mut data).ok()?;
        (data.len() == self.size).then_some(data)
    }
}

/// The first character encodes the byte count; each following group of five digits encodes four
/// bytes.
fn decode_line(line: &[u8]) -> Option<Vec<u8>> {
    let (&length_character, digits) = line.split_first()?;
    let length = memchr::memchr(length_character, &BASE85_DIGITS[10..62])? + 1;
    if digits.len() != length.div_ceil(4) * 5 {
        return None;
    }
    let mut bytes = Vec::new();
    for group in digits.chunks(5) {
        let word = group.iter().try_fold(0u32, |word, &digit| {
            word.checked_mul(85)?.checked_add(memchr::memchr(digit, BASE85_DIGITS)? as u32)
        })?;
        bytes.extend(word.to_be_bytes());
    }
    bytes.truncate(length);
    Some(bytes)
}

fn apply_delta(base: &[u8], mut delta: &[u8]) -> Option<Vec<u8>> {
    let base_size = read_varint(&mut delta)?;
    let size = read_varint(&mut delta)?;
    if base_size != base.len() || size > MAX_BYTES {
        return None;
    }
    let mut result = Vec::with_capacity(size);
    while let Some(&opcode) = delta.split_off_first() {
        let chunk = if opcode & 0x80 == 0 {
            delta.split_off(..usize::from(opcode))?
        } else {
            let offset = read_sparse_integer(&mut delta, opcode & 0xf)?;
            let length = read_sparse_integer(&mut delta, opcode >> 4 & 0x7)?;
            base.get(offset..)?.get(..if length == 0 { 0x10000 } else { length })?
        };
        if result.len() + chunk.len() > size {
            return None;
        }
        result.extend_from_slice(chunk);
    }
    (result.len() == size).then_some(result)
}

fn read_varint(data: &mut &[u8]) -> Option<usize> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let byte = *data.split_off_first()?;
        value |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

/// Reads a little-endian integer of which only the bytes flagged in `byte_mask` are stored.
fn read_sparse_integer(data: &mut &[u8], byte_mask: u8) -> Option<usize> {
    (0..4).filter(|byte_index| byte_mask >> byte_index & 1 == 1).try_fold(0, |value, byte_index| {
        Some(value | usize::from(*data.split_off_first()?) << (8 * byte_index))
    })
}
