//! Decompresses and decodes a file of test results, and selects its parser.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{ImportedResults, junit, log};
use crate::config::document::create_decoder;

const MAX_DECODED_BYTES: u64 = 2 << 30;

pub fn read_file(path: &Path) -> Result<ImportedResults> {
    let file = File::open(path)?;
    ensure!(file.metadata()?.len() < MAX_DECODED_BYTES, "its size is over the limit of 2 GiB");
    let mut reader = BufReader::new(file);
    let decompressed: Box<dyn Read> = match reader.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(reader)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => {
            Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(reader))
        }
        [b'P', b'K', 3, 4, ..] => bail!("it is a zip archive; extract it, and pass the job's log"),
        _ => Box::new(reader),
    };
    let mut decoded = create_decoder(decompressed).take(MAX_DECODED_BYTES);
    let mut prefix = Vec::new();
    decoded.by_ref().take(256).read_to_end(&mut prefix)?;
    let trimmed_prefix = prefix.trim_ascii_start();
    let is_xml = trimmed_prefix.starts_with(b"<?xml") || trimmed_prefix.starts_with(b"<testsuite");
    let prefix = if is_xml { trimmed_prefix } else { &prefix };
    let mut text = BufReader::with_capacity(1 << 16, prefix.chain(&mut decoded));
    let results = if is_xml { junit::parse(&mut text) } else { log::parse(&mut text) };
    ensure!(decoded.limit() > 0, "its decoded size is over the limit of 2 GiB");
    results
}
