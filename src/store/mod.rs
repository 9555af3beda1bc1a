//! cpatch's data on disk: a cache, whose entries may be evicted, and persistent state.

pub mod build_cache;
pub mod key;
pub mod manifest;
pub mod runs;
mod trim;

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::{BaseStrategy, base_strategy::Xdg};

use crate::bail_with_code;
use crate::model::error::Exit;
use crate::model::event;
use crate::sys::temp_directory::TempDirectory;
use crate::sys::{process, temp_directory};

/// Incremented when the cache layout changes. A cache with an older layout is ignored.
const LAYOUT_VERSION: &str = "v1";

pub struct Store {
    cache: PathBuf,
    /// Equal to `cache`, unless CPython's Makefile cannot handle that path.
    make_safe_cache: PathBuf,
    state: PathBuf,
    _usage_lock: Option<File>,
}

impl Store {
    pub fn open() -> Result<Self> {
        match std::env::var_os("CPATCH_HOME").filter(|home| !home.is_empty()) {
            Some(home) => Self::open_at(&Path::new(&home).join("store"), Path::new(&home)),
            None => {
                let xdg = Xdg::new().map_err(|_| {
                    Exit::BadInput.to_error("there is no home directory; set CPATCH_HOME")
                })?;
                let state = xdg.state_dir().unwrap_or_else(|| xdg.data_dir());
                Self::open_at(&xdg.cache_dir().join("cpatch"), &state.join("cpatch"))
            }
        }
    }

    pub fn open_at(cache: &Path, state: &Path) -> Result<Self> {
        // Paths must be canonical, because builds record them and the kernel reports them in that
        // form.
        let create_canonical_directory = |directory: &Path| {
            let result = fs::create_dir_all(directory).and_then(|()| directory.canonicalize());
            result.map_err(|error| {
                let directory = directory.display();
                Exit::BadInput.to_error(format!("cannot use {directory}: {error}; set CPATCH_HOME"))
            })
        };
        let cache = create_canonical_directory(&cache.join(LAYOUT_VERSION))?;
        let make_safe_cache = if is_make_safe(&cache) {
            cache.clone()
        } else {
            create_canonical_directory(&get_fallback_directory(&cache)?)?
        };
        let store = Self {
            cache,
            make_safe_cache,
            state: create_canonical_directory(state)?,
            _usage_lock: None,
        };
        Ok(Self { _usage_lock: Some(store.trim_and_lock()?), ..store })
    }

    pub fn get_cache_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.cache.join(path)
    }

    pub fn get_state_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.state.join(path)
    }

    /// Returns a cache path that is safe to use in Makefiles.
    pub fn get_make_safe_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.make_safe_cache.join(path)
    }

    /// Creates a directory in the cache that is removed when dropped.
    pub fn create_temp_directory(&self) -> Result<TempDirectory> {
        temp_directory::remove_abandoned(&self.get_make_safe_path("scratch"));
        TempDirectory::create_in(&self.get_make_safe_path("scratch"))
    }

    /// Waits for the exclusive lock `name`. Dropping the returned file releases it.
    pub fn acquire_lock(&self, name: &str) -> Result<File> {
        let file = self.open_lock_file(name)?;
        let mut is_announced = false;
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) if !is_announced => {
                    is_announced = true;
                    event::emit_status("waiting for another cpatch that is doing the same work");
                }
                Err(TryLockError::WouldBlock) => process::sleep_poll_interval()?,
            }
        }
    }

    /// Calls `create` under the lock `lock_name`, unless `directory` matches its manifest, and then
    /// writes the manifest beside it. `create` must replace any damaged or partial `directory`.
    pub fn get_or_create(
        &self,
        lock_name: &str,
        directory: &Path,
        create: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let _lock = self.acquire_lock(lock_name)?;
        let manifest_file = directory.with_extension("seal");
        if !manifest::is_intact(directory, &manifest_file) {
            create()?;
            manifest::write_manifest(directory, &manifest_file)?;
        }
        Ok(())
    }

    fn open_lock_file(&self, name: &str) -> Result<File> {
        fs::create_dir_all(self.get_cache_path("locks"))?;
        let path = self.get_cache_path("locks").join(name);
        let mut options = File::options();
        options.write(true).create(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
        options.open(&path).with_context(|| format!("cannot open {}", path.display()))
    }
}

/// Reads a size limit in gigabytes from the environment variable `variable`.
pub fn read_gigabytes_variable(variable: &str, default: f64) -> Result<f64> {
    match std::env::var(variable).map(|text| text.parse()) {
        Err(_) => Ok(default),
        Ok(Ok(value @ 0.0..)) => Ok(value),
        Ok(_) => bail_with_code!(BadInput, "{variable} must be a number of gigabytes"),
    }
}

/// Whether CPython can be built under `path`. Its Makefile does not quote paths, and the
/// interpreter's path must fit in a script's `#!` line.
pub fn is_make_safe(path: &Path) -> bool {
    let is_safe = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._+@~-".contains(byte);
    path.as_os_str().len() <= 120 && path.as_os_str().as_encoded_bytes().iter().all(is_safe)
}

/// Returns a Makefile-safe directory to use instead of `cache`. A symbolic link would not work,
/// because Python resolves it.
fn get_fallback_directory(cache: &Path) -> Result<PathBuf> {
    let uid = rustix::process::geteuid().as_raw();
    let user_directory = PathBuf::from(format!("/var/tmp/cpatch-{uid}"));
    _ = fs::DirBuilder::new().mode(0o700).create(&user_directory);
    let is_owned_directory = |metadata: fs::Metadata| metadata.is_dir() && metadata.uid() == uid;
    if !user_directory.symlink_metadata().is_ok_and(is_owned_directory) {
        let cache = cache.display();
        let user_directory = user_directory.display();
        bail_with_code!(
            BadInput,
            "CPython cannot be built under {cache}, and the fallback {user_directory} is not a \
             directory that you own. Set CPATCH_HOME to a short path without spaces or special \
             characters"
        );
    }
    Ok(user_directory.join(key::hash_bytes(cache.as_os_str().as_encoded_bytes())))
}

/// The metadata of each regular file in `directory`, recursively.
fn list_file_metadata(directory: &Path) -> impl Iterator<Item = walkdir::Metadata> {
    let entries = walkdir::WalkDir::new(directory).into_iter().flatten();
    entries.filter_map(|entry| entry.metadata().ok()).filter(|metadata| metadata.is_file())
}
