//! The identities of measurements and of steps.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Measurement, Operation, Suite};
use crate::topology::{Graph, PathClass};
use crate::units::{Bytes, Rank};
use crate::work::{CollectiveSpec, GemmSpec, MemorySpec};

/// What a measurement is of. It is equal for two measurements of the same thing, in one run or in two.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct MeasurementId {
    pub suite: Suite,
    pub ranks: Vec<Rank>,
    pub bytes: Bytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    collective: Option<CollectiveSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    gemm: Option<Box<GemmSpec>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    memory: Option<Box<MemorySpec>>,
}

impl Measurement {
    pub fn id(&self) -> MeasurementId {
        MeasurementId {
            suite: self.suite,
            ranks: self.ranks.clone(),
            bytes: self.bytes,
            label: self.label.clone(),
            collective: self.collective,
            // The search's budget is no part of what was measured.
            gemm: self.gemm.as_deref().map(|spec| Box::new(GemmSpec { search_ms: 0, ..spec.clone() })),
            memory: self.memory.clone(),
        }
    }
}

/// How far apart the ranks of a step are, at most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reach {
    /// Also for work that each card does on its own.
    OneSocket,
    AcrossSockets,
    AcrossHosts,
}

impl Reach {
    pub fn of(suite: Suite, ranks: &[Rank], graph: &Graph) -> Self {
        if suite.operation().is_local() {
            return Self::OneSocket;
        }
        let from_first = |rank: &Rank| match graph.class(ranks[0], *rank) {
            PathClass::Net => Self::AcrossHosts,
            PathClass::Sys => Self::AcrossSockets,
            _ => Self::OneSocket,
        };
        ranks.iter().map(from_first).max().unwrap_or(Self::OneSocket)
    }
}

/// A step, or one size of a step that has several.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StepId {
    /// The first thing that it measures.
    pub first: MeasurementId,
    /// All the ranks that take part.
    pub ranks: Vec<Rank>,
    pub reach: Reach,
}

impl StepId {
    pub const fn operation(&self) -> Operation {
        self.first.suite.operation()
    }

    pub fn kind(&self) -> StepKind {
        StepKind::new(self.first.suite, self.first.bytes, self.reach)
    }
}

/// What steps have in common if one fault of the platform or of a library would stop them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct StepKind {
    pub operation: Operation,
    pub reach: Reach,
    /// Of a collective, since the library picks its protocol by the size. Without one, every size.
    pub bytes: Option<Bytes>,
}

impl StepKind {
    pub fn new(suite: Suite, bytes: Bytes, reach: Reach) -> Self {
        Self { operation: suite.operation(), reach, bytes: suite.is_collective().then_some(bytes) }
    }

    pub const fn any_size(self) -> Self {
        Self { bytes: None, ..self }
    }

    pub fn covers(self, other: Self) -> bool {
        self == other || self == other.any_size()
    }
}

/// Such as `collectives of 8 B across sockets`.
impl std::fmt::Display for StepKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let size = self.bytes.map(|bytes| format!(" of {bytes}")).unwrap_or_default();
        let reach = match self.reach {
            _ if self.operation.is_local() => "",
            Reach::OneSocket => " within a socket",
            Reach::AcrossSockets => " across sockets",
            Reach::AcrossHosts => " across hosts",
        };
        write!(f, "{}{size}{reach}", self.operation)
    }
}
