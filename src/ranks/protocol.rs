//! What the coordinator asks of a rank, and what comes back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::backend::gpu::{ProtocolFacts, Vendor, VisibleGpu};
use crate::backend::{AfterStep, Call, Failure, Identity, RankConfig, Timing, Token};
use crate::record::Finding;
use crate::record::telemetry::Batch;
use crate::telemetry::Assignment;
use crate::topology::Machine;
use crate::units::{Bytes, Rank};
use crate::work::{Fault, Work};

/// From `UniqueId` to `Release`, these are the methods of [`crate::backend::Backend`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Greet,
    /// For one rank of each host: read its topology, from `source` if given, and check its platform.
    Inspect {
        source: Option<String>,
    },
    /// Load the vendor's runtime and list the GPUs that it sees.
    Probe(Vendor),
    /// On ROCm: find out whether RCCL's default protocol would deadlock.
    ProbeProtocol,
    /// Before the backend starts.
    SetVariables(BTreeMap<String, String>),
    /// Without a vendor, the host backend.
    Start {
        vendor: Option<Vendor>,
        config: RankConfig,
        faults: Vec<Fault>,
    },
    UniqueId(Vec<Rank>),
    Join {
        members: Vec<Rank>,
        id: Token,
    },
    Open(Vec<Work>),
    Connect(BTreeMap<Rank, Token>),
    Prepare(usize),
    Time {
        index: usize,
        iterations: u32,
    },
    Prime(usize),
    Check(usize),
    Release(AfterStep),
    /// For one rank of each host but rank 0's: start sampling its sensors.
    Watch(Assignment),
    /// For one rank of each host, between steps.
    Report,
    Stop,
}

impl Request {
    /// Whether it starts a GPU runtime. From then on, all of the rank's requests go to its worker.
    pub const fn needs_driver(&self) -> bool {
        matches!(self, Self::Probe(_) | Self::Start { vendor: Some(_), .. })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, strum::EnumTryAs)]
pub enum Response {
    Done,
    ProcessInfo(ProcessInfo),
    Inspection(Box<Inspection>),
    Gpus(Vec<VisibleGpu>),
    Protocol(ProtocolFacts),
    Identity(Box<Identity>),
    Token(Token),
    Method(String),
    Timings(Vec<Timing>),
    Report(Report),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub host: String,
    pub pid: u32,
    /// Containers with different host names may share one kernel, and so its cores and memory.
    pub boot_id: String,
    pub cpus: Vec<usize>,
    pub available_memory: Option<Bytes>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inspection {
    pub machine: Machine,
    /// The maker of the host's compute GPUs, if it has any.
    pub vendor: Option<Vendor>,
    pub findings: Vec<Finding>,
    pub versions: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub telemetry: Vec<Batch>,
    pub versions: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub result: Result<Response, Failure>,
    /// Set with a timeout: where the rank was.
    pub stuck_in: Option<Call>,
    /// How long the request took a simulated rank.
    pub virtual_seconds: f64,
}

impl Reply {
    pub fn stuck(call: Call) -> Self {
        Self {
            result: Err(Failure::timeout(format!("{} did not return", call.name))),
            stuck_in: Some(call),
            virtual_seconds: 0.0,
        }
    }
}
