//! What to do after a failure: try again, try with a workaround, go on without a card, or give up on a kind of step.
//!
//! The policy is a pure function of the run's history. It is worked out afresh after every step, so a card that was
//! set aside on thin evidence comes back once the failures are explained without it, and a resumed run decides as the
//! first launch would have.

mod blame;
mod failure;
mod successes;
#[cfg(test)]
mod tests;
pub mod workarounds;

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;

pub use failure::suspects;
pub use successes::Successes;

use self::failure::Failure;
use crate::record::{Incident, LeftOut, Reach, StepId, StepKind, Suite, Workaround, WorkedBefore};
use crate::units::Rank;

/// How often a step is tried in the same environment. A workaround thus gets its turn only after a second hang.
const MAX_ATTEMPTS: usize = 2;
/// A kind of step is given up once none has worked, and this many have failed that share no card, or twice as many that do.
const MAX_FAILED_STEPS: usize = 4;
/// The same, once another kind of the same operation has been given up.
const MAX_FAILED_STEPS_OF_A_FURTHER_KIND: usize = 2;
/// The same for a sweep, in which each size is a kind of its own.
const MAX_FAILED_SIZES: usize = 6;

/// All that the policy goes by.
pub struct History<'a> {
    pub incidents: &'a [Incident],
    pub working: &'a Successes,
    /// The ranks of each socket.
    pub sockets: &'a [Vec<Rank>],
    /// The cards that could not be opened, or did not answer a new worker.
    pub lost: &'a BTreeSet<Rank>,
    /// The workarounds that this job can apply, in the order in which to try them.
    pub available: &'a [Workaround],
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Run { turn: Turn, workarounds: Vec<Workaround> },
    Skip,
}

/// When a step should run, earliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    /// A hang that has repeated itself, now with a workaround.
    Trial,
    /// A step that failed while none of its kind has worked, so that all the others may be about to fail too.
    Urgent,
    Planned,
    /// It shares a card with an unexplained failure. The other steps go first, and show what a sound one takes.
    Later,
    /// A step that failed although its kind works. By now the card to blame may be known, and it need not run.
    Last,
}

pub struct Policy<'a> {
    history: History<'a>,
    failures: Vec<Failure<'a>>,
    pub left_out: LeftOut,
}

impl<'a> Policy<'a> {
    pub fn new(history: History<'a>) -> Self {
        let failures = history.incidents.iter().filter_map(Failure::of).collect();
        let mut policy = Self { history, failures, left_out: LeftOut::default() };
        let evidence = policy.failures.iter().filter(|failure| policy.points_at_cards(failure)).collect_vec();
        policy.left_out.cards = blame::cards_to_set_aside(&evidence, policy.history.lost, policy.history.working);
        policy.left_out.kinds = policy.kinds_to_give_up();
        policy
    }

    pub fn action(&self, step: &StepId) -> Action {
        if self.has_card_set_aside(step) || self.left_out.kinds.iter().any(|kind| kind.covers(step.kind())) {
            return Action::Skip;
        }
        let (workarounds, works) = (self.workarounds_for(step), self.works(step.kind()));
        let turn = match self.attempts(step, &workarounds) {
            0 if self.shares_a_suspect(step) => Turn::Later,
            0 => Turn::Planned,
            // That this fault repeats itself is known, and so is that nothing helps.
            _ if !works && self.has_tried_in_vain(step) => return Action::Skip,
            attempts if attempts < MAX_ATTEMPTS && self.was_only_killed(step) => Turn::Planned,
            attempts if attempts < MAX_ATTEMPTS && works => Turn::Last,
            attempts if attempts < MAX_ATTEMPTS => Turn::Urgent,
            _ => {
                return self
                    .next_trial(step)
                    .map_or(Action::Skip, |workarounds| Action::Run { turn: Turn::Trial, workarounds });
            }
        };
        Action::Run { turn, workarounds }
    }

    /// The credited workarounds that every step runs with.
    pub fn workarounds_for_all(&self) -> Vec<Workaround> {
        workarounds::credited_for_all(self.history.incidents)
    }

    /// One that costs speed is kept to the steps that have never worked without it.
    fn workarounds_for(&self, step: &StepId) -> Vec<Workaround> {
        let applies = |cured: &&Failure| match cured.incident.circumstances.worked_before {
            Some(WorkedBefore::SameKind) => cured.id == step,
            Some(WorkedBefore::OtherSizes) => cured.id.kind() == step.kind(),
            None => cured.id.kind().any_size() == step.kind().any_size(),
        };
        let own = self.failures.iter().filter(applies).filter_map(|cured| cured.incident.workaround.clone());
        own.chain(self.workarounds_for_all()).sorted().dedup().collect()
    }

    fn works(&self, kind: StepKind) -> bool {
        self.history.working.has(kind)
    }

    fn has_card_set_aside(&self, step: &StepId) -> bool {
        self.left_out.cards.iter().any(|card| card.covers(step.operation()) && step.ranks.contains(&card.rank))
    }

    /// The failures that neither a card that is set aside nor a workaround accounts for, of steps that are still to do.
    fn unexplained(&self) -> impl Iterator<Item = &Failure<'a>> {
        self.failures.iter().filter(|failure| {
            failure.is_an_open_attempt() && !self.has_card_set_aside(failure.id) && !self.has_a_cure(failure)
        })
    }

    /// Whether a workaround that was not in force at the time has been credited for it, or for a hang like it.
    fn has_a_cure(&self, failure: &Failure) -> bool {
        failure.incident.workaround.is_some()
            || workarounds::credit(failure.incident, &self.workarounds_for(failure.id)).is_some()
    }

    /// How often the step has failed with these workarounds since it last completed.
    fn attempts(&self, step: &StepId, workarounds: &[Workaround]) -> usize {
        let of_step = self.failures.iter().filter(|failure| failure.id == step && failure.is_an_open_attempt());
        of_step.filter(|failure| failure.incident.circumstances.under == workarounds).count()
    }

    fn shares_a_suspect(&self, step: &StepId) -> bool {
        let mut alike = self.unexplained().filter(|failure| failure.id.operation() == step.operation());
        alike.any(|failure| {
            failure.may_be_a_cards_fault() && failure.suspects.iter().any(|rank| step.ranks.contains(rank))
        })
    }

    /// Whether the job was killed from outside each time, so that waiting for other steps would teach nothing.
    fn was_only_killed(&self, step: &StepId) -> bool {
        self.failures.iter().filter(|failure| failure.id == step).all(|failure| !failure.may_be_a_cards_fault())
    }

    /// The step's workarounds and one more that fits its hang. One that did not help is dropped.
    fn next_trial(&self, step: &StepId) -> Option<Vec<Workaround>> {
        let in_force = self.workarounds_for(step);
        let latest = self.failures.iter().rfind(|failure| failure.id == step)?.incident;
        let fitting =
            self.history.available.iter().filter(|new| workarounds::fits(new, latest) && !in_force.contains(new));
        let mut trials = fitting.map(|new| in_force.iter().chain([new]).cloned().sorted().collect_vec());
        trials.find(|trial| self.attempts(step, trial) == 0)
    }

    /// Whether some step of the same operation has used up its attempts and all the workarounds that fit it.
    fn has_tried_in_vain(&self, step: &StepId) -> bool {
        self.unexplained().filter(|failure| failure.id.operation() == step.operation()).any(|Failure { id, .. }| {
            self.attempts(id, &self.workarounds_for(id)) >= MAX_ATTEMPTS && self.next_trial(id).is_none()
        })
    }

    /// Where nothing of a kind has worked, its failures count against a card only if that card is in all of them.
    fn points_at_cards(&self, failure: &Failure) -> bool {
        if !failure.may_be_a_cards_fault() || self.has_a_cure(failure) {
            return false;
        }
        let kind = failure.id.kind();
        let alike = self.failures.iter().filter(|other| other.id.kind() == kind).collect_vec();
        failure.names_its_suspects() || self.works(kind) || blame::common_suspects(&alike).len() == 1
    }

    fn kinds_to_give_up(&self) -> Vec<StepKind> {
        let failed = self.unexplained().map(|failure| failure.id).unique();
        let failed = failed.filter(|step| !self.works(step.kind()) && self.has_tried_in_vain(step)).collect_vec();
        let mut kinds: Vec<StepKind> = Vec::new();
        for kind in failed.iter().map(|step| step.kind()).unique() {
            let is_further = kinds.iter().any(|earlier| earlier.operation == kind.operation);
            let most = if is_further { MAX_FAILED_STEPS_OF_A_FURTHER_KIND } else { MAX_FAILED_STEPS };
            let steps = failed.iter().copied().filter(|step| step.kind() == kind).collect_vec();
            if are_too_many_for_a_few_cards(&steps, most) && self.are_on_every_socket(kind, &steps) {
                kinds.push(kind);
            }
        }
        let sizes = failed
            .iter()
            .filter(|step| step.first.suite == Suite::Sweep)
            .map(|step| step.kind())
            .unique()
            .collect_vec();
        if sizes.len() >= MAX_FAILED_SIZES && self.history.working.is_empty() {
            return sizes.into_iter().map(StepKind::any_size).unique().collect();
        }
        kinds
    }

    /// One sick socket must not end the steps within the others.
    fn are_on_every_socket(&self, kind: StepKind, steps: &[&StepId]) -> bool {
        let gone = self.left_out.ranks(kind.operation);
        let has_steps = |socket: &&Vec<Rank>| socket.iter().filter(|rank| !gone.contains(rank)).count() > 1;
        let has_failed = |socket: &Vec<Rank>| steps.iter().any(|step| socket.contains(&step.ranks[0]));
        kind.reach != Reach::OneSocket || self.history.sockets.iter().filter(has_steps).all(has_failed)
    }
}

/// Two sick cards fail in many pairs, so pairs count in full only where they share no card.
fn are_too_many_for_a_few_cards(steps: &[&StepId], most: usize) -> bool {
    let (mut seen, mut apart) = (HashSet::<Rank>::new(), 0);
    for step in steps {
        if step.ranks.len() > 2 || step.ranks.iter().all(|rank| !seen.contains(rank)) {
            seen.extend(&step.ranks);
            apart += 1;
        }
    }
    apart >= most || steps.len() >= 2 * most.max(MAX_FAILED_STEPS)
}
