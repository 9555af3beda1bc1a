//! A manifest of a finished directory's entries, by which later changes to it are detected.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use super::key::hash_bytes;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// Whether each entry is a directory, by its path relative to the root.
    entries: HashMap<String, bool>,
    files: Vec<FileState>,
}

#[derive(Serialize, Deserialize)]
struct FileState {
    path: EncodedPath,
    /// Size, mtime and mode, which must not change.
    attributes: (u64, i64, u32),
    /// Inode and ctime. While these are unchanged, so is the content, which need not be read.
    identity: (u64, i64, i64),
    /// The content hash, compared when `identity` differs, as it does in a store restored from a CI
    /// cache.
    digest: String,
}

/// JSON has no string for a path that is not UTF-8.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum EncodedPath {
    Text(String),
    Bytes(OsString),
}

impl EncodedPath {
    fn as_path(&self) -> &Path {
        match self {
            Self::Text(text) => Path::new(text),
            Self::Bytes(bytes) => Path::new(bytes),
        }
    }
}

/// How a directory differs from its manifest, when no listed file is modified or missing.
#[derive(Debug, Default, PartialEq)]
pub struct Comparison {
    /// Unlisted entries, relative to the directory. Those below an unlisted one are omitted.
    pub added_paths: Vec<PathBuf>,
    /// Whether the comparison updated a file's identity, so that the manifest should be saved
    /// again.
    pub has_new_identities: bool,
}

fn get_attributes(metadata: &fs::Metadata) -> (u64, i64, u32) {
    (metadata.size(), metadata.mtime(), metadata.mode())
}

fn get_identity(metadata: &fs::Metadata) -> (u64, i64, i64) {
    (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
}

fn compute_digest(path: &Path, metadata: &fs::Metadata) -> std::io::Result<String> {
    let content = if metadata.is_symlink() {
        fs::read_link(path)?.into_os_string().into_encoded_bytes()
    } else if metadata.is_file() {
        fs::read(path)?
    } else {
        Vec::new()
    };
    Ok(hash_bytes(&content))
}

/// The interpreter writes these directories whenever it runs, so no manifest lists them.
fn is_bytecode_cache(entry: &DirEntry) -> bool {
    entry.file_name() == "__pycache__" && entry.file_type().is_dir()
}

impl FileState {
    fn read(directory: &Path, path: &Path) -> std::io::Result<Self> {
        let file = directory.join(path);
        let metadata = file.symlink_metadata()?;
        Ok(Self {
            path: path
                .as_os_str()
                .to_owned()
                .into_string()
                .map_or_else(EncodedPath::Bytes, EncodedPath::Text),
            attributes: get_attributes(&metadata),
            identity: get_identity(&metadata),
            digest: compute_digest(&file, &metadata)?,
        })
    }

    /// Returns `None` if the file is modified or missing, and otherwise whether its identity is new.
    fn verify(&mut self, directory: &Path) -> Option<bool> {
        let file = directory.join(self.path.as_path());
        let metadata = file.symlink_metadata().ok()?;
        let old_identity = std::mem::replace(&mut self.identity, get_identity(&metadata));
        let has_new_identity = old_identity != self.identity;
        (get_attributes(&metadata) == self.attributes
            && (!has_new_identity || compute_digest(&file, &metadata).ok()? == self.digest))
            .then_some(has_new_identity)
    }
}

impl Manifest {
    pub fn from_directory(directory: &Path) -> Result<Self> {
        let mut entries = HashMap::new();
        let mut file_paths = Vec::new();
        let walk = WalkDir::new(directory).min_depth(1).into_iter();
        for entry in walk.filter_entry(|entry| !is_bytecode_cache(entry)).flatten() {
            let path = entry.path().strip_prefix(directory)?;
            let is_directory = entry.file_type().is_dir();
            entries.insert(path.to_string_lossy().into_owned(), is_directory);
            if !is_directory {
                file_paths.push(path.to_owned());
            }
        }
        let read_every_second = |start: usize| -> std::io::Result<Vec<_>> {
            let paths = file_paths.iter().skip(start).step_by(2);
            paths.map(|path| FileState::read(directory, path)).collect()
        };
        let (files, other_files) = run_both(|| read_every_second(0), || read_every_second(1));
        Ok(Self { entries, files: files?.into_iter().chain(other_files?).collect() })
    }

    pub fn contains(&self, relative_path: &Path) -> bool {
        self.entries.contains_key(&*relative_path.to_string_lossy())
    }

    /// Returns `None` if a listed file is modified or missing.
    pub fn compare(&mut self, directory: &Path) -> Option<Comparison> {
        let Self { entries, files } = self;
        let verify_files = || {
            files
                .iter_mut()
                .try_fold(false, |has_new, file| Some(file.verify(directory)? || has_new))
        };
        let (added_paths, has_new_identities) =
            run_both(|| list_added_paths(entries, directory), verify_files);
        Some(Comparison { added_paths: added_paths?, has_new_identities: has_new_identities? })
    }
}

/// Returns `None` if a directory of `entries` has become a file, or the reverse.
fn list_added_paths(entries: &HashMap<String, bool>, directory: &Path) -> Option<Vec<PathBuf>> {
    let mut added_paths = Vec::new();
    let mut walk = WalkDir::new(directory).min_depth(1).into_iter();
    while let Some(entry) = walk.next() {
        let Ok(entry) = entry else { continue };
        let relative_path = entry.path().strip_prefix(directory).ok()?;
        let is_directory = entry.file_type().is_dir();
        match entries.get(&*relative_path.to_string_lossy()) {
            Some(&was_directory) if was_directory == is_directory => continue,
            Some(_) => return None,
            None if is_bytecode_cache(&entry) => {}
            None => added_paths.push(relative_path.to_owned()),
        }
        if is_directory {
            walk.skip_current_dir();
        }
    }
    Some(added_paths)
}

/// Runs two functions in parallel.
fn run_both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let thread = scope.spawn(first);
        let second_result = second();
        (thread.join().expect("a thread panicked"), second_result)
    })
}

/// Writes the manifest of `directory` to `manifest_file`.
pub fn write_manifest(directory: &Path, manifest_file: &Path) -> Result<()> {
    crate::sys::files::save_json(manifest_file, &Manifest::from_directory(directory)?)
}

/// The manifest in `manifest_file`, if every file that it lists is unchanged in `directory`.
pub fn load_verified(directory: &Path, manifest_file: &Path) -> Option<Manifest> {
    let mut manifest: Manifest = crate::sys::files::load_json(manifest_file)?;
    manifest.compare(directory).map(|_| manifest)
}

/// Whether every listed file is unchanged. Added files are not considered.
pub fn is_intact(directory: &Path, manifest_file: &Path) -> bool {
    load_verified(directory, manifest_file).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `script` in a directory that has a manifest, and compares the two afterwards.
    fn compare_after(script: &str) -> Option<Comparison> {
        let parent = tempfile::tempdir().unwrap();
        let run_script = |script| duct::cmd!("sh", "-ec", script).dir(parent.path()).run().unwrap();
        run_script("mkdir -p tree/Lib; echo 1 > tree/Lib/a.py; ln -s a.py tree/Lib/link.py");
        run_script(r"echo 1 > tree/$(printf '\377')");
        let tree = parent.path().join("tree");
        let mut manifest = Manifest::from_directory(&tree).unwrap();
        // Longer than the resolution of ctime.
        std::thread::sleep(std::time::Duration::from_millis(20));
        run_script(script);
        manifest.compare(&tree)
    }

    #[test]
    fn detects_modified_file_with_unchanged_size_and_mtime() {
        for script in [
            "cp -p tree/Lib/a.py old; echo 2 > tree/Lib/a.py; touch -r old tree/Lib/a.py",
            "echo 2 > new; touch -r tree/Lib/a.py new; mv new tree/Lib/a.py",
            "chmod +x tree/Lib/a.py",
            "ln -sf b.py tree/Lib/link.py",
            "rm tree/Lib/a.py",
            r"echo 22 > tree/$(printf '\377')",
            "mv tree/Lib other; ln -s ../other tree/Lib",
        ] {
            assert_eq!(compare_after(script), None, "{script}");
        }
    }

    #[test]
    fn lists_added_entries_except_bytecode() {
        let script = "cd tree/Lib; mkdir __pycache__ empty package; \
                      touch __pycache__/a.pyc b.py package/c.py; ln -s a.py d.py";
        let mut added_paths = compare_after(script).unwrap().added_paths;
        added_paths.sort();
        let expected = ["Lib/b.py", "Lib/d.py", "Lib/empty", "Lib/package"];
        assert_eq!(added_paths, expected.map(PathBuf::from));
    }

    #[test]
    fn accepts_directory_restored_from_archive() {
        let comparison = compare_after("tar cf tree.tar tree; rm -r tree; tar xpf tree.tar");
        assert_eq!(comparison, Some(Comparison { added_paths: vec![], has_new_identities: true }));
    }
}
