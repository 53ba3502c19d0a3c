//! The device that a rank drove.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::topology::DeviceId;
use crate::units::{Bytes, Rank};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub rank: Rank,
    #[serde(flatten)]
    pub id: DeviceId,
    #[serde(flatten)]
    pub details: DeviceDetails,
}

/// What a device says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeviceDetails {
    pub model: Option<String>,
    /// Such as `gfx1201` or `sm_90`.
    pub architecture: Option<String>,
    /// Follows the card from slot to slot.
    pub serial: Option<String>,
    /// As the runtime counts them.
    pub multiprocessors: Option<u32>,
    pub memory: Option<Bytes>,
}

impl Device {
    /// All that tells this card from another, in words.
    pub fn identity(&self) -> String {
        let serial = self.details.serial.as_ref().map(|serial| format!("serial {serial}"));
        let facts = [self.details.model.clone(), self.id.bus_id.map(|bus_id| bus_id.to_string()), serial];
        format!("{} on {}", itertools::join(facts.into_iter().flatten(), ", "), self.id.host)
    }
}
