//! Where a run hung, crashed or was stopped, and what it left out as a result.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Operation, StepId, StepKind, Suite, Workaround};
use crate::units::{Bytes, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IncidentKind {
    /// A deadline passed.
    Hang,
    /// The job was told to stop, or could not write its journal.
    Interrupted,
    /// The journal ends in the middle of a step and says no more, although the host has not restarted.
    Killed,
    /// A rank died or panicked in the middle of a step, or the host went down.
    Crash,
    /// A worker process died. Its rank lived on.
    #[serde(rename = "worker-crash")]
    WorkerCrash,
    /// A card could not be opened, or did not answer a new worker.
    #[serde(rename = "card-lost")]
    CardLost,
    /// Only in runs of release 0.1.0: a step that had ended the run twice was left out.
    Abandoned,
    /// Something other than a measurement failed, or one member's error left the others waiting.
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Incident {
    pub kind: IncidentKind,
    /// The step in flight in words: its suite, ranks and size.
    pub step: String,
    /// Null outside any step, and in imported logs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<StepId>,
    pub suite: Option<Suite>,
    pub group: Vec<Rank>,
    pub bytes: Option<Bytes>,
    /// The ranks that never arrived. Empty where all arrived, or nobody can tell.
    pub absent: Vec<Rank>,
    /// What each rank was last seen doing, and anything else that is known.
    pub evidence: Vec<String>,
    #[serde(flatten)]
    pub circumstances: Circumstances,
    /// The step has since completed.
    #[serde(default)]
    pub completed_later: bool,
    /// The workaround that is credited with that.
    #[serde(default)]
    pub workaround: Option<Workaround>,
}

/// How a step was being run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Circumstances {
    /// The workarounds that were in force, beyond any that the run began with.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub under: Vec<Workaround>,
    /// Its communicator was still being made.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub while_connecting: bool,
    /// What had succeeded before it, of its operation and reach.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worked_before: Option<WorkedBefore>,
    /// Other steps were in flight with it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub among_others: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WorkedBefore {
    OtherSizes,
    SameKind,
}

impl Incident {
    /// One in which no suite, size or rank is known.
    pub fn new(kind: IncidentKind, step: String, evidence: Vec<String>) -> Self {
        Self {
            kind,
            step,
            id: None,
            suite: None,
            group: Vec::new(),
            bytes: None,
            absent: Vec::new(),
            evidence,
            circumstances: Circumstances::default(),
            completed_later: false,
            workaround: None,
        }
    }
}

/// What a run has stopped trying.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LeftOut {
    pub cards: Vec<SetAside>,
    /// Kinds of step that failed wherever they were tried.
    pub kinds: Vec<StepKind>,
}

impl LeftOut {
    pub fn is_empty(&self) -> bool {
        self.cards.is_empty() && self.kinds.is_empty()
    }

    /// The ranks that take no more part in this operation.
    pub fn ranks(&self, operation: Operation) -> Vec<Rank> {
        self.cards.iter().filter(|card| card.covers(operation)).map(|card| card.rank).collect()
    }
}

/// A card that the run goes on without.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SetAside {
    pub rank: Rank,
    /// The one operation that it fails at. Null if it is left out of everything.
    pub operation: Option<Operation>,
}

impl SetAside {
    pub fn covers(self, operation: Operation) -> bool {
        self.operation.is_none_or(|own| own == operation)
    }
}
