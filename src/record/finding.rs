//! What diagnosis concludes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::topology::LinkName;
use crate::units::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Kind {
    Hang,
    WrongData,
    Error,
    IpcFailure,
    Interrupted,
    /// A worker process died.
    Crash,

    /// Slow in one direction.
    Asymmetry,
    /// Slow in both.
    SlowPath,
    SlowEverywhere,
    SlowerThanStaged,
    NoPeerAccess,
    Contention,
    SlowCollective,
    SweepDip,
    Drift,
    Intermittent,
    Noisy,
    /// Groups inferred from a matrix that came without a topology.
    Tiers,

    SlowCompute,
    /// Cards that are slower when all of them work.
    SlowTogether,
    /// Which layout, output type, epilogue or size matters to a GEMM's speed.
    GemmLayout,
    /// A type that the card is rated for, and that its library does not multiply.
    MissingType,

    RequirementMissed,
    RequirementUnmeasured,

    LinkDegraded,
    AcsRedirect,
    SmallBar,
    CardCount,
    /// A slot that cannot do what its card can.
    SlotLimit,
    SmallPayload,
    NoAtomics,
    Iommu,
    PcieErrors,
    Oversubscribed,
    MixedFirmware,
    KnownProblem,
    /// Something that could not be checked.
    Unchecked,

    Throttled,
    MemoryErrors,
    CardLost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Severity {
    Info,
    Warn,
    Fail,
}

/// One cause, however many measurements it spoils.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub kind: Kind,
    pub severity: Severity,
    /// The devices at fault, if any.
    pub ranks: Vec<Rank>,
    /// The affected sources and destinations.
    pub pairs: Vec<[Rank; 2]>,
    /// The suspects: more than one where the data cannot tell them apart.
    pub links: Vec<LinkName>,
    pub summary: String,
    pub evidence: Vec<String>,
    /// What to try next. Fixes are printed, never applied.
    pub advice: String,
}

impl Finding {
    pub fn new(kind: Kind, severity: Severity, summary: impl Into<String>) -> Self {
        Self {
            kind,
            severity,
            ranks: Vec::new(),
            pairs: Vec::new(),
            links: Vec::new(),
            summary: summary.into(),
            evidence: Vec::new(),
            advice: String::new(),
        }
    }

    /// Whether it warns or fails.
    pub fn is_alarm(&self) -> bool {
        self.severity > Severity::Info
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Pass,
    Warn,
    Fail,
    /// Nothing failed, but planned work is missing.
    Incomplete,
}

impl Verdict {
    pub fn of(findings: &[Finding], complete: bool) -> Self {
        match findings.iter().map(|finding| finding.severity).max() {
            Some(Severity::Fail) => Self::Fail,
            _ if !complete => Self::Incomplete,
            Some(Severity::Warn) => Self::Warn,
            _ => Self::Pass,
        }
    }

    pub const fn exit_code(self) -> u8 {
        match self {
            Self::Pass | Self::Warn => 0,
            Self::Fail => 1,
            Self::Incomplete => 3,
        }
    }
}
