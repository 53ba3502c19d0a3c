//! The names under which measurements are filed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// In the order in which they run: small collectives come last because they are known to hang on gfx12.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display, strum::EnumString, strum::EnumIter, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Suite {
    Gemm,
    GemmLayouts,
    Memory,
    MemoryLadder,
    HostCopy,
    #[serde(rename = "p2p")]
    #[strum(serialize = "p2p")]
    P2p,
    #[serde(rename = "p2p-pull")]
    #[strum(serialize = "p2p-pull")]
    P2pPull,
    #[serde(rename = "p2p-kernel")]
    #[strum(serialize = "p2p-kernel")]
    P2pKernel,
    #[serde(rename = "p2p-staged")]
    #[strum(serialize = "p2p-staged")]
    P2pStaged,
    #[serde(rename = "p2p-bidir")]
    #[strum(serialize = "p2p-bidir")]
    P2pBidir,
    #[serde(rename = "p2p-latency")]
    #[strum(serialize = "p2p-latency")]
    P2pLatency,
    Contention,
    Pairs,
    Tiers,
    Sweep,
    PairsLatency,
}

impl Suite {
    /// The suites that have a cell for each pair of ranks.
    pub const MATRICES: [Self; 8] = [
        Self::P2p,
        Self::P2pPull,
        Self::P2pKernel,
        Self::P2pStaged,
        Self::P2pBidir,
        Self::P2pLatency,
        Self::Pairs,
        Self::PairsLatency,
    ];

    /// Whether a cell's two ranks are a source and a destination.
    pub const fn is_directed(self) -> bool {
        matches!(self, Self::P2p | Self::P2pPull | Self::P2pKernel | Self::P2pStaged | Self::P2pLatency)
    }

    pub const fn is_collective(self) -> bool {
        matches!(self, Self::Pairs | Self::Tiers | Self::Sweep | Self::PairsLatency)
    }

    pub const fn is_latency(self) -> bool {
        matches!(self, Self::P2pLatency | Self::PairsLatency)
    }

    pub const fn title(self) -> &'static str {
        match self {
            Self::Gemm => "GEMM throughput",
            Self::GemmLayouts => "GEMM throughput by layout",
            Self::Memory => "Device memory bandwidth",
            Self::MemoryLadder => "Memory bandwidth, step by step",
            Self::HostCopy => "Copies to and from the host",
            Self::P2p => "One-way P2P bandwidth",
            Self::P2pPull => "One-way P2P bandwidth, pulled",
            Self::P2pKernel => "One-way P2P bandwidth, by kernel",
            Self::P2pStaged => "One-way bandwidth, staged through the host",
            Self::P2pBidir => "Two-way P2P bandwidth, summed",
            Self::P2pLatency => "P2P latency",
            Self::Contention => "Concurrent copies",
            Self::Pairs => "Pairwise all-reduce bus bandwidth",
            Self::Tiers => "All-reduce bus bandwidth by group",
            Self::Sweep => "Collective sweep",
            Self::PairsLatency => "Pairwise all-reduce latency",
        }
    }
}
