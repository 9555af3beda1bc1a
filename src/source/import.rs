//! Writes many files into the object database, on all cores.

use std::path::PathBuf;
use std::sync::{Mutex, mpsc};

use anyhow::{Result, anyhow};
use git2::FileMode;

use super::objects::{Entry, Objects};
use crate::sys::process::check_interrupt;

/// Large enough to keep the writer threads busy, and small enough to limit memory use.
const QUEUE_LENGTH: usize = 16;

pub struct NewFile {
    pub path: PathBuf,
    pub mode: FileMode,
    pub content: Vec<u8>,
}

pub fn get_file_mode(permissions: u32) -> FileMode {
    if permissions & 0o100 == 0 { FileMode::Blob } else { FileMode::BlobExecutable }
}

/// Writes each file as a blob, and returns the entries in the order of `files`.
pub fn write_blobs(
    objects: &Objects,
    files: impl Iterator<Item = Result<NewFile>>,
) -> Result<Vec<(PathBuf, Entry)>> {
    let git_directory = objects.get_repository().path();
    let (sender, receiver) = mpsc::sync_channel::<(usize, NewFile)>(QUEUE_LENGTH);
    let receiver = Mutex::new(receiver);
    let run_writer = || -> Vec<Result<(usize, PathBuf, Entry)>> {
        let objects = Objects::open(git_directory);
        // Keep receiving after an error, or the sender would block forever.
        std::iter::from_fn(|| receiver.lock().ok()?.recv().ok())
            .map(|(index, file)| {
                let objects = objects.as_ref().map_err(|error| anyhow!("{error:#}"))?;
                Ok((index, file.path, objects.write_blob(&file.content, file.mode)?))
            })
            .collect()
    };
    std::thread::scope(|scope| {
        let core_count = std::thread::available_parallelism().map_or(1, usize::from);
        let writers: Vec<_> = (0..core_count.min(8)).map(|_| scope.spawn(run_writer)).collect();
        let sender = sender;
        for (index, file) in files.enumerate() {
            check_interrupt()?;
            sender
                .send((index, file?))
                .map_err(|_| anyhow!("the blob writer threads have exited"))?;
        }
        drop(sender);
        let entries = writers
            .into_iter()
            .flat_map(|writer| writer.join().expect("a blob writer thread panicked"));
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        entries.sort_by_key(|(index, ..)| *index);
        Ok(entries.into_iter().map(|(_, path, entry)| (path, entry)).collect())
    })
}
