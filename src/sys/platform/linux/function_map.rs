//! The tracer's side of the function map that `model::probe` describes.

use std::fs::File;
use std::io::Result;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, MemfdFlags, SeekFrom, fallocate, memfd_create, seek};
use rustix::io::Errno;

use crate::model::probe::{MAP_SIZE, Slots};

const NOTIF_ADDFD: u64 = 0x4018_2103;

pub struct FunctionMap {
    file: File,
}

impl FunctionMap {
    pub fn new() -> Result<Self> {
        let file = File::from(memfd_create("cpatch-function-map", MemfdFlags::CLOEXEC)?);
        file.set_len(MAP_SIZE.into())?;
        Ok(Self { file })
    }

    /// Completes the system call of `notification_id` with a descriptor of the map. Returns whether
    /// that succeeded; if not, the call still needs a reply.
    pub fn send_descriptor(&self, listener: RawFd, notification_id: u64) -> bool {
        let request = libc::seccomp_notif_addfd {
            id: notification_id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: self.file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: libc::O_CLOEXEC as u32,
        };
        // SAFETY: `request` is plain data of the size that the request number states.
        unsafe { libc::ioctl(listener, NOTIF_ADDFD as _, &request) >= 0 }
    }

    /// Returns the slots that are set, and clears them.
    pub fn take_slots(&self) -> Result<Slots> {
        let mut slots = Slots::default();
        let mut end = 0;
        loop {
            let start = match seek(&self.file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => break,
                start => start?,
            };
            end = seek(&self.file, SeekFrom::Hole(start))?;
            let mut flags = vec![0; (end - start) as usize];
            self.file.read_exact_at(&mut flags, start)?;
            for index in memchr::memchr_iter(1, &flags) {
                slots.insert(start as u32 + index as u32);
            }
        }
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(&self.file, mode, 0, MAP_SIZE.into())?;
        Ok(slots)
    }
}
