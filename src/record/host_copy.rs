//! Reading the copies between a card and its host's memory.

use super::Measurement;

/// The direction of a `host-copy` measurement, which is stored as its label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum CopyDirection {
    DeviceToHost,
    HostToDevice,
}

impl Measurement {
    pub fn copy_direction(&self) -> Option<CopyDirection> {
        self.label.as_deref()?.parse().ok()
    }
}
