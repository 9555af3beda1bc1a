//! Records which files a process tree accesses, using seccomp user notifications.
//!
//! A hook inside Python would miss children started with `-I` or an empty environment, and ptrace
//! would interfere with `test_gdb`. Every system call is allowed to continue, except the one with
//! which an interpreter asks for the function map.

use std::ffi::OsStr;
use std::io::Error;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use libc::{c_long, seccomp_notif, sock_filter};

use super::function_map::FunctionMap;
use super::recorder::Recorder;
use crate::model::probe::MAP_PATH;
use crate::sys::platform::TRACE_FILE;

/// Which arguments of a system call identify its file.
#[derive(Clone, Copy, PartialEq)]
enum SyscallKind {
    /// `call(path, ...)`
    Path,
    /// `call(dirfd, path, ...)`
    At,
    /// Like `At`, but with `AT_EMPTY_PATH` set in the argument at this index, the call refers to an
    /// open descriptor.
    AtUnlessEmpty(u32),
    /// `call(dirfd, ...)`
    Listing,
    /// Creates a symbolic link, through which later paths may resolve to other files.
    Symlink,
}

const TRACED_SYSCALLS: &[(c_long, SyscallKind)] = &[
    (libc::SYS_newfstatat, SyscallKind::AtUnlessEmpty(3)),
    (libc::SYS_statx, SyscallKind::AtUnlessEmpty(2)),
    (libc::SYS_openat, SyscallKind::At),
    (libc::SYS_openat2, SyscallKind::At),
    (libc::SYS_faccessat, SyscallKind::At),
    (libc::SYS_faccessat2, SyscallKind::At),
    (libc::SYS_readlinkat, SyscallKind::At),
    (libc::SYS_linkat, SyscallKind::At),
    (libc::SYS_execveat, SyscallKind::At),
    (libc::SYS_execve, SyscallKind::Path),
    (libc::SYS_chdir, SyscallKind::Path),
    (libc::SYS_getdents64, SyscallKind::Listing),
    (libc::SYS_symlinkat, SyscallKind::Symlink),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, SyscallKind::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_stat, SyscallKind::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lstat, SyscallKind::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, SyscallKind::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_readlink, SyscallKind::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_link, SyscallKind::Path),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_getdents, SyscallKind::Listing),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_symlink, SyscallKind::Symlink),
];

/// The traced system calls that give access to a file's content.
const READING_SYSCALLS: &[c_long] = &[
    libc::SYS_openat,
    libc::SYS_openat2,
    libc::SYS_linkat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_link,
];

/// The kernel's `AUDIT_ARCH_*` value. A system call of any other ABI makes the trace incomplete.
const NATIVE_ARCH: u32 = if cfg!(target_arch = "x86_64") { 0xc000_003e } else { 0xc000_00b7 };
const NOTIF_RECV: u64 = 0xc050_2100;
const NOTIF_SEND: u64 = 0xc018_2101;
const NOTIF_SET_FLAGS: u64 = 0x4008_2104;
const SYNC_WAKE_UP: u64 = 1;

/// Starts tracing the calling thread and every process that it starts afterwards.
pub fn start_file_tracing() -> Result<()> {
    // The recorder thread starts first. If it inherited the filter, it would deadlock on its own
    // system calls.
    let (sender, receiver) = std::sync::mpsc::channel();
    let function_map = FunctionMap::new().context("cannot create the function map")?;
    std::thread::spawn(move || {
        receiver.recv().map(|listener| handle_notifications(listener, function_map))
    });
    sender.send(install_filter().context("cannot install a seccomp filter")?)?;
    Ok(())
}

fn build_filter() -> Vec<sock_filter> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
    let instruction =
        |code: u32, k: u32, jt: u8, jf: u8| sock_filter { code: code as u16, jt, jf, k };
    // Offsets are those of `struct seccomp_data`.
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let notify = instruction(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0, 0);
    let allow = instruction(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);

    let mut program =
        vec![load(4), instruction(BPF_JMP | BPF_JEQ, NATIVE_ARCH, 1, 0), notify, load(0)];
    for &(number, kind) in TRACED_SYSCALLS {
        let body = match kind {
            SyscallKind::AtUnlessEmpty(flags_index) => {
                let jump_if_empty =
                    instruction(BPF_JMP | BPF_JSET, libc::AT_EMPTY_PATH as u32, 0, 1);
                vec![load(16 + 8 * flags_index), jump_if_empty, allow, notify]
            }
            _ => vec![notify],
        };
        program.push(instruction(BPF_JMP | BPF_JEQ, number as u32, 0, body.len() as u8));
        program.extend(body);
    }
    program.push(allow);
    program
}

fn install_filter() -> std::io::Result<RawFd> {
    let mut filter = build_filter();
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // Without WAIT_KILLABLE_RECV (Linux 5.19) signals would often make `stat` fail with EINTR.
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER
        | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
        | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: `program` and `filter` outlive the call, which copies them.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
        let listener =
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
                as RawFd;
        if listener < 0 {
            return Err(Error::last_os_error());
        }
        // Switches between the caller and the recorder on the same CPU. Kernels before 6.6 reject
        // the flag, which affects only speed.
        libc::ioctl(listener, NOTIF_SET_FLAGS as _, SYNC_WAKE_UP);
        Ok(listener)
    }
}

fn handle_notifications(listener: RawFd, function_map: FunctionMap) {
    let mut recorder = Recorder::default();
    loop {
        // SAFETY: the structure is plain data of the size that the request number states.
        let notification = unsafe {
            let mut notification: seccomp_notif = std::mem::zeroed();
            if libc::ioctl(listener, NOTIF_RECV as _, &mut notification) != 0 {
                continue;
            }
            notification
        };
        let access = decode_access(&notification);
        let mut is_recorded = access.is_some();
        match access {
            Some(Access::Path { path, is_read }) if path.as_os_str() == MAP_PATH => {
                if is_read && function_map.send_descriptor(listener, notification.id) {
                    continue;
                }
                is_recorded = false;
            }
            // qemu first tries each path below its own prefix directory. The parent does not exist
            // there, and the trace must not be written there.
            Some(Access::Path { path, .. })
                if path.ends_with(TRACE_FILE) && path.with_file_name("").is_dir() =>
            {
                let trace =
                    std::mem::take(&mut recorder).into_trace(function_map.take_slots().ok());
                // Ignoring the error is safe: without a trace file, the result is not cached.
                _ = crate::sys::files::save_json(&path, &trace);
            }
            Some(Access::Path { path, is_read }) => {
                recorder.record_path(notification.pid, path, is_read);
            }
            Some(Access::Listing(directory)) => {
                recorder.record_listing(notification.pid, directory)
            }
            Some(Access::Symlink) => recorder.record_symlink(),
            Some(Access::Invalid) | None => {}
        }
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let reply = libc::seccomp_notif_resp { id: notification.id, val: 0, error: 0, flags };
        // The reply fails if the caller has been killed, in which case it accessed nothing.
        // SAFETY: `reply` is plain data of the size that the request number states.
        let was_continued = unsafe { libc::ioctl(listener, NOTIF_SEND as _, &reply) == 0 };
        recorder.is_incomplete |= was_continued && !is_recorded;
    }
}

enum Access {
    Path {
        path: PathBuf,
        is_read: bool,
    },
    Listing(PathBuf),
    Symlink,
    /// The system call will fail on its arguments.
    Invalid,
}

/// Returns `None` if the path that the system call accesses cannot be determined.
fn decode_access(notification: &seccomp_notif) -> Option<Access> {
    let pid = notification.pid;
    let args = notification.data.args;
    let number = c_long::from(notification.data.nr);
    let syscall = TRACED_SYSCALLS.iter().find(|(traced_number, _)| *traced_number == number);
    let (directory_fd, address) = match syscall.filter(|_| notification.data.arch == NATIVE_ARCH)?.1
    {
        SyscallKind::Path => (libc::AT_FDCWD, args[0]),
        SyscallKind::At | SyscallKind::AtUnlessEmpty(_) => (args[0] as RawFd, args[1]),
        SyscallKind::Listing => {
            let directory = read_descriptor_path(pid, args[0] as RawFd).ok()?;
            return Some(directory.map_or(Access::Invalid, Access::Listing));
        }
        SyscallKind::Symlink => return Some(Access::Symlink),
    };
    let mut buffer = [0; libc::PATH_MAX as usize];
    let path = match read_remote_path(pid, address, &mut buffer).ok()? {
        Some(path) if path.is_relative() => {
            read_descriptor_path(pid, directory_fd).ok()?.map(|directory| directory.join(path))
        }
        path => path.map(Path::to_owned),
    };
    let is_read = READING_SYSCALLS.contains(&number);
    Some(path.map_or(Access::Invalid, |path| Access::Path { path, is_read }))
}

/// The path of `descriptor` in process `pid`; `None` if the system call will fail on that
/// descriptor.
fn read_descriptor_path(pid: u32, descriptor: RawFd) -> std::io::Result<Option<PathBuf>> {
    let link = match descriptor {
        libc::AT_FDCWD => format!("/proc/{pid}/cwd"),
        _ => format!("/proc/{pid}/fd/{descriptor}"),
    };
    match std::fs::read_link(link) {
        Err(error) if error.raw_os_error() == Some(libc::ENOENT) => Ok(None),
        other => other.map(|path| path.is_absolute().then_some(path)),
    }
}

/// Reads the string at `address` in process `pid`; `None` if the system call will fail on that
/// address.
fn read_remote_path(pid: u32, address: u64, buffer: &mut [u8]) -> std::io::Result<Option<&Path>> {
    const TYPICAL_PATH_LENGTH: usize = 256;
    for length in [TYPICAL_PATH_LENGTH, buffer.len()] {
        let local_buffer = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: length };
        let remote_buffer = libc::iovec { iov_base: address as *mut _, iov_len: length };
        // SAFETY: the kernel writes at most `length` bytes, which `buffer` holds.
        let byte_count =
            unsafe { libc::process_vm_readv(pid as _, &local_buffer, 1, &remote_buffer, 1, 0) };
        let Ok(byte_count) = usize::try_from(byte_count) else {
            let error = Error::last_os_error();
            return if error.raw_os_error() == Some(libc::EFAULT) { Ok(None) } else { Err(error) };
        };
        if let Some(end) = buffer[..byte_count].iter().position(|&byte| byte == 0) {
            return Ok(Some(Path::new(OsStr::from_bytes(&buffer[..end]))));
        }
    }
    Ok(None)
}
