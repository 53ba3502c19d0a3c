//! RCCL communicators, and the calls that queue work on them.

use std::cell::Cell;
use std::ffi::c_int;
use std::rc::Rc;

use super::{Backoff, Device, Span, Stream};
use crate::backend::gpu::sys::rccl_sys::{self, Config, Rccl, UniqueId};
use crate::backend::gpu::sys::{CallError, Constant, Handle, unless};
use crate::backend::{Failure, Token};
use crate::work::{CollectiveOp, CollectiveSpec, DataType, ReduceOp};

/// RCCL or NCCL.
pub struct Collectives {
    device: Rc<Device>,
    rccl: Rccl,
}

impl Collectives {
    pub fn load(device: &Rc<Device>) -> Result<Self, Failure> {
        let rccl = Rccl::load(device.vendor(), None, device.call_state().clone())?;
        let [major, minor, patch] = rccl.release()?;
        device.note_version(device.vendor().pick("rccl", "nccl"), format!("{major}.{minor}.{patch}"));
        Ok(Self { device: device.clone(), rccl })
    }

    /// What the members of a new communicator find each other by. One member makes it.
    pub fn unique_id(&self) -> Result<Token, Failure> {
        let mut id = UniqueId::ZERO;
        // SAFETY: the pointer is to a local.
        unsafe { self.rccl.unique_id(&mut id) }?;
        Ok(id.bytes.to_vec())
    }
}

/// One side of a point-to-point transfer, with the other member.
#[derive(Clone, Copy)]
pub enum Message {
    Send(Span, usize),
    Receive(Span, usize),
}

pub struct Communicator {
    library: Rc<Collectives>,
    handle: Handle,
    member: usize,
    members: usize,
    /// Something failed, so the members no longer agree on what comes next, and a kernel may be waiting for good.
    broken: Cell<bool>,
}

impl Communicator {
    /// Returns once every member has joined. The communicator blocks, as nccl-tests' does: any other would start a
    /// thread for each operation, which shows in the time of a small one.
    pub fn join(library: &Rc<Collectives>, id: &Token, member: usize, members: usize) -> Result<Self, Failure> {
        let rccl = &library.rccl;
        let bytes = id[..].try_into().map_err(|_| Failure::error("an RCCL id has the wrong size"))?;
        let (mut handle, mut config) = (Handle::NULL, Config::blocking(rccl.vendor));
        rccl.call_state.await_peers(rccl.init.name);
        // SAFETY: the pointers are to locals, which the call has done with when it returns.
        let begun =
            unsafe { rccl.init(&mut handle, members as c_int, UniqueId { bytes }, member as c_int, &mut config) };
        // NCCL_COMM_BLOCKING=0 overrules the config, so any call may still answer that it is in progress.
        unless(rccl_sys::IN_PROGRESS.of(rccl.vendor), begun)?;
        let communicator = Self { library: library.clone(), handle, member, members, broken: false.into() };
        communicator.guard(|| communicator.settle(rccl.init.name))?;
        Ok(communicator)
    }

    /// Marks it broken, because another member has failed.
    pub fn give_up(&self) {
        self.broken.set(true);
    }

    pub fn is_broken(&self) -> bool {
        self.broken.get()
    }

    /// Runs work that the other members count on, so that its failure breaks the communicator.
    pub fn guard<T>(&self, work: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        work().inspect_err(|_| self.broken.set(true))
    }

    /// Whether the library's background work is over.
    fn is_settled(&self, call: &'static str) -> Result<bool, CallError> {
        let rccl = &self.library.rccl;
        // SAFETY: the communicator is alive.
        unless(rccl_sys::IN_PROGRESS.of(rccl.vendor), unsafe { rccl.outcome_of(call, self.handle) })
    }

    fn poll(&self, call: &'static str, is_done: impl FnOnce() -> Result<bool, Failure>) -> Result<bool, Failure> {
        let call_state = self.library.device.call_state();
        call_state.await_peers(call);
        let done = self.is_settled(call)? && is_done()?;
        if done { Ok(true) } else { call_state.keep_waiting().map(|()| false) }
    }

    fn settle(&self, call: &'static str) -> Result<(), Failure> {
        Backoff::until(|| self.poll(call, || Ok(true)))
    }

    /// One poll of the asynchronous error, the stream, and whether another member has failed.
    pub fn is_idle(&self, stream: &Stream) -> Result<bool, Failure> {
        self.poll(stream.last_call.get(), || stream.query())
    }

    /// Work is on its stream only once the call has settled, so nothing else may be queued before that.
    fn queued(&self, stream: &Stream, call: &'static str, result: Result<(), CallError>) -> Result<(), Failure> {
        stream.last_call.set(call);
        if unless(rccl_sys::IN_PROGRESS.of(self.library.rccl.vendor), result)? { Ok(()) } else { self.settle(call) }
    }

    /// Queues messages that proceed together.
    pub fn exchange(&self, stream: &Stream, messages: impl IntoIterator<Item = Message>) -> Result<(), Failure> {
        let (rccl, comm, mut call) = (&self.library.rccl, self.handle, self.library.rccl.group_end.name);
        let (byte, in_progress) = (rccl_sys::UINT8.of(rccl.vendor), rccl_sys::IN_PROGRESS.of(rccl.vendor));
        // SAFETY: each count is its span's length. The group is closed whatever fails, since it belongs to the thread.
        let (added, ended) = unsafe {
            rccl.group_start()?;
            let added = messages.into_iter().try_for_each(|message| {
                let result;
                (call, result) = match message {
                    Message::Send(span, to) => {
                        (rccl.send.name, rccl.send(span.address, span.len, byte, to as c_int, comm, stream.handle))
                    }
                    Message::Receive(span, from) => {
                        let from = from as c_int;
                        (rccl.receive.name, rccl.receive(span.address, span.len, byte, from, comm, stream.handle))
                    }
                };
                unless(in_progress, result).map(drop)
            });
            (added, rccl.group_end())
        };
        self.queued(stream, call, added.and(ended))
    }

    /// Queues a collective. `count` is as [`crate::work::Collective::count`] gives it.
    pub fn run(
        &self,
        stream: &Stream,
        spec: CollectiveSpec,
        count: usize,
        input: Span,
        output: Span,
    ) -> Result<(), Failure> {
        use CollectiveOp::*;
        let (rccl, comm, on) = (&self.library.rccl, self.handle, stream.handle);
        let (dtype, op) = (type_code(spec.dtype)?.of(rccl.vendor), operator_code(spec.redop).of(rccl.vendor));
        let (from, to, root) = (input.address, output.address, spec.root as c_int);
        // SAFETY: the spans are as long as this collective needs for `count`, which `CollectiveData` ensures.
        let (call, result) = unsafe {
            match spec.op {
                AllReduce => (rccl.all_reduce.name, rccl.all_reduce(from, to, count, dtype, op, comm, on)),
                ReduceScatter => (rccl.reduce_scatter.name, rccl.reduce_scatter(from, to, count, dtype, op, comm, on)),
                Reduce => (rccl.reduce.name, rccl.reduce(from, to, count, dtype, op, root, comm, on)),
                AllGather => (rccl.all_gather.name, rccl.all_gather(from, to, count, dtype, comm, on)),
                Broadcast => (rccl.broadcast.name, rccl.broadcast(from, to, count, dtype, root, comm, on)),
                Alltoall | Gather | Scatter | Sendrecv => {
                    return self.exchange(stream, self.messages(spec, count * spec.dtype.size(), input, output));
                }
            }
        };
        self.queued(stream, call, result)
    }

    /// The collectives that not every release has a call for, as the sends and receives that those calls make.
    fn messages(&self, spec: CollectiveSpec, share: usize, input: Span, output: Span) -> Vec<Message> {
        let (everyone, at_root) = (0..self.members, self.member == spec.root);
        let deal = everyone.clone().map(|to| Message::Send(input.slice(to * share, share), to));
        let collect = everyone.map(|from| Message::Receive(output.slice(from * share, share), from));
        let (send, receive) =
            (|to| Message::Send(input.first(share), to), |from| Message::Receive(output.first(share), from));
        match spec.op {
            CollectiveOp::Alltoall => deal.chain(collect).collect(),
            CollectiveOp::Gather if at_root => collect.chain([send(spec.root)]).collect(),
            CollectiveOp::Gather => vec![send(spec.root)],
            CollectiveOp::Scatter if at_root => deal.chain([receive(spec.root)]).collect(),
            CollectiveOp::Scatter => vec![receive(spec.root)],
            _ => vec![send((self.member + 1) % self.members), receive((self.member + self.members - 1) % self.members)],
        }
    }

    /// The library and the call behind a collective, or why there is none.
    pub fn method(&self, spec: CollectiveSpec) -> Result<String, Failure> {
        let rccl = &self.library.rccl;
        type_code(spec.dtype)?;
        let call = match spec.op {
            CollectiveOp::AllReduce => rccl.all_reduce.name,
            CollectiveOp::ReduceScatter => rccl.reduce_scatter.name,
            CollectiveOp::Reduce => rccl.reduce.name,
            CollectiveOp::AllGather => rccl.all_gather.name,
            CollectiveOp::Broadcast => rccl.broadcast.name,
            _ => "grouped ncclSend and ncclRecv",
        };
        Ok(format!("{} {call}", rccl.vendor.pick("RCCL", "NCCL")))
    }
}

impl Drop for Communicator {
    /// Aborting also ends the communicator's kernels, which frees their streams.
    fn drop(&mut self) {
        let rccl = &self.library.rccl;
        // SAFETY: the communicator is ours, and unless it is broken its work is complete.
        self.library.device.tidy(|_| unsafe {
            if self.is_broken() {
                return rccl.abort(self.handle);
            }
            rccl.call_state.await_peers(rccl.destroy.name);
            rccl.destroy(self.handle)
        });
    }
}

fn type_code(dtype: DataType) -> Result<Constant<c_int>, Failure> {
    Ok(match dtype {
        DataType::Fp64 => rccl_sys::FP64,
        DataType::Fp32 => rccl_sys::FP32,
        DataType::Fp16 => rccl_sys::FP16,
        DataType::Bf16 => rccl_sys::BF16,
        DataType::Int8 => rccl_sys::INT8,
        DataType::Uint8 => rccl_sys::UINT8,
        DataType::Int32 => rccl_sys::INT32,
        DataType::Uint32 => rccl_sys::UINT32,
        DataType::Int64 => rccl_sys::INT64,
        DataType::Uint64 => rccl_sys::UINT64,
        DataType::Fp8 => return Err(Failure::unsupported("collectives on fp8 have no payload to check them with")),
    })
}

fn operator_code(op: ReduceOp) -> Constant<c_int> {
    match op {
        ReduceOp::Sum => rccl_sys::SUM,
        ReduceOp::Prod => rccl_sys::PROD,
        ReduceOp::Max => rccl_sys::MAX,
        ReduceOp::Min => rccl_sys::MIN,
        ReduceOp::Avg => rccl_sys::AVG,
    }
}
