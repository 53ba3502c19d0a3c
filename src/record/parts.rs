//! From a finding's links and ranks to the parts that a technician can touch.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Device, Finding, Kind, PartNames};
use crate::topology::{Direction, Host, LinkName, Part, PartKind};
use crate::units::named_ranks;

/// A finding about more parts than this does not list their slots in its first sentence.
const MAX_SLOTS_IN_A_SENTENCE: usize = 8;

/// A card, a slot or a cable that a finding blames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PartToTouch {
    /// Where it is in the chassis, such as `Card in slot 105`.
    pub name: String,
    /// How software and its own label know it.
    pub identity: String,
}

impl std::fmt::Display for PartToTouch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.identity.is_empty() { f.write_str(&self.name) } else { write!(f, "{} ({})", self.name, self.identity) }
    }
}

/// Where a fault is repaired.
#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    /// Anywhere along a link: a connector, a riser, a cable, or either end.
    Link,
    Card,
    /// Inside a switch: its firmware or its settings, and not its cable.
    Switch,
    /// In the BIOS, the kernel or the libraries, whichever cards show it.
    Settings,
}

impl Finding {
    pub fn site(&self) -> Site {
        use Kind::*;
        match self.kind {
            _ if self.in_switch => Site::Switch,
            WrongData if !self.links.is_empty() => Site::Link,
            // Cards that are slow alike share a cause.
            SlowCompute | SlowTogether if self.by_model && self.ranks.len() > 1 => Site::Settings,
            AcsRedirect | SmallBar | SmallPayload | NoAtomics | Iommu | KnownProblem | MissingType | IpcFailure
            | SlowThroughCpu | SlowerThanStaged | NoPeerAccess | NoGpu | Transport | LogWarning | CardInUse
            | HostSetting | Setting | Implausible | UnequalRepeats => Site::Settings,
            SlowCompute | SlowTogether | Throttled | MemoryErrors | MixedFirmware | Hang | Crash | WrongData
            | Error | Interrupted | MixedCards | DriverError | Hot => Site::Card,
            _ => Site::Link,
        }
    }
}

impl PartNames<'_> {
    /// Gives each alarm its parts, and puts their slots into its first sentence.
    pub fn locate(&self, findings: &mut [Finding]) {
        for finding in findings.iter_mut().filter(|finding| finding.is_alarm()) {
            finding.parts = self.parts_to_touch(finding);
            let places = self.places(finding);
            let is_named = |place: &String| finding.first_sentence().contains(place);
            if (1..=MAX_SLOTS_IN_A_SENTENCE).contains(&places.len()) && !places.iter().any(is_named) {
                let prefix = match places.iter().map(|place| place.strip_prefix("slot ")).collect::<Option<Vec<_>>>() {
                    Some(slots) if slots.len() > 1 => format!("slots {}", slots.join(", ")),
                    _ => places.join(" and "),
                };
                finding.summary = format!("At {prefix}: {}", finding.summary);
            }
        }
    }

    /// The known slots of what a finding names: `slot 105` for a card, and `slots 101, 108` for a switch.
    fn places(&self, finding: &Finding) -> Vec<String> {
        let in_slot = |slot: Option<String>| slot.map(|slot| format!("slot {slot}"));
        if finding.links.is_empty() {
            return self.blamed_devices(finding).filter_map(|device| in_slot(self.slot_of_device(device))).collect();
        }
        let place = |link: &LinkName| match self.part_below(link)? {
            (_, part) if part.kind == PartKind::Switch => self.slots_below(part),
            (_, part) => in_slot(self.slot_of_part(part)),
        };
        finding.links.iter().filter_map(place).unique().collect()
    }

    fn blamed_devices(&self, finding: &Finding) -> impl Iterator<Item = &Device> {
        finding.ranks.iter().filter_map(|rank| self.devices.get(*rank))
    }

    fn part_below(&self, link: &LinkName) -> Option<(&Host, &Part)> {
        let host = self.machine.host(link.host.as_deref())?;
        Some((host, host.part(link.below?)?))
    }

    fn parts_to_touch(&self, finding: &Finding) -> Vec<PartToTouch> {
        let site = finding.site();
        let blames_every_card = finding.links.is_empty() && finding.ranks.len() == self.devices.len().max(3);
        if site == Site::Settings || blames_every_card {
            return Vec::new();
        }
        if finding.links.is_empty() {
            return self.blamed_devices(finding).map(|device| self.card_to_touch(device)).collect();
        }
        let links = finding.links.iter().unique_by(|link| LinkName { direction: Direction::Both, ..(*link).clone() });
        links.map(|link| self.link_to_touch(link, site)).collect()
    }

    fn link_to_touch(&self, link: &LinkName, site: Site) -> PartToTouch {
        let on_host = link.host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default();
        let placed = self.part_below(link);
        let is_it = |device: &&Device| device.id.bus_id.is_some_and(|bus_id| link.is_above(&device.id.host, bus_id));
        match (placed, self.devices.iter().find(is_it)) {
            (_, Some(device)) if site == Site::Card => self.card_to_touch(device),
            (_, Some(device)) => {
                let cable = placed.and_then(|(_, part)| self.cable_label(part));
                let cable = cable.map_or("cable".to_owned(), |label| format!("cable {label}"));
                let name = format!("Card, riser and {cable} {}", self.position(device));
                PartToTouch { name, identity: self.identity(device) }
            }
            (Some((host, part)), None) if part.kind == PartKind::Switch => {
                let which = match self.slots_below(part) {
                    Some(slots) => format!("the switch above {slots}{on_host}"),
                    None => format!("switch {}{on_host}", part.bus_id),
                };
                let name = match self.cable_label(part) {
                    _ if site == Site::Switch => format!("Settings and firmware of {which}"),
                    Some(label) => format!("Uplink cable {label} of {which}"),
                    None => format!("Uplink cable of {which}"),
                };
                PartToTouch { name, identity: self.switch_identity(host, part) }
            }
            (Some((_, part)), None) => {
                let place =
                    self.slot_of_part(part).map_or(format!("at {}", part.bus_id), |slot| format!("in slot {slot}"));
                PartToTouch { name: format!("Card {place}{on_host}"), identity: part.bus_id.to_string() }
            }
            (None, None) => {
                let name = match (&link.part, link.below) {
                    (None, Some(bus_id)) => format!("Device {bus_id}{on_host}, and its link"),
                    (part, _) => format!("Link: {}{on_host}", part.as_deref().unwrap_or_default()),
                };
                PartToTouch { name, identity: String::new() }
            }
        }
    }

    fn switch_identity(&self, host: &Host, switch: &Part) -> String {
        let root = host.roots.iter().find(|root| root.parts.iter().any(|part| part.bus_id == switch.bus_id));
        let ranks = switch.gpus().into_iter().filter_map(|gpu| Some(self.device_at(host, gpu)?.rank)).collect_vec();
        let facts = [
            Some(format!("switch {}", switch.bus_id)),
            self.slot_of_part(switch).map(|slot| format!("cabled to slot {slot}")),
            switch.port.map(|port| format!("{} port {port}", if root.is_some() { "root" } else { "switch" })),
            root.and_then(|root| root.socket).map(|socket| format!("socket {socket}")),
            (!ranks.is_empty()).then(|| named_ranks(&ranks)),
        ];
        facts.into_iter().flatten().join(", ")
    }

    fn card_to_touch(&self, device: &Device) -> PartToTouch {
        PartToTouch { name: format!("Card {}", self.position(device)), identity: self.identity(device) }
    }

    /// `in slot 105`, or the best that is known in its place.
    fn position(&self, device: &Device) -> String {
        let position = match (self.slot_of_device(device), device.id.bus_id) {
            (Some(slot), _) => format!("in slot {slot}"),
            (None, Some(bus_id)) => format!("at {bus_id}"),
            (None, None) => format!("of rank {}", device.rank),
        };
        let has_other_hosts = self.devices.iter().any(|other| other.id.host != device.id.host);
        if has_other_hosts { format!("{position} on {}", device.id.host) } else { position }
    }

    fn identity(&self, device: &Device) -> String {
        let serial = device.board.board_serial.as_ref().or(device.details.serial.as_ref());
        let facts = [
            self.card_label(device),
            serial.map(|serial| format!("serial {serial}")),
            // Without a slot, the part's name has the bus id already.
            self.slot_of_device(device).and(device.id.bus_id).map(|bus_id| bus_id.to_string()),
            Some(format!("rank {}", device.rank)),
            device.runtime_index.map(|index| format!("runtime device {index}")),
        ];
        facts.into_iter().flatten().join(", ")
    }
}
