//! Linux namespaces for a supervised command. Each must be entered before any thread is started.

use std::ffi::CStr;
use std::fs;
use std::io::Error;
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::process::{getegid, geteuid};

const BINFMT_DIRECTORY: &CStr = c"/proc/sys/fs/binfmt_misc";
/// The header of a 64-bit little-endian ELF executable for machine 183 (aarch64), and the mask of
/// the bits to compare.
const AARCH64_ELF_MAGIC_AND_MASK: &str = concat!(
    r"\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00:",
    r"\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff",
);

/// Enters a network namespace that has only a loopback interface.
pub fn isolate_network() -> Result<()> {
    if unshare(libc::CLONE_NEWNET).is_err() {
        // An unprivileged user also needs a user namespace. The ids are mapped to themselves, so
        // that tests do not run as root.
        enter_user_namespace(get_effective_ids(), libc::CLONE_NEWNET)?;
    }
    enable_loopback().context("cannot enable the loopback interface")
}

/// Enters a mount namespace, through a user namespace where that is needed.
pub(super) fn unshare_mounts() -> Result<()> {
    unshare(libc::CLONE_NEWNS)
        .or_else(|_| enter_user_namespace(get_effective_ids(), libc::CLONE_NEWNS))
}

/// Makes the kernel run aarch64 executables through `emulator`, for this process and its
/// descendants.
pub fn register_emulator(emulator: &Path) -> Result<()> {
    let binfmt_directory = Path::new(BINFMT_DIRECTORY.to_str()?);
    let original_ids = get_effective_ids();
    let system_entry = fs::read_to_string(binfmt_directory.join("qemu-aarch64"));
    if system_entry.is_ok_and(|entry| entry.starts_with("enabled")) {
        return Ok(());
    }
    // Only root of a user namespace can register a handler, which then applies to nested namespaces
    // too.
    enter_user_namespace((0, 0), libc::CLONE_NEWNS)?;
    let filesystem_type = c"binfmt_misc".as_ptr();
    // SAFETY: the strings are static, and the file system takes no data.
    if unsafe {
        libc::mount(
            filesystem_type,
            BINFMT_DIRECTORY.as_ptr(),
            filesystem_type,
            0,
            std::ptr::null(),
        )
    } != 0
    {
        return Err(Error::last_os_error()).context("cannot mount a private binfmt_misc");
    }
    let entry = format!(":cpatch:M::{AARCH64_ELF_MAGIC_AND_MASK}:{}:PF", emulator.display());
    fs::write(binfmt_directory.join("register"), entry).context("cannot register the emulator")?;
    enter_user_namespace(original_ids, 0)
}

fn get_effective_ids() -> (u32, u32) {
    (geteuid().as_raw(), getegid().as_raw())
}

fn enter_user_namespace((uid, gid): (u32, u32), extra_flags: libc::c_int) -> Result<()> {
    let (outer_uid, outer_gid) = get_effective_ids();
    unshare(libc::CLONE_NEWUSER | extra_flags).context("cannot create a user namespace")?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {outer_uid} 1"))?;
    Ok(fs::write("/proc/self/gid_map", format!("{gid} {outer_gid} 1"))?)
}

fn unshare(flags: libc::c_int) -> std::io::Result<()> {
    // SAFETY: the call takes no pointers.
    if unsafe { libc::unshare(flags) } == 0 { Ok(()) } else { Err(Error::last_os_error()) }
}

fn enable_loopback() -> std::io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeroes is a valid `ifreq`, and it outlives the call.
    let status = unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK) as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    };
    if status == 0 { Ok(()) } else { Err(Error::last_os_error()) }
}
