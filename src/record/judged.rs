//! What a run's figures were judged against, and what that leaves of a verdict.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Finding, Record, Suite, Verdict, Waiver};
use crate::units::{counted, named_ranks};

/// What a figure can be held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Yardstick {
    /// The speed of the links on its route.
    #[strum(serialize = "its route")]
    Route,
    /// The catalogue's figures for the card.
    #[strum(serialize = "the catalogue")]
    Catalogue,
    /// The longest that a latency may be on any machine.
    #[strum(serialize = "an upper limit")]
    Limit,
    /// The same work on like paths, groups or cards. That alone does not show a machine that is evenly slow.
    #[strum(serialize = "other parts of the same kind")]
    LikeParts,
    /// The sizes next to it in a sweep. That alone does not show an evenly slow sweep either.
    #[strum(serialize = "neighbouring sizes")]
    Sizes,
    /// A floor of the acceptance file.
    #[strum(serialize = "a requirement")]
    Requirement,
}

/// How one suite's figures were judged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Judged {
    pub suite: Suite,
    pub figures: usize,
    /// Each of these applies to some or all of the figures.
    pub against: Vec<Yardstick>,
    /// How many figures had nothing to show whether their speed is right.
    pub not_judged: usize,
    /// Why not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
}

impl Record {
    /// The acceptance file's waivers that apply to a finding.
    pub fn waivers_in_use(&self) -> impl Iterator<Item = &Waiver> {
        let applies = |waiver: &Waiver, finding: &Finding| {
            finding.kind == waiver.finding
                && finding.waived.as_ref().is_some_and(|waived| waived.reason == waiver.reason)
        };
        let waivers = self.acceptance.iter().flat_map(|file| &file.waive);
        waivers.filter(move |waiver| self.findings.iter().any(|finding| applies(waiver, finding)))
    }

    /// What the verdict does not cover: figures that were not judged, cards that were left out, and waived findings.
    pub fn reservations(&self) -> Option<String> {
        let suites = self.judged.iter().filter(|judged| judged.not_judged > 0).map(|judged| judged.suite).join(", ");
        let waived = self.findings.iter().filter(|finding| finding.waived.is_some()).count();
        let mut parts = Vec::new();
        if !suites.is_empty() && self.verdict != Verdict::Fail {
            parts.push(format!("not-judged: nothing says how fast {suites} should be"));
        }
        let tested = self.tuning.as_ref().map_or(self.devices_in_use(), |tuning| tuning.ranks.len());
        if tested < self.devices.len() {
            parts.push(format!("only {tested} of {} ranks were tested", self.devices.len()));
        }
        if !self.left_out.cards.is_empty() && self.verdict != Verdict::Fail {
            let ranks = self.left_out.cards.iter().map(|card| card.rank).dedup().collect_vec();
            parts.push(format!("part of the run was without {}", named_ranks(&ranks)));
        }
        if waived > 0 {
            parts.push(format!("{} waived", counted(waived, "finding")));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}
