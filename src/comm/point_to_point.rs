//! Messages between two ranks.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use mpi::ffi;

use crate::units::Rank;

#[derive(Clone, Copy)]
pub enum Tag {
    Request = 1,
    Reply,
    Data,
    Meet,
    Go,
    Group,
}

/// The next message with this tag that has arrived, and its sender.
pub fn try_receive(tag: Tag) -> Option<(Rank, Vec<u8>)> {
    // SAFETY: MPI_Iprobe fills the status when it sets the flag, and the buffer has the probed message's length.
    unsafe {
        let (mut arrived, mut status) = (0, MaybeUninit::<ffi::MPI_Status>::uninit());
        // Open MPI looks first and makes progress afterwards, so one probe misses what came in while we slept.
        for _ in 0..2 {
            if arrived == 0 {
                let (source, world) = (ffi::RSMPI_ANY_SOURCE, ffi::RSMPI_COMM_WORLD);
                ffi::MPI_Iprobe(source, tag as c_int, world, &mut arrived, status.as_mut_ptr());
            }
        }
        (arrived != 0).then(|| {
            let source = (*status.as_ptr()).MPI_SOURCE as Rank;
            let mut message = vec![0; output_of!(MPI_Get_count(status.as_ptr(), ffi::RSMPI_UINT8_T)) as usize];
            receive(source, tag, &mut message);
            (source, message)
        })
    }
}

/// Blocks. `bytes` is at most `c_int::MAX` long, here and below.
pub fn send(to: Rank, tag: Tag, bytes: &[u8]) {
    let (data, count) = (bytes.as_ptr().cast(), bytes.len() as c_int);
    // SAFETY: the buffer is valid for the call.
    unsafe { ffi::MPI_Send(data, count, ffi::RSMPI_UINT8_T, to as c_int, tag as c_int, ffi::RSMPI_COMM_WORLD) };
}

pub fn receive(from: Rank, tag: Tag, bytes: &mut [u8]) {
    let (data, count, from) = (bytes.as_mut_ptr().cast(), bytes.len() as c_int, from as c_int);
    // SAFETY: the buffer is valid for the call.
    unsafe {
        ffi::MPI_Recv(
            data,
            count,
            ffi::RSMPI_UINT8_T,
            from,
            tag as c_int,
            ffi::RSMPI_COMM_WORLD,
            ffi::RSMPI_STATUS_IGNORE,
        )
    };
}

/// Operations in flight. Dropping them abandons them.
#[derive(Default)]
pub struct Requests(pub(super) Vec<ffi::MPI_Request>);

impl Requests {
    /// # Safety
    /// The `len` bytes at `data` stay valid until [`Self::done`] is true, or until the process ends.
    pub unsafe fn send(&mut self, to: Rank, tag: Tag, data: *const u8, len: usize) {
        let (data, count, to) = (data.cast(), len as c_int, to as c_int);
        // SAFETY: the caller keeps the buffer.
        self.0.push(unsafe {
            output_of!(MPI_Isend(data, count, ffi::RSMPI_UINT8_T, to, tag as c_int, ffi::RSMPI_COMM_WORLD))
        });
    }

    /// # Safety
    /// As for [`Self::send`], and nothing reads the bytes meanwhile.
    pub unsafe fn receive(&mut self, from: Rank, tag: Tag, data: *mut u8, len: usize) {
        let (data, count, from) = (data.cast(), len as c_int, from as c_int);
        // SAFETY: the caller keeps the buffer.
        self.0.push(unsafe {
            output_of!(MPI_Irecv(data, count, ffi::RSMPI_UINT8_T, from, tag as c_int, ffi::RSMPI_COMM_WORLD))
        });
    }

    /// Sends an empty message.
    pub fn signal(&mut self, to: Rank, tag: Tag) {
        // SAFETY: there are no bytes to keep.
        unsafe { self.send(to, tag, std::ptr::null(), 0) }
    }

    pub fn expect_signal(&mut self, from: Rank, tag: Tag) {
        // SAFETY: there are no bytes to keep.
        unsafe { self.receive(from, tag, std::ptr::null_mut(), 0) }
    }

    /// Makes progress, and says whether all have completed.
    pub fn done(&mut self) -> bool {
        let mut done = 0;
        // SAFETY: the array holds that many live requests.
        unsafe { ffi::MPI_Testall(self.0.len() as c_int, self.0.as_mut_ptr(), &mut done, ffi::RSMPI_STATUSES_IGNORE) };
        if done != 0 {
            self.0.clear();
        }
        done != 0
    }
}
