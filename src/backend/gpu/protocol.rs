//! RCCL's deadlock in its LL protocol on gfx12, and whether a job has to avoid it.
//!
//! The report is https://github.com/ROCm/rocm-systems/issues/5480.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::api::Runtime;
use super::sys::rccl_sys::Rccl;
use super::{Vendor, is_set_by_user};
use crate::backend::{CallState, Failure};

const AFFECTED_RELEASES: Range<[u32; 3]> = [2, 27, 7]..[2, 28, 3];

/// What one rank knows that bears on the choice of protocol.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ProtocolFacts {
    /// RCCL's version, where the rank sees a gfx12 card and the library loads.
    pub release_on_gfx12: Option<[u32; 3]>,
    /// The user has set `NCCL_PROTO`, in the environment or in one of RCCL's files.
    pub is_set: bool,
}

impl ProtocolFacts {
    pub fn of_this_process(call_state: CallState) -> Result<Self, Failure> {
        let mut facts = Self { release_on_gfx12: None, is_set: is_set_by_user("NCCL_PROTO", Vendor::Rocm) };
        if Runtime::load(Vendor::Rocm, call_state.clone())?.targets()?.iter().any(|target| target.starts_with("gfx12"))
        {
            // A library that does not load is reported by the steps that need it.
            facts.release_on_gfx12 =
                Rccl::load(Vendor::Rocm, None, call_state).ok().and_then(|rccl| rccl.release().ok());
        }
        Ok(facts)
    }

    /// The version of RCCL for whose sake every rank must use the Simple protocol, if there is one.
    pub fn reason_for_simple(ranks: &[Self]) -> Option<[u32; 3]> {
        if ranks.iter().any(|rank| rank.is_set) {
            return None;
        }
        ranks.iter().filter_map(|rank| rank.release_on_gfx12).find(|release| AFFECTED_RELEASES.contains(release))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simple_is_for_affected_releases_unless_any_rank_has_the_users_word() {
        let rank = |release_on_gfx12, is_set| ProtocolFacts { release_on_gfx12, is_set };
        for (release, is_affected) in [([2, 26, 6], false), ([2, 27, 7], true), ([2, 28, 3], false)] {
            let ranks = [rank(None, false), rank(Some(release), false)];
            assert_eq!(ProtocolFacts::reason_for_simple(&ranks), is_affected.then_some(release));
        }
        assert_eq!(ProtocolFacts::reason_for_simple(&[rank(Some([2, 27, 7]), false), rank(None, true)]), None);
    }
}
