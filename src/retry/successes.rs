//! What has succeeded so far in a run.

use std::collections::HashSet;

use crate::record::{Operation, StepKind, WorkedBefore};
use crate::units::{Bytes, Rank};

#[derive(Default)]
pub struct Successes {
    kinds: HashSet<StepKind>,
    /// Each card that took part, whatever the step's reach.
    cards: HashSet<(Operation, Option<Bytes>, Rank)>,
}

impl Successes {
    pub fn add(&mut self, kind: StepKind, ranks: &[Rank]) {
        self.kinds.insert(kind);
        self.cards.extend(ranks.iter().map(|rank| (kind.operation, kind.bytes, *rank)));
    }

    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    pub fn has(&self, kind: StepKind) -> bool {
        self.kinds.contains(&kind)
    }

    /// Whether the card has succeeded at this kind's operation and size.
    pub fn has_card(&self, kind: StepKind, rank: Rank) -> bool {
        self.cards.contains(&(kind.operation, kind.bytes, rank))
    }

    /// What has succeeded of a kind's operation and reach.
    pub fn like(&self, kind: StepKind) -> Option<WorkedBefore> {
        if self.has(kind) {
            return Some(WorkedBefore::SameKind);
        }
        self.kinds.iter().any(|other| other.any_size() == kind.any_size()).then_some(WorkedBefore::OtherSizes)
    }
}
