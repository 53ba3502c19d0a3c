//! Which cards the failures have in common.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::Successes;
use super::failure::Failure;
use crate::record::SetAside;
use crate::units::Rank;

/// The lost cards, and the fewest others that two failures each have in common.
pub fn cards_to_set_aside(failures: &[&Failure], lost: &BTreeSet<Rank>, working: &Successes) -> Vec<SetAside> {
    let mut cards = lost.iter().map(|&rank| SetAside { rank, operation: None }).collect_vec();
    let counts = failures.iter().flat_map(|failure| failure.suspects.iter().copied()).counts();
    // The least often seen come first, and so are the first to be cleared.
    let seen_twice = counts.iter().filter(|(rank, count)| **count > 1 && !lost.contains(rank));
    let seen_twice = seen_twice.sorted_by_key(|(rank, count)| (**count, **rank)).map(|(rank, _)| *rank);
    let candidates = seen_twice.filter_map(|rank| case_against(rank, failures, working)).collect_vec();
    cards.extend(&candidates);

    // A sound card that was paired with two sick ones is in two failures too, but those are explained without it.
    // The second pass takes back one that was cleared by a card which was then cleared itself.
    for candidate in candidates.iter().chain(&candidates) {
        cards.retain(|card| card.rank != candidate.rank);
        let is_explained = |failure: &Failure| {
            let by = |card: &SetAside| card.covers(failure.id.operation()) && failure.suspects.contains(&card.rank);
            !failure.names_its_suspects() && cards.iter().any(by)
        };
        let left = failures.iter().copied().filter(|failure| !is_explained(failure)).collect_vec();
        cards.extend(case_against(candidate.rank, &left, working));
    }
    cards.sort_by_key(|card| card.rank);
    cards
}

/// Sets the card aside from the one operation in which its failures were, or from all if they were in several.
fn case_against(rank: Rank, failures: &[&Failure], working: &Successes) -> Option<SetAside> {
    let own = failures.iter().copied().filter(|failure| counts_against(rank, failure, working)).collect_vec();
    let mut operations = BTreeSet::new();
    for (index, first) in own.iter().enumerate() {
        for second in own[index + 1..].iter().filter(|second| point_at_one_card(first, second)) {
            operations.extend([first.id.operation(), second.id.operation()]);
        }
    }
    let first = *operations.first()?;
    Some(SetAside { rank, operation: (operations.len() == 1).then_some(first) })
}

/// A card that has succeeded at the same work is not held to a failure that it shares with one that never has.
fn counts_against(rank: Rank, failure: &Failure, working: &Successes) -> bool {
    let has_worked = |rank: &Rank| working.has_card(failure.id.kind(), *rank);
    let is_cleared = !failure.names_its_suspects() && has_worked(&rank) && !failure.suspects.iter().all(has_worked);
    failure.suspects.contains(&rank) && !is_cleared
}

/// For two failures that share a suspect.
fn point_at_one_card(first: &Failure, second: &Failure) -> bool {
    // Almost any card is in a large group, so that says nothing of a failure at something else.
    let is_narrow = |failure: &Failure| failure.names_its_suspects() || failure.suspects.len() <= 2;
    let are_comparable = first.id.operation() == second.id.operation() || (is_narrow(first) && is_narrow(second));
    let are_named = first.names_its_suspects() && second.names_its_suspects();
    are_comparable && (are_named || common_suspects(&[first, second]).len() == 1)
}

/// The cards that are suspects in every one of the failures.
pub fn common_suspects(failures: &[&Failure]) -> Vec<Rank> {
    let Some(first) = failures.first() else { return Vec::new() };
    let is_in_all = |rank: &Rank| failures.iter().all(|failure| failure.suspects.contains(rank));
    first.suspects.iter().copied().filter(is_in_all).collect()
}
