//! The labelled tree that the text, the DOT file and the picture all show.

use itertools::Itertools;

use crate::record::{Finding, Kind};
use crate::topology::{BusId, DeviceId, FabricKind, Host, Machine, NodeKind, Part, PartKind, Root};

#[derive(Clone, Debug, Default)]
pub struct Item {
    /// None for hosts, sockets and host bridges.
    pub part: Option<(PartKind, BusId)>,
    /// Such as `switch` or `GPU 5`.
    pub title: String,
    /// An address or a name, which may be empty.
    pub place: String,
    pub model: String,
    /// The state of the link above, and what it can do if that is more.
    pub link: Option<(String, Option<String>)>,
    pub degraded: bool,
    pub below: Vec<Item>,
}

impl Item {
    pub fn label(&self) -> String {
        [&self.title, &self.place, &self.model].into_iter().filter(|text| !text.is_empty()).join("  ")
    }

    pub fn link_label(&self) -> String {
        let Some((now, best)) = &self.link else { return String::new() };
        let best = best.as_ref().map(|best| format!(" of {best}")).unwrap_or_default();
        format!("{now}{best}{}", if self.degraded { ", DEGRADED" } else { "" })
    }
}

/// One item a host. GPUs are numbered by their place in `devices`.
pub fn outline(machine: &Machine, devices: &[DeviceId], findings: &[Finding]) -> Vec<Item> {
    let faults = findings.iter().filter(|finding| finding.kind == Kind::LinkDegraded && finding.is_alarm());
    let faults = faults.flat_map(|finding| &finding.links).collect_vec();
    let of_host = |host: &Host| {
        let here = faults.iter().filter(|link| link.host.iter().all(|name| *name == host.name));
        Labeller { host, devices, degraded: here.filter_map(|link| link.below).collect() }.host()
    };
    machine.hosts.iter().map(of_host).collect()
}

/// Such as `28 xGMI links`, where there are any.
pub fn fabric_summary(machine: &Machine) -> Option<String> {
    let kinds = machine.hosts.iter().flat_map(|host| &host.fabric).counts_by(|link| (link.kind, link.to.is_none()));
    let describe = |((kind, switched), count): ((FabricKind, bool), usize)| {
        if switched { format!("{count} GPUs on {kind} switches") } else { format!("{count} pairs joined by {kind}") }
    };
    Some(kinds.into_iter().sorted().map(describe).join(", ")).filter(|summary| !summary.is_empty())
}

struct Labeller<'a> {
    host: &'a Host,
    devices: &'a [DeviceId],
    degraded: Vec<BusId>,
}

impl Labeller<'_> {
    fn host(&self) -> Item {
        let roots = self.host.roots.iter().sorted_by_key(|root| (root.socket, root.numa));
        let mut below = Vec::new();
        for ((socket, numa), roots) in &roots.chunk_by(|root| (root.socket, root.numa)) {
            let bridges = roots.flat_map(|root| self.root(root)).collect_vec();
            let mut names =
                socket.map(NodeKind::Socket).into_iter().chain(numa.map(NodeKind::Numa)).map(|n| n.to_string());
            match names.next() {
                Some(title) => {
                    below.push(Item {
                        title,
                        place: names.next().unwrap_or_default(),
                        below: bridges,
                        ..Item::default()
                    });
                }
                None => below.extend(bridges),
            }
        }
        Item { title: "host".to_owned(), place: self.host.name.clone(), below, ..Item::default() }
    }

    fn root(&self, root: &Root) -> Vec<Item> {
        let below = root.parts.iter().map(|part| self.part(part)).collect();
        let Some(bus) = &root.bus else { return below };
        vec![Item { title: "host bridge".to_owned(), place: bus.clone(), below, ..Item::default() }]
    }

    fn part(&self, part: &Part) -> Item {
        let is_it = |device: &DeviceId| device.bus_id == Some(part.bus_id) && device.host == self.host.name;
        let now = part.current_link();
        Item {
            part: Some((part.kind, part.bus_id)),
            title: match (part.kind, self.devices.iter().position(is_it)) {
                (PartKind::Gpu, Some(rank)) => format!("GPU {rank}"),
                (PartKind::Gpu, None) => "GPU".to_owned(),
                (PartKind::Nic, _) => "NIC".to_owned(),
                (PartKind::Switch, _) => "switch".to_owned(),
            },
            place: part.bus_id.to_string(),
            model: part.model.clone().unwrap_or_default(),
            link: (!now.is_unknown())
                .then(|| (now.to_string(), now.is_below(part.link).then(|| part.link.to_string()))),
            degraded: self.degraded.contains(&part.bus_id),
            below: part.below.iter().map(|part| self.part(part)).collect(),
        }
    }
}
