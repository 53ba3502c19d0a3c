//! Brings what older versions stored up to date as it is read.

use serde::{Deserialize, Deserializer};

use super::{Measurement, Suite};

/// Reads the measurements of a record or of a journal entry. Version 0.1.0 stored a group's tier only as the first
/// word of its label.
pub fn read_measurements<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Measurement>, D::Error> {
    let mut measurements = Vec::<Measurement>::deserialize(deserializer)?;
    for measurement in &mut measurements {
        // Other labels can begin with a tier's name too, such as that of a contention probe.
        let is_of_group = matches!(measurement.suite, Suite::Tiers | Suite::Sweep) && measurement.collective.is_some();
        if is_of_group
            && measurement.tier.is_none()
            && let Some(label) = &measurement.label
        {
            measurement.tier = label.split(' ').next().and_then(|word| word.parse().ok());
        }
    }
    Ok(measurements)
}
