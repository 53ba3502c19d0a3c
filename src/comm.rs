//! The few MPI calls that collbench makes, over the `mpi` crate's C bindings.
//!
//! The crate's safe layer finalises while unwinding and panics on an unfinished request, and a job that meets a hang
//! must be able to walk away from both. MPI's own errors stay fatal, as by default, so no call's status is read.
//! Only the main thread calls in here, but for [`abort`].

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, Ordering};

use mpi::ffi;

use crate::units::Rank;
use crate::work::{CollectiveOp, CollectiveSpec, DataType, ReduceOp};

static ACTIVE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub enum Tag {
    Request = 1,
    Reply,
    Data,
    Meet,
    Go,
    Group,
}

/// Calls a function whose last argument is its one output, and returns that.
macro_rules! output_of {
    ($function:ident($($argument:expr),*)) => {{
        let mut output = MaybeUninit::uninit();
        ffi::$function($($argument,)* output.as_mut_ptr());
        output.assume_init()
    }};
}

/// Starts MPI, and returns this rank and the number of ranks.
pub fn start() -> (Rank, usize) {
    // SAFETY: called once. MPI_Init allows null arguments, and both queries write their output.
    let (rank, size) = unsafe {
        ffi::MPI_Init(std::ptr::null_mut(), std::ptr::null_mut());
        (output_of!(MPI_Comm_rank(ffi::RSMPI_COMM_WORLD)), output_of!(MPI_Comm_size(ffi::RSMPI_COMM_WORLD)))
    };
    ACTIVE.store(true, Ordering::SeqCst);
    (rank as Rank, size as usize)
}

pub fn finish() {
    if ACTIVE.swap(false, Ordering::SeqCst) {
        // SAFETY: MPI was started and has not been finalised.
        unsafe { ffi::MPI_Finalize() };
    }
}

/// Ends every rank. Returns only where MPI is not running.
pub fn abort(code: u8) {
    if ACTIVE.swap(false, Ordering::SeqCst) {
        // SAFETY: MPI is running. From another thread this may itself hang, so callers first arrange to exit anyway.
        unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, code.into()) };
    }
}

/// Such as `Open MPI v4.1.4`.
pub fn library() -> String {
    let text = mpi::environment::library_version().unwrap_or_default();
    let first = text.split([',', '\n', '\0']).next().unwrap_or_default();
    itertools::join(first.split_whitespace().filter(|word| *word != "Version:"), " ")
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
pub struct Requests(Vec<ffi::MPI_Request>);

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

/// A communicator of some of the ranks.
pub struct Communicator {
    handle: ffi::MPI_Comm,
    members: Vec<Rank>,
    member: usize,
}

/// The buffers of one member's part in a collective. In place, they overlap as NCCL has them overlap.
#[derive(Clone, Copy)]
pub struct Operands {
    pub input: *mut u8,
    pub output: *mut u8,
    pub count: usize,
}

impl Communicator {
    /// Every member calls this, and nobody else; that is far cheaper than a split of the world.
    pub fn new(members: &[Rank], member: usize) -> Self {
        let ranks: Vec<c_int> = members.iter().map(|rank| *rank as c_int).collect();
        // SAFETY: the ranks are distinct ranks of the world, and each handle is written before it is read.
        unsafe {
            let mut world = output_of!(MPI_Comm_group(ffi::RSMPI_COMM_WORLD));
            let mut group = output_of!(MPI_Group_incl(world, ranks.len() as c_int, ranks.as_ptr()));
            let handle = output_of!(MPI_Comm_create_group(ffi::RSMPI_COMM_WORLD, group, Tag::Group as c_int));
            ffi::MPI_Group_free(&mut group);
            ffi::MPI_Group_free(&mut world);
            Self { handle, members: members.to_vec(), member }
        }
    }

    pub fn free(mut self) {
        // SAFETY: the handle is live, and is consumed.
        unsafe { ffi::MPI_Comm_free(&mut self.handle) };
    }

    /// Runs a collective to its end or, given `requests`, only starts it. `sendrecv` is always only started.
    ///
    /// # Safety
    /// The operands are as large as the collective needs, and stay valid until it has completed.
    pub unsafe fn run(&self, spec: CollectiveSpec, operands: Operands, blocking: bool, requests: &mut Requests) {
        let is_root = self.member == spec.root;
        let (count, root) = (operands.count as c_int, spec.root as c_int);
        let (input, output) = (operands.input.cast::<c_void>(), operands.output.cast::<c_void>());
        let unless_in_place = |buffer, applies: bool| if spec.in_place && applies { in_place() } else { buffer };
        let (dtype, op) = (datatype(spec.dtype), operator(spec.redop));
        macro_rules! call {
            ($blocking:ident | $immediate:ident($($argument:expr),*)) => {
                if blocking {
                    ffi::$blocking($($argument,)* self.handle);
                } else {
                    requests.0.push(output_of!($immediate($($argument,)* self.handle)));
                }
            };
        }
        // SAFETY: the caller vouches for the buffers, and the communicator is live.
        unsafe {
            match spec.op {
                CollectiveOp::AllReduce => {
                    call!(MPI_Allreduce | MPI_Iallreduce(unless_in_place(input, true), output, count, dtype, op));
                }
                CollectiveOp::AllGather => {
                    call!(
                        MPI_Allgather
                            | MPI_Iallgather(unless_in_place(input, true), count, dtype, output, count, dtype)
                    );
                }
                CollectiveOp::ReduceScatter => {
                    // In place, MPI leaves the result at the start of the input.
                    let (input, output) = if spec.in_place { (in_place(), input) } else { (input, output) };
                    call!(MPI_Reduce_scatter_block | MPI_Ireduce_scatter_block(input, output, count, dtype, op));
                }
                CollectiveOp::Broadcast => {
                    if is_root && !spec.in_place {
                        operands.output.copy_from_nonoverlapping(operands.input, operands.count * spec.dtype.size());
                    }
                    call!(MPI_Bcast | MPI_Ibcast(output, count, dtype, root));
                }
                CollectiveOp::Reduce => {
                    call!(MPI_Reduce | MPI_Ireduce(unless_in_place(input, is_root), output, count, dtype, op, root));
                }
                CollectiveOp::Alltoall => {
                    call!(MPI_Alltoall | MPI_Ialltoall(input, count, dtype, output, count, dtype))
                }
                CollectiveOp::Gather => {
                    call!(
                        MPI_Gather
                            | MPI_Igather(unless_in_place(input, is_root), count, dtype, output, count, dtype, root)
                    );
                }
                CollectiveOp::Scatter => {
                    call!(
                        MPI_Scatter
                            | MPI_Iscatter(input, count, dtype, unless_in_place(output, is_root), count, dtype, root)
                    );
                }
                CollectiveOp::Sendrecv => {
                    let (size, len) = (self.members.len(), operands.count * spec.dtype.size());
                    requests.receive(self.members[(self.member + size - 1) % size], Tag::Data, operands.output, len);
                    requests.send(self.members[(self.member + 1) % size], Tag::Data, operands.input, len);
                }
            }
        }
    }
}

/// `MPI_IN_PLACE` is a macro that the bindings lack: 1 in Open MPI's family, and -1 in MPICH's, whose handles are ints.
fn in_place() -> *mut c_void {
    std::ptr::without_provenance_mut(if size_of::<ffi::MPI_Comm>() == size_of::<c_int>() { usize::MAX } else { 1 })
}

/// MPI has no small floats. Plans never reduce them here, so they move as integers of their size.
fn datatype(dtype: DataType) -> ffi::MPI_Datatype {
    // SAFETY: these are constants of the library.
    unsafe {
        match dtype {
            DataType::Fp64 => ffi::RSMPI_DOUBLE,
            DataType::Fp32 => ffi::RSMPI_FLOAT,
            DataType::Fp16 | DataType::Bf16 => ffi::RSMPI_UINT16_T,
            DataType::Int8 => ffi::RSMPI_INT8_T,
            DataType::Uint8 | DataType::Fp8 => ffi::RSMPI_UINT8_T,
            DataType::Int32 => ffi::RSMPI_INT32_T,
            DataType::Uint32 => ffi::RSMPI_UINT32_T,
            DataType::Int64 => ffi::RSMPI_INT64_T,
            DataType::Uint64 => ffi::RSMPI_UINT64_T,
        }
    }
}

/// Plans never ask MPI for an average; if one did, the check would fail the sum.
fn operator(redop: ReduceOp) -> ffi::MPI_Op {
    // SAFETY: these are constants of the library.
    unsafe {
        match redop {
            ReduceOp::Sum | ReduceOp::Avg => ffi::RSMPI_SUM,
            ReduceOp::Prod => ffi::RSMPI_PROD,
            ReduceOp::Max => ffi::RSMPI_MAX,
            ReduceOp::Min => ffi::RSMPI_MIN,
        }
    }
}
