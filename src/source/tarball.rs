//! Release archives. Members are written directly to the object database, never to their own paths,
//! so none can be written outside a directory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use git2::{FileMode, Oid};
use sha2::{Digest, Sha256};
use tar::EntryType;

use super::Sources;
use super::import::{NewFile, get_file_mode, write_blobs};
use super::objects::Objects;
use crate::model::error::Exit;
use crate::model::event::Stage;

/// CPython unpacks to about 130 MB.
const MAX_TOTAL_BYTES: u64 = 2 << 30;
const MAX_MEMBER_BYTES: u64 = 256 << 20;

pub fn import_archive(sources: &Sources, path: &Path) -> Result<Oid> {
    sources.get_or_import_tree(&compute_sha256(path)?, || unpack_archive(sources.objects, path))
}

pub fn compute_sha256(path: &Path) -> Result<String> {
    let mut reader = BufReader::with_capacity(
        1 << 18,
        File::open(path).map_err(|error| create_read_error(path, error))?,
    );
    let mut digest = Sha256::new();
    while let chunk @ [_, ..] = reader.fill_buf()? {
        digest.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(hex::encode(digest.finalize()))
}

pub fn unpack_archive(objects: &Objects, path: &Path) -> Result<Oid> {
    const TYPICAL_FILE_COUNT: u64 = 4500;
    let stage = Stage::new("unpack", TYPICAL_FILE_COUNT);
    let mut archive = tar::Archive::new(open_decompressed(path)?);
    let mut hard_links = Vec::new();
    let mut total_bytes = 0;
    let members = archive.entries()?.filter_map(|member| {
        stage.advance(1);
        let read_within_limits = || {
            let member = member?;
            total_bytes += member.size();
            ensure!(member.size() <= MAX_MEMBER_BYTES, "a member is over the limit of 256 MiB");
            ensure!(total_bytes <= MAX_TOTAL_BYTES, "its content is over the limit of 2 GiB");
            read_member(member, &mut hard_links)
        };
        read_within_limits().map_err(|error| create_read_error(path, error)).transpose()
    });
    let mut files: BTreeMap<_, _> = write_blobs(objects, members)?.into_iter().collect();
    // The checksum comes after the last member.
    let mut trailer = archive.into_inner().take(MAX_MEMBER_BYTES);
    std::io::copy(&mut trailer, &mut std::io::sink())
        .map_err(|error| create_read_error(path, error))?;
    for (link, target) in hard_links {
        let entry = files
            .get(&target)
            .ok_or_else(|| create_read_error(path, "a hard link has no target"))?;
        files.insert(link, *entry);
    }
    let version_headers = files.keys().filter(|file| file.ends_with("Include/patchlevel.h"));
    let source_root = version_headers
        .min_by_key(|file| file.iter().count())
        .and_then(|file| file.parent()?.parent());
    let source_root =
        source_root.ok_or_else(|| super::create_not_cpython_error(&path.display().to_string()))?;
    let strip_source_root = |(file, entry): (&PathBuf, &_)| {
        Some((file.strip_prefix(source_root).ok()?.to_owned(), *entry))
    };
    let source_files =
        files.iter().filter_map(strip_source_root).filter(|(file, _)| !is_excluded(file));
    objects.write_tree(source_files).map_err(|error| create_read_error(path, error))
}

/// Whether `path` is git metadata or cached bytecode, which an archive of a used checkout may
/// contain.
fn is_excluded(path: &Path) -> bool {
    path.iter().any(|component| component == ".git" || component == "__pycache__")
}

fn open_decompressed(path: &Path) -> Result<Box<dyn Read>> {
    let mut file = BufReader::new(File::open(path)?);
    Ok(match file.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        [0xfd, b'7', b'z', ..] => Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(file)),
        _ => Box::new(file),
    })
}

fn read_member(
    mut member: tar::Entry<impl Read>,
    hard_links: &mut Vec<(PathBuf, PathBuf)>,
) -> Result<Option<NewFile>> {
    let path = validate_member_path(&member.path()?)?;
    let mut content = Vec::new();
    let mode = match member.header().entry_type() {
        EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
            member.read_to_end(&mut content)?;
            get_file_mode(member.header().mode()?)
        }
        EntryType::Symlink => {
            content = member.link_name_bytes().context("a link has no target")?.into();
            FileMode::Link
        }
        EntryType::Link => {
            let target = member.link_name()?.context("a link has no target")?;
            hard_links.push((path, validate_member_path(&target)?));
            return Ok(None);
        }
        _ => return Ok(None),
    };
    Ok(Some(NewFile { path, mode, content }))
}

fn validate_member_path(path: &Path) -> Result<PathBuf> {
    let components = path.components().filter(|component| *component != Component::CurDir);
    components
        .map(|component| match component {
            Component::Normal(name) => Ok(name),
            _ => bail!("its member {} lies outside the archive's directory", path.display()),
        })
        .collect()
}

fn create_read_error(path: &Path, cause: impl std::fmt::Display) -> anyhow::Error {
    let cause: String = format!("{cause:#}").chars().take(200).collect();
    Exit::BadInput.to_error(format!(
        "cannot read {} as a .tar, .tar.gz or .tar.xz archive: {cause}. Download it again, \
         or unpack it and give the directory",
        path.display()
    ))
}
