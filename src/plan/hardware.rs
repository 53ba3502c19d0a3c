//! What the ranks turned out to be, as far as that changes a plan.

use crate::record::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hardware {
    /// Real or simulated.
    Gpus,
    Cpus,
    /// The ranks outnumber their cores.
    CrowdedCpus,
}

impl Hardware {
    pub fn of(record: &Record) -> Self {
        match record.on_cpus() {
            true if record.crowded => Self::CrowdedCpus,
            true => Self::Cpus,
            false => Self::Gpus,
        }
    }

    pub const fn is_cpus(self) -> bool {
        matches!(self, Self::Cpus | Self::CrowdedCpus)
    }
}
