//! The checks of a burn-in: what each is of, and how one failed or could not run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::record::Cause;
use crate::units::Rank;
use crate::work::{DataType, Flow};

/// Of one check on one card. Later ones are only counted.
pub(super) const MAX_MISMATCHES: usize = 8;

/// The data that a check was of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "data", rename_all = "kebab-case")]
pub enum Checked {
    Product {
        dtype: DataType,
    },
    /// The memory that the patterns sweep.
    Memory,
    /// The operands of a product, or its reference.
    Matrix,
    /// The buffer that the card's peers copy from.
    CopySource,
    Copy(Flow),
    AllReduce,
}

impl Checked {
    /// Whether the data never left the card that checked it.
    pub fn is_of_the_card(self) -> bool {
        !matches!(self, Self::Copy(_) | Self::AllReduce)
    }

    pub fn flow(self) -> Option<Flow> {
        if let Self::Copy(flow) = self { Some(flow) } else { None }
    }
}

/// The first wrong word in a buffer, and how many there are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// In bytes from the start of the data. For a copy, from the start of its source.
    pub offset: u64,
    /// The bits of that 64-bit word that were wrong.
    pub bits: Bits,
    pub words: u64,
}

/// A mask. It is stored as hexadecimal text, since many readers of JSON round large integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bits(pub u64);

impl std::fmt::Display for Bits {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

impl std::str::FromStr for Bits {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text.trim_start_matches("0x"), 16).map(Self)
    }
}

crate::text::stored_as_text!(Bits);

/// A check that failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mismatch {
    /// Since the start of the burn, and in UTC. Both are those of the end of the second in which it was found.
    pub seconds: f64,
    pub time: String,
    /// The rank that made the check.
    pub rank: Rank,
    #[serde(flatten)]
    pub checked: Checked,
    /// Absent where the data was compared within a tolerance.
    #[serde(flatten)]
    pub difference: Option<Difference>,
    /// What was wrong in that case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// This one, and the later ones of the same check that were not kept.
    pub count: u64,
}

impl Mismatch {
    /// The coordinator fills in its rank and its time.
    pub fn new(checked: Checked, difference: Difference) -> Self {
        Self { difference: Some(difference), detail: None, ..Self::in_words(checked, String::new()) }
    }

    pub fn in_words(checked: Checked, detail: String) -> Self {
        Self { seconds: 0.0, time: String::new(), rank: 0, checked, difference: None, detail: Some(detail), count: 1 }
    }

    pub fn add_to(self, kept: &mut Vec<Self>) {
        let is_alike = |other: &&mut Self| (other.rank, other.checked) == (self.rank, self.checked);
        match kept.iter_mut().filter(is_alike).nth(MAX_MISMATCHES - 1) {
            Some(last) => last.count = last.count.saturating_add(self.count),
            None => kept.push(self),
        }
    }
}

/// A part of the load that a card could not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Omission {
    #[serde(flatten)]
    pub checked: Checked,
    pub cause: Option<Cause>,
    pub reason: String,
}
