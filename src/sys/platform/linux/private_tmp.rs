//! Gives a command a `/tmp` of its own. CPython ignores `TMPDIR` for perf's map files, and
//! Landlock cannot allow new files in the real `/tmp` without allowing writes to all below it.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io::{Error, Result};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub const TMP: &str = "/tmp";
/// Each entry of the real `/tmp` costs a mount. With more, the command does without.
const MAX_ENTRIES: usize = 2000;

/// Mounts an empty file system on `/tmp`, and the real entries on it: read-only, but for
/// `writable_paths`. Returns `false`, having changed no mount, where that is not possible.
pub fn mount_private_tmp(writable_paths: &BTreeSet<PathBuf>) -> Result<bool> {
    let entries = fs::read_dir(TMP)?.take(MAX_ENTRIES + 1).collect::<Result<Vec<_>>>()?;
    if entries.len() > MAX_ENTRIES
        || writable_paths.iter().any(|path| Path::new(TMP).starts_with(path))
        || super::namespace::unshare_mounts().is_err()
        || mount(None, Path::new("/"), c"", libc::MS_REC | libc::MS_SLAVE).is_err()
    {
        return Ok(false);
    }
    let real_tmp = File::open(TMP)?;
    let real_root = PathBuf::from(format!("/proc/self/fd/{}", real_tmp.as_raw_fd()));
    mount_empty_directory(Path::new(TMP))?;
    for entry in entries {
        let source = real_root.join(entry.file_name());
        let target = entry.path();
        let file_type = entry.file_type()?;
        if file_type.is_symlink() {
            _ = fs::read_link(source).map(|link| std::os::unix::fs::symlink(link, target));
        } else if file_type.is_dir() || file_type.is_file() {
            if file_type.is_dir() {
                fs::create_dir(&target)?
            } else {
                fs::write(&target, "")?
            };
            // The entry may have been removed since it was listed.
            if bind(&source, &target).is_ok() {
                make_read_only(&target, libc::AT_RECURSIVE)?;
            }
        }
    }
    for path in writable_paths {
        if let Ok(relative_path) = path.strip_prefix(TMP) {
            bind(&real_root.join(relative_path), path)?;
        }
    }
    Ok(true)
}

pub fn mount_empty_directory(target: &Path) -> Result<()> {
    mount(None, target, c"tmpfs", libc::MS_NOSUID | libc::MS_NODEV)
}

pub fn bind(source: &Path, target: &Path) -> Result<()> {
    mount(Some(source), target, c"", libc::MS_BIND | libc::MS_REC)
}

fn mount(source: Option<&Path>, target: &Path, kind: &CStr, flags: libc::c_ulong) -> Result<()> {
    let source = CString::new(source.unwrap_or(Path::new("none")).as_os_str().as_bytes())?;
    let target = CString::new(target.as_os_str().as_bytes())?;
    // SAFETY: the strings outlive the call, and no data is passed.
    let status = unsafe {
        libc::mount(source.as_ptr(), target.as_ptr(), kind.as_ptr(), flags, std::ptr::null())
    };
    if status == 0 { Ok(()) } else { Err(Error::last_os_error()) }
}

/// With `AT_RECURSIVE` in `flags`, this includes the mounts below `path`.
pub fn make_read_only(path: &Path, flags: libc::c_int) -> Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    let attributes = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    // SAFETY: `path` and `attributes` outlive the call, and the size is that of `attributes`.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            &attributes,
            size_of_val(&attributes),
        )
    };
    if status == 0 { Ok(()) } else { Err(Error::last_os_error()) }
}
