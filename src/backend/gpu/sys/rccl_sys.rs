//! RCCL and NCCL, which have one interface.

use std::ffi::{c_char, c_int, c_uint};

use super::loader::Files;
use super::{Address, CallError, Handle, PerVendor, name_among, text_at};
use crate::backend::gpu::Vendor;
use crate::backend::{CallState, Failure};

const FILES: PerVendor<Files> = per_vendor!(
    Files { own_folder: Some("COLLBENCH_RCCL_DIR"), ..Files::new("librccl", &[1]) },
    Files { own_folder: Some("COLLBENCH_NCCL_DIR"), ..Files::new("libnccl", &[2]) }
);

functions! {
    Rccl from FILES;
    calls {
        version(version: *mut c_int) = ncclGetVersion;
        unique_id(id: *mut UniqueId) = ncclGetUniqueId;
        abort(comm: Handle) = ncclCommAbort;
        group_start() = ncclGroupStart;
        group_end() = ncclGroupEnd;
        all_reduce(send: Address, receive: Address, count: usize, dtype: c_int, op: c_int, comm: Handle, stream: Handle)
            = ncclAllReduce;
        reduce_scatter(
            send: Address, receive: Address, count: usize, dtype: c_int, op: c_int, comm: Handle, stream: Handle,
        ) = ncclReduceScatter;
        reduce(
            send: Address, receive: Address, count: usize, dtype: c_int, op: c_int, root: c_int, comm: Handle,
            stream: Handle,
        ) = ncclReduce;
        all_gather(send: Address, receive: Address, count: usize, dtype: c_int, comm: Handle, stream: Handle)
            = ncclAllGather;
        broadcast(
            send: Address, receive: Address, count: usize, dtype: c_int, root: c_int, comm: Handle, stream: Handle,
        ) = ncclBroadcast;
        send(buffer: Address, count: usize, dtype: c_int, peer: c_int, comm: Handle, stream: Handle) = ncclSend;
        receive(buffer: Address, count: usize, dtype: c_int, peer: c_int, comm: Handle, stream: Handle) = ncclRecv;
    }
    unmarked {
        init(comm: *mut Handle, ranks: c_int, id: UniqueId, rank: c_int, config: *mut Config) = ncclCommInitRankConfig;
        destroy(comm: Handle) = ncclCommDestroy;
        async_status(comm: Handle, status: *mut c_int) = ncclCommGetAsyncError;
    }
    getters {
        last_error(comm: Handle) -> *const c_char = ncclGetLastError;
    }
}

constants! {
    RUNTIME_ERROR: c_int = ncclUnhandledCudaError(1);
    SYSTEM_ERROR: c_int = ncclSystemError(2);
    INTERNAL_ERROR: c_int = ncclInternalError(3);
    INVALID_ARGUMENT: c_int = ncclInvalidArgument(4);
    INVALID_USAGE: c_int = ncclInvalidUsage(5);
    REMOTE_ERROR: c_int = ncclRemoteError(6);
    IN_PROGRESS: c_int = ncclInProgress(7);

    INT8: c_int = ncclInt8(0);
    UINT8: c_int = ncclUint8(1);
    INT32: c_int = ncclInt32(2);
    UINT32: c_int = ncclUint32(3);
    INT64: c_int = ncclInt64(4);
    UINT64: c_int = ncclUint64(5);
    FP16: c_int = ncclFloat16(6);
    FP32: c_int = ncclFloat32(7);
    FP64: c_int = ncclFloat64(8);
    BF16: c_int = ncclBfloat16(9);

    SUM: c_int = ncclSum(0);
    PROD: c_int = ncclProd(1);
    MAX: c_int = ncclMax(2);
    MIN: c_int = ncclMin(3);
    AVG: c_int = ncclAvg(4);

    // The release whose `Config` this is. Older libraries read the part that they know, and newer ones add defaults.
    CONFIG_VERSION: c_uint = NCCL_VERSION_CODE(22707);
}

structs! {
    UniqueId = ncclUniqueId {
        bytes: [u8; 128] = internal,
    }
    Config = ncclConfig_v22700 {
        size: usize = size,
        magic: c_uint = magic,
        version: c_uint = version,
        blocking: c_int = blocking,
        cluster_size: c_int = cgaClusterSize,
        min_blocks: c_int = minCTAs,
        max_blocks: c_int = maxCTAs,
        net_name: *const c_char = netName,
        split_share: c_int = splitShare,
        traffic_class: c_int = trafficClass,
        name: *const c_char = commName,
        collnet: c_int = collnetEnable,
        block_policy: c_int = CTAPolicy,
        shrink_share: c_int = shrinkShare,
        nvls_blocks: c_int = nvlsCTAs,
    }
}

impl Config {
    /// `NCCL_CONFIG_INITIALIZER`, for a communicator that blocks.
    pub fn blocking(vendor: Vendor) -> Self {
        const UNSET: c_int = c_int::MIN;
        Self {
            size: size_of::<Self>(),
            magic: 0xcafe_beef,
            version: CONFIG_VERSION.of(vendor),
            blocking: 1,
            cluster_size: UNSET,
            min_blocks: UNSET,
            max_blocks: UNSET,
            split_share: UNSET,
            traffic_class: UNSET,
            collnet: UNSET,
            block_policy: UNSET,
            shrink_share: UNSET,
            nvls_blocks: UNSET,
            ..Self::ZERO
        }
    }
}

/// RCCL gives these warnings at every start, and keeps them as its last error. They are the cause of no later error.
const STANDING_WARNINGS: [&str; 2] = ["iommu=pt", "NUMA auto balancing"];

impl Rccl {
    /// The library's major, minor and patch version.
    pub fn release(&self) -> Result<[u32; 3], CallError> {
        let mut code = 0;
        // SAFETY: the pointer is to a local.
        unsafe { self.version(&mut code) }?;
        Ok([code / 10_000, code / 100 % 100, code % 100].map(c_int::unsigned_abs))
    }

    /// With the library's last warning, which says far more than the status.
    fn status_name(&self, status: c_int) -> Option<String> {
        let errors = [RUNTIME_ERROR, SYSTEM_ERROR, INTERNAL_ERROR, INVALID_ARGUMENT, INVALID_USAGE, REMOTE_ERROR];
        let name = name_among(&errors, self.vendor, status)?;
        // SAFETY: the call ignores its communicator, and gives a static buffer.
        let warning = unsafe { self.last_error(Handle::NULL).and_then(|text| text_at(text)) }.unwrap_or_default();
        if warning.is_empty() || STANDING_WARNINGS.iter().any(|standing| warning.contains(standing)) {
            return Some(name);
        }
        Some(format!("{name}, \"{warning}\""))
    }

    /// The state of a communicator's background work, as if `call`, which began that work, had returned it.
    ///
    /// # Safety
    /// `comm` is alive.
    pub unsafe fn outcome_of(&self, call: &'static str, comm: Handle) -> Result<(), CallError> {
        let mut status = 0;
        // SAFETY: the caller's promise.
        unsafe { self.async_status(comm, &mut status) }?;
        if status == 0 { Ok(()) } else { Err(CallError::returned(call, status, self.status_name(status))) }
    }
}
