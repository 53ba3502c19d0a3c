//! Where a run hung, crashed or was stopped.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Suite;
use crate::units::{Bytes, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IncidentKind {
    /// A deadline passed.
    Hang,
    /// The job ended in the middle of a step, by a signal or for no known reason.
    Interrupted,
    /// A rank died or panicked in the middle of a step, or the host went down.
    Crash,
    /// A step that had ended the run twice was left out.
    Abandoned,
    /// Something other than a measurement failed.
    Error,
}

impl IncidentKind {
    pub const fn ends_the_job(self) -> bool {
        matches!(self, Self::Hang | Self::Interrupted | Self::Crash)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    pub kind: IncidentKind,
    /// The step in flight: its suite, ranks and size.
    pub step: String,
    pub suite: Option<Suite>,
    pub group: Vec<Rank>,
    pub bytes: Option<Bytes>,
    /// The ranks that never arrived. Empty where all arrived, or nobody can tell.
    pub absent: Vec<Rank>,
    /// What each rank was last seen doing, and anything else that is known.
    pub evidence: Vec<String>,
    /// A resumed run has since completed the step.
    #[serde(default)]
    pub completed_later: bool,
    /// The workaround under which it did.
    #[serde(default)]
    pub workaround: Option<String>,
}

impl Incident {
    /// One in which no suite, size or rank is known.
    pub fn new(kind: IncidentKind, step: String, evidence: Vec<String>) -> Self {
        let (group, absent) = (Vec::new(), Vec::new());
        Self { kind, step, suite: None, group, bytes: None, absent, evidence, completed_later: false, workaround: None }
    }
}
