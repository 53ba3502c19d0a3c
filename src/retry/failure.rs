//! An incident, as the policy sees it.

use crate::record::{Incident, IncidentKind, Operation, StepId};
use crate::units::Rank;

/// An incident in a step.
pub struct Failure<'a> {
    pub incident: &'a Incident,
    pub id: &'a StepId,
    pub suspects: &'a [Rank],
}

/// The cards of which one is probably at fault: those that never arrived, or else all of the step's.
pub fn suspects(incident: &Incident) -> &[Rank] {
    let operation = incident.suite.map(|suite| suite.operation());
    let is_peer_copy = operation.is_some_and(|operation| !operation.is_local() && operation != Operation::Collective);
    // The card that moves a copy is the one that is seen waiting, whichever end is sick.
    if incident.absent.is_empty() || (is_peer_copy && incident.kind == IncidentKind::Hang) {
        &incident.group
    } else {
        &incident.absent
    }
}

impl<'a> Failure<'a> {
    /// `None` outside a step, and where the user stopped the job.
    pub fn of(incident: &'a Incident) -> Option<Self> {
        let id = incident.id.as_ref().filter(|_| incident.kind != IncidentKind::Interrupted)?;
        Some(Self { incident, id, suspects: suspects(incident) })
    }

    /// Whether it uses up one of the attempts of a step that is still to do.
    pub fn is_an_open_attempt(&self) -> bool {
        let counts = match self.incident.kind {
            IncidentKind::Hang | IncidentKind::Crash | IncidentKind::WorkerCrash => true,
            IncidentKind::Killed => !self.incident.circumstances.among_others,
            // An error is the step's result.
            IncidentKind::Error | IncidentKind::Interrupted | IncidentKind::CardLost | IncidentKind::Abandoned => false,
        };
        counts && !self.incident.completed_later
    }

    /// A job that was killed from outside says nothing about the cards that were working just then.
    pub fn may_be_a_cards_fault(&self) -> bool {
        self.incident.kind != IncidentKind::Killed
    }

    /// Whether other cards of the step were sound, so that each suspect is at fault for itself.
    pub fn names_its_suspects(&self) -> bool {
        self.suspects.len() < self.id.ranks.len()
    }
}
