//! How a flow's bytes get from one end to the other, and which rank moves them.

use crate::backend::gpu::Vendor;
use crate::backend::{Failure, RankConfig};
use crate::units::Rank;
use crate::work::{End, Engine, Flow};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Both ends are one rank's: its device and its host memory.
    Own,
    /// One rank works on the other's device memory: the source, unless it is `pulled`.
    Direct { pulled: bool, by_kernel: bool },
    /// The destination loads single words from the source's device memory, each after the one before.
    Loads,
    /// Each rank copies on its own side of a ring in shared host memory.
    Staged,
    /// Between hosts, by RCCL. A `round_trip` waits for a reply to each message.
    Network { round_trip: bool },
}

impl Route {
    pub fn of(flow: Flow, engine: Engine, config: &RankConfig, vendor: Vendor) -> Result<Self, Failure> {
        let [from, to] = flow.ranks();
        let on_one_host = config.devices[from].host == config.devices[to].host;
        Ok(match (flow.from, flow.to, engine) {
            _ if from == to => Self::Own,
            (End::Host(_), _, _) | (_, End::Host(_), _) => {
                return Err(Failure::unsupported("a rank copies only to and from its own host memory"));
            }
            (.., Engine::Push | Engine::Latency) if !on_one_host => {
                Self::Network { round_trip: engine == Engine::Latency }
            }
            _ if !on_one_host => return Err(Failure::unsupported("this kind of copy exists only within a host")),
            (.., Engine::Staged) => Self::Staged,
            (.., Engine::Latency) => Self::Loads,
            // Within a process, older ROCm gives a copy to the source's engine whichever device's stream it is on.
            // ROCm/rocm-systems#945 changed that, but only a kernel is sure to pull on every release.
            (.., Engine::Pull) => {
                Self::Direct { pulled: true, by_kernel: config.one_process && vendor == Vendor::Rocm }
            }
            _ => Self::Direct { pulled: false, by_kernel: engine == Engine::Kernel },
        })
    }

    /// The ranks that queue work for the flow.
    pub fn movers(self, flow: Flow) -> Vec<Rank> {
        let [from, to] = flow.ranks();
        match self {
            Self::Own | Self::Direct { pulled: false, .. } => vec![from],
            Self::Direct { pulled: true, .. } | Self::Loads => vec![to],
            Self::Staged | Self::Network { .. } => vec![from, to],
        }
    }

    /// `copy` is the name of the runtime's call.
    pub fn in_words(self, copy: &str, one_process: bool) -> String {
        let sharing = if one_process { "in one process" } else { "through IPC" };
        match self {
            Self::Own => format!("{copy}, pinned host memory"),
            Self::Direct { pulled, by_kernel } => format!(
                "{}, {}, direct, {sharing}",
                if by_kernel { "copy kernel" } else { copy },
                if pulled { "pull" } else { "push" },
            ),
            Self::Loads => format!("dependent loads by the destination, a round trip each, direct, {sharing}"),
            Self::Staged => format!("{copy}, staged through pinned host memory, pipelined"),
            Self::Network { round_trip: false } => "ncclSend and ncclRecv between hosts".to_owned(),
            Self::Network { round_trip: true } => "ncclSend and ncclRecv between hosts, half a round trip".to_owned(),
        }
    }
}
