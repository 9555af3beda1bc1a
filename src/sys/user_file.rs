//! Writes the files that users name. Unlike a file of the store, such a path keeps its identity:
//! symbolic links, hard links, owner, mode, and being a FIFO or a device.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{OFlags, fcntl_setfl};

use super::process;
use crate::bail_with_code;
use crate::model::event;

/// Linux's limit on the symbolic links in one path.
const MAX_SYMLINKS: usize = 40;

/// Writes `content` to `path` with the effect of a shell redirect, and atomically where a rename
/// has that same effect. Missing parent directories are created.
pub fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    write_by_file_type(path, content).with_context(|| format!("cannot write {}", path.display()))
}

fn write_by_file_type(path: &Path, content: &[u8]) -> Result<()> {
    let metadata = match path.metadata() {
        Ok(metadata) => metadata,
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(replace_by_rename(&resolve_path(path)?, content, None)?);
        }
        Err(error) => return Err(error.into()),
    };
    if !metadata.is_file() {
        return Ok(open_stream(path, &metadata)?.write_all(content)?);
    }
    // A link such as /dev/stdout names an open descriptor, which a rename would not reach.
    let is_descriptor = list_link_chain(path)?.iter().any(|link| link.starts_with("/proc"));
    if metadata.nlink() != 1 || is_descriptor {
        return Ok(overwrite_in_place(path, content)?);
    }
    match replace_by_rename(&resolve_path(path)?, content, Some(&metadata)) {
        // The directory is read-only, the owner cannot be restored, or the file is a mount point.
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::PermissionDenied
                    | ErrorKind::ReadOnlyFilesystem
                    | ErrorKind::InvalidInput
                    | ErrorKind::ResourceBusy
            ) =>
        {
            Ok(overwrite_in_place(path, content)?)
        }
        result => Ok(result?),
    }
}

/// Opens a FIFO or a device. Waiting for a FIFO's reader polls, so that Ctrl-C can end it.
fn open_stream(path: &Path, metadata: &Metadata) -> Result<File> {
    loop {
        match File::options().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
        {
            Err(error)
                if metadata.file_type().is_fifo() && error.raw_os_error() == Some(libc::ENXIO) =>
            {
                process::sleep_poll_interval()?;
            }
            result => {
                let stream = result?;
                fcntl_setfl(&stream, OFlags::empty())?;
                return Ok(stream);
            }
        }
    }
}

fn replace_by_rename(target: &Path, content: &[u8], original: Option<&Metadata>) -> io::Result<()> {
    let mut staging_file = super::files::create_staging_file(target)?;
    if let Some(original) = original {
        fchown(staging_file.as_file(), Some(original.uid()), Some(original.gid()))?;
        staging_file.as_file().set_permissions(original.permissions())?;
    }
    staging_file.write_all(content)?;
    staging_file.as_file().sync_all()?;
    staging_file.persist(target)?;
    Ok(())
}

/// Writes the part beyond the current length first, so that a full disk leaves the old content.
fn overwrite_in_place(path: &Path, content: &[u8]) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    let old_length = file.metadata()?.len();
    let (head, tail) = content.split_at(content.len().min(old_length as usize));
    if let Err(error) = file.write_all_at(tail, old_length) {
        file.set_len(old_length)?;
        return Err(error);
    }
    file.write_all_at(head, 0)?;
    file.set_len(content.len() as u64)
}

/// The absolute form of `path` with symbolic links resolved in all but its last component.
/// Its directories need not exist.
pub fn resolve_parent(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        resolved = resolved.canonicalize().unwrap_or(resolved);
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    Ok(resolved)
}

/// The file that writing to `path` changes or creates, even through a dangling symbolic link.
pub fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    Ok(list_link_chain(path)?.pop().unwrap_or_default())
}

/// `path`, followed by the target of each symbolic link that it leads through.
fn list_link_chain(path: &Path) -> io::Result<Vec<PathBuf>> {
    let mut chain = Vec::new();
    let mut current = resolve_parent(path)?;
    while let Ok(target) = fs::read_link(&current) {
        if chain.len() == MAX_SYMLINKS {
            return Err(io::Error::from_raw_os_error(libc::ELOOP));
        }
        let next = resolve_parent(&current.with_file_name(target))?;
        chain.push(std::mem::replace(&mut current, next));
    }
    chain.push(current);
    Ok(chain)
}

/// Whether both paths name one file, through any symbolic or hard link. They need not exist.
pub fn is_same_file(left: &Path, right: &Path) -> bool {
    if let (Ok(left), Ok(right)) = (left.metadata(), right.metadata()) {
        return left.dev() == right.dev() && left.ino() == right.ino();
    }
    resolve_path(left).is_ok_and(|left| resolve_path(right).is_ok_and(|right| left == right))
}

/// Fails if one of `outputs` is one of `inputs` or another output. FIFOs and devices are exempt,
/// since writing to them destroys nothing.
pub fn check_outputs(outputs: &[&Path], inputs: &[PathBuf]) -> Result<()> {
    for (index, output) in outputs.iter().enumerate() {
        if output.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            continue;
        }
        let name = output.display();
        if let Some(input) = inputs.iter().find(|input| is_same_file(output, input)) {
            bail_with_code!(
                BadInput,
                "the output {name} would overwrite the input {}; choose another path",
                input.display()
            );
        }
        if outputs[..index].iter().any(|other| is_same_file(output, other)) {
            bail_with_code!(BadInput, "{name} is the path of two outputs; give each its own");
        }
    }
    Ok(())
}

/// Excludes other cpatch processes from updating `paths` until the result is dropped, whichever
/// store they use. The locks are on the directories, because a rename replaces a file's inode.
pub fn lock_files<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<Vec<File>> {
    // Sorted, so that two processes cannot deadlock.
    let mut directories = BTreeSet::new();
    for path in paths {
        directories.extend(resolve_path(path)?.parent().map(Path::to_owned));
    }
    let mut locks = Vec::new();
    for directory in directories {
        let lock = fs::create_dir_all(&directory).and_then(|()| File::open(&directory));
        let lock = lock.with_context(|| format!("cannot open {}", directory.display()))?;
        // NFS cannot lock a directory. That error is ignored, so that writing still works there.
        let is_held = || matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        if is_held() {
            event::emit_status(format!("waiting for the lock on {}", directory.display()));
            while is_held() {
                process::sleep_poll_interval()?;
            }
        }
        locks.push(lock);
    }
    Ok(locks)
}
