//! Communicators, and the collectives that run on them.

use std::ffi::{c_int, c_void};

use mpi::ffi;

use super::{Requests, Tag};
use crate::units::Rank;
use crate::work::{CollectiveOp, CollectiveSpec, DataType, ReduceOp};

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
