//! Host memory that the ranks of one host share. It has no name, so nothing is left behind after a SIGKILL.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::{Device, Span};
use crate::backend::Failure;

/// A multiple of every page size, so that pinning the data leaves the counters alone.
const PAGE: usize = 64 << 10;

/// How another rank finds the memory, for as long as its maker keeps it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Locator {
    path: String,
    /// In another PID namespace the path leads to some other file.
    file_id: (u64, u64),
    counters: usize,
    data_len: usize,
}

impl Locator {
    fn data_offset(&self) -> usize {
        (self.counters * size_of::<AtomicU64>()).next_multiple_of(PAGE)
    }

    fn len(&self) -> usize {
        self.data_offset() + self.data_len.next_multiple_of(PAGE)
    }
}

/// Counters, which start at zero, and then data.
pub struct SharedMemory {
    pub locator: Locator,
    _file: File,
    base: *mut u8,
    pinned_for: Option<Rc<Device>>,
}

impl SharedMemory {
    pub fn new(counters: usize, data_len: usize) -> Result<Self, Failure> {
        let create = || {
            let layout = Locator { path: String::new(), file_id: (0, 0), counters, data_len };
            let (file, path) = crate::os::anonymous_file(layout.len())?;
            let locator = Locator { path, file_id: id_of(&file.metadata()?), ..layout };
            Self::map(file, locator)
        };
        create().map_err(|error| Failure::error(format!("cannot make shared host memory: {error}")))
    }

    pub fn open(locator: &Locator) -> Result<Self, Failure> {
        let open = || {
            if id_of(&std::fs::metadata(&locator.path)?) != locator.file_id {
                return Err(io::Error::other("the ranks are in different PID namespaces"));
            }
            Self::map(File::options().read(true).write(true).open(&locator.path)?, locator.clone())
        };
        open().map_err(|error| Failure::error(format!("cannot share host memory through {}: {error}", locator.path)))
    }

    fn map(file: File, locator: Locator) -> io::Result<Self> {
        let (access, sharing) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_POPULATE);
        // SAFETY: a new mapping, of a file that is this long.
        match unsafe { libc::mmap(std::ptr::null_mut(), locator.len(), access, sharing, file.as_raw_fd(), 0) } {
            libc::MAP_FAILED => Err(io::Error::last_os_error()),
            base => Ok(Self { locator, _file: file, base: base.cast(), pinned_for: None }),
        }
    }

    /// Lets the device's copy engines reach the data.
    pub fn pinned(mut self, device: &Rc<Device>) -> Result<Self, Failure> {
        // SAFETY: the range is the rest of our mapping, and is unregistered before it is unmapped.
        unsafe { device.hip().host_register(self.start().cast(), self.locator.len() - self.locator.data_offset(), 0) }?;
        self.pinned_for = Some(device.clone());
        Ok(self)
    }

    pub fn counters(&self) -> &[AtomicU64] {
        // SAFETY: the mapping starts on a page with this many counters, which every rank uses only as atomics.
        unsafe { std::slice::from_raw_parts(self.base.cast(), self.locator.counters) }
    }

    pub fn data(&self) -> Span {
        Span::of_host(self.start(), self.locator.data_len)
    }

    /// Only while no stream of any rank is working on the data.
    pub fn fill(&mut self, byte: u8) {
        // SAFETY: the data is this long.
        unsafe { self.start().write_bytes(byte, self.locator.data_len) };
    }

    fn start(&self) -> *mut u8 {
        self.base.wrapping_add(self.locator.data_offset())
    }
}

fn id_of(file: &std::fs::Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if let Some(device) = &self.pinned_for {
            // SAFETY: we registered this pointer.
            device.tidy(|hip| unsafe { hip.host_unregister(self.start().cast()) });
        }
        // SAFETY: the mapping is ours, and nothing borrows it.
        unsafe { libc::munmap(self.base.cast(), self.locator.len()) };
    }
}
