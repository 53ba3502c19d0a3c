//! The outcome of the search for a GEMM's solution.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::work::GemmSpec;

/// Names a solution on any card of a model, in whatever order the library lists them there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SolutionId {
    pub number: u32,
    /// cuBLASLt gives several configurations the same number.
    pub variant: usize,
}

impl fmt::Display for SolutionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.variant {
            0 => write!(f, "{}", self.number),
            variant => write!(f, "{} (configuration {})", self.number, variant + 1),
        }
    }
}

/// A solution, with the padding of the matrices that it runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub solution: SolutionId,
    pub padding: usize,
}

/// The candidate that the cards time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub candidate: Candidate,
    /// How far the search got, in words.
    pub how: String,
    /// Faster candidates that were passed over because their result was wrong.
    pub wrong: Vec<Candidate>,
}

impl Choice {
    pub fn in_words(&self) -> String {
        let mut words = format!("solution {}, {}", self.candidate.solution, self.how);
        if !self.wrong.is_empty() {
            words += &format!("; passed over for wrong data: solution {}", numbers(&self.wrong));
        }
        format!("{words}; leading dimensions padded by {}", self.candidate.padding)
    }
}

/// The solutions' numbers, as a list in a sentence.
pub fn numbers(candidates: &[Candidate]) -> String {
    candidates.iter().map(|candidate| candidate.solution).unique().join(", ")
}

/// What a rank has timed so far. A GEMM that is measured again must run the same solution, or the passes differ.
pub type Settled = BTreeMap<GemmSpec, Choice>;
