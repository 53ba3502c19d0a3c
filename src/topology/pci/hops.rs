//! Finds the switches, the cards and the physical links among the functions.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};

use super::ids::{AMD, AMD_GRAPHICS, BROADCOM, CLASS_ACCELERATOR, PEX880XX, PEX890XX};
use super::{Function, Inventory};
use crate::topology::{BusId, DEEPEST_SWITCH, PartKind, PcieLink};

/// The upstream bridges on Vega 10, MI200 and MI300 cards, which carry the CPU division's vendor id.
const ON_CARD_BRIDGES: [u16; 3] = [0x1470, 0x14c7, 0x1500];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortType {
    Root,
    Upstream,
    Downstream,
    /// An endpoint, or a bridge to conventional PCI.
    Other,
}

/// A switch or a card, with the link above it.
#[derive(Clone, Debug)]
pub struct Hop<'a> {
    pub kind: PartKind,
    /// The GPU, the NIC, or the switch's upstream port.
    pub function: &'a Function,
    /// The link's upper end, if the source shows it.
    pub port: Option<&'a Function>,
    /// The link's lower end: a Radeon's own upstream bridge, and otherwise `function`.
    pub entry: &'a Function,
    /// The link is inside a chip that shows itself as two levels of switch, and its figures mean nothing.
    pub internal: bool,
    pub below: Vec<Hop<'a>>,
}

impl<'a> Hop<'a> {
    pub fn ends(&self) -> impl Iterator<Item = &'a Function> + use<'a> {
        self.port.into_iter().chain([self.entry])
    }

    /// What both ends can do.
    pub fn capable(&self) -> PcieLink {
        let least = |field: fn(PcieLink) -> Option<u8>| self.ends().filter_map(|end| field(end.capable)).min();
        PcieLink { generation: least(|link| link.generation), width: least(|link| link.width) }
    }

    pub fn current(&self) -> PcieLink {
        self.entry.current.or(self.port.map(|port| port.current).unwrap_or_default())
    }
}

impl Inventory {
    /// The switches and cards directly below root ports or host bridges. Switches that lead to no card are left out.
    pub fn hops(&self) -> Result<Vec<Hop<'_>>> {
        let mut children: BTreeMap<Option<BusId>, Vec<&Function>> = BTreeMap::new();
        for function in self.functions.values() {
            let parent = function.parent.filter(|parent| self.functions.contains_key(parent));
            children.entry(parent).or_default().push(function);
        }
        Tree { inventory: self, children }.hops_on_bus(None, None, 0)
    }
}

struct Tree<'a> {
    inventory: &'a Inventory,
    children: BTreeMap<Option<BusId>, Vec<&'a Function>>,
}

impl<'a> Tree<'a> {
    fn children(&self, bridge: Option<&Function>) -> &[&'a Function] {
        self.children.get(&bridge.map(|bridge| bridge.bus_id)).map_or(&[], Vec::as_slice)
    }

    /// `above` is the bridge that leads to the bus, and `switch` the nearest upstream port above that.
    fn hops_on_bus(
        &self,
        above: Option<(&'a Function, PortType)>,
        switch: Option<&'a Function>,
        depth: usize,
    ) -> Result<Vec<Hop<'a>>> {
        ensure!(depth <= 2 * DEEPEST_SWITCH, "bridges are nested beyond the limit of {DEEPEST_SWITCH} switches");
        let port = above.filter(|(_, role)| *role != PortType::Upstream).map(|(bridge, _)| bridge);
        let hop = |kind, function| Hop { kind, function, port, entry: function, internal: false, below: Vec::new() };
        let mut hops = Vec::new();
        let mut nics = HashSet::new();
        for &function in self.children(above.map(|(bridge, _)| bridge)) {
            let BusId { domain, bus, device, .. } = function.bus_id;
            if function.is_bridge() {
                let role = self.role(function, above.map(|(_, role)| role));
                let nearest = if role == PortType::Upstream { Some(function) } else { switch };
                let below = self.hops_on_bus(Some((function, role)), nearest, depth + 1)?;
                if role != PortType::Upstream {
                    hops.extend(below);
                } else if self.is_on_card(function, &below) {
                    hops.extend(below.into_iter().map(|gpu| Hop { port, entry: function, ..gpu }));
                } else if !below.is_empty() {
                    let internal = switch.is_some_and(|outer| is_one_chip(outer, function));
                    hops.push(Hop { internal, below, ..hop(PartKind::Switch, function) });
                }
            } else if self.is_gpu(function) {
                hops.push(hop(PartKind::Gpu, function));
            } else if function.is_nic() && nics.insert(port.is_none().then_some((domain, bus, device))) {
                // All the functions below one port, virtual ones too, are one card.
                hops.push(hop(PartKind::Nic, function));
            }
        }
        Ok(hops)
    }

    /// The port type is past the 64 bytes that a user may read, so position stands in for it.
    fn role(&self, bridge: &Function, above: Option<PortType>) -> PortType {
        let leads_to_bridges = || self.children(Some(bridge)).iter().any(|child| child.is_bridge());
        bridge.port_type.unwrap_or_else(|| match above {
            None => PortType::Root,
            Some(PortType::Upstream) => PortType::Downstream,
            Some(PortType::Root | PortType::Downstream) if leads_to_bridges() => PortType::Upstream,
            Some(_) => PortType::Other,
        })
    }

    /// Graphics inside an AMD CPU share their device with the CPU's own functions, which no card's do.
    fn is_gpu(&self, function: &Function) -> bool {
        let device = BusId { function: 0, ..function.bus_id }..=BusId { function: 7, ..function.bus_id };
        let integrated = || self.inventory.functions.range(device).any(|(_, other)| other.vendor == Some(AMD));
        function.looks_like_gpu() && (function.class == Some(CLASS_ACCELERATOR) || !integrated())
    }

    fn is_on_card(&self, upstream: &Function, below: &[Hop<'_>]) -> bool {
        let [Hop { kind: PartKind::Gpu, function: gpu, entry, .. }] = below else { return false };
        if gpu.vendor != Some(AMD_GRAPHICS) || entry.bus_id != gpu.bus_id {
            return false;
        }
        let only_child = self.children(Some(upstream)).len() == 1;
        match upstream.vendor {
            Some(AMD_GRAPHICS) => true,
            // AMD's chipsets are switches of this vendor too, but with many ports.
            Some(AMD) => only_child || upstream.device.is_some_and(|device| ON_CARD_BRIDGES.contains(&device)),
            Some(_) => false,
            None => only_child && upstream.bus_id.bus.checked_add(2) == Some(gpu.bus_id.bus),
        }
    }
}

/// Broadcom's switches can show as two levels, which their subsystem ids or a common serial number give away.
fn is_one_chip(outer: &Function, inner: &Function) -> bool {
    let level = |port: &Function| port.subsystem.filter(|(vendor, _)| *vendor == BROADCOM).map(|(_, id)| id >> 12);
    let by_ids = matches!(
        (outer.device, level(outer), level(inner)),
        (Some(PEX880XX), Some(0xa), Some(0xa)) | (Some(PEX890XX), Some(0), Some(1))
    );
    let by_serial = outer.serial.is_some() && outer.serial == inner.serial;
    [outer.vendor, inner.vendor] == [Some(BROADCOM); 2] && outer.device == inner.device && (by_ids || by_serial)
}
