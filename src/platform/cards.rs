//! The cards themselves: whether all are there, their BARs, firmware and memory, and who else uses them.

use itertools::Itertools;

use super::Outcome;
use super::host_view::{HostView, links, name, names};
use crate::record::{Finding, Kind, Severity};
use crate::stats::usual;
use crate::thresholds::host::MEMORY_OF_A_WORKLOAD;
use crate::topology::pci::{Card, Function, PortType, ids};
use crate::topology::{Part, PlacedGpu};
use crate::units::Bytes;

/// The BAR that a card gets without resizing. Every compute card has more memory.
const DEFAULT_BAR: Bytes = Bytes::mib(256);
pub const FIND_THE_CARD: &str = "Check the card's seating and power cables, then look for its address in `sudo dmesg`. \
                             If BARs could not be assigned, enable Above 4G Decoding in the BIOS.";

pub fn count(view: &HostView<'_>) -> Outcome {
    let found = view.gpus.len();
    let is_lost = |gpu: &&Part| view.inventory.functions.get(&gpu.bus_id).is_some_and(|function| function.is_lost);
    let lost = |gpu: &Part| Finding {
        links: links(&[gpu]),
        evidence: vec!["It answers with all ones, which lspci shows as `rev ff`.".to_owned()],
        advice: FIND_THE_CARD.to_owned(),
        ..Finding::new(Kind::CardLost, Severity::Fail, format!("{} has fallen off the bus", name(gpu)))
    };
    let mut findings = view.cards().filter(is_lost).map(lost).collect_vec();
    if view.inventory.is_fragment && view.expected_gpus.is_none() {
        return (!findings.is_empty()).then_some(findings);
    }
    let missing = |severity, summary: String, evidence| Finding {
        evidence,
        advice: FIND_THE_CARD.to_owned(),
        ..Finding::new(Kind::CardCount, severity, summary)
    };
    let (switches, common) = switches_with_cards(&view.gpus);
    let mut census = switches.iter().map(|part| format!("{} has {}", name(part), part.gpus().len())).collect_vec();
    census.push(format!(
        "Found: {}",
        if found == 0 { "none".into() } else { view.cards().map(|gpu| gpu.bus_id).join(", ") }
    ));

    let short = switches.iter().filter(|switch| switch.gpus().len() < common).collect_vec();
    census.splice(0..0, short.iter().filter_map(|switch| empty_ports(view, switch)));
    match view.expected_gpus {
        Some(expected) if expected == found => {}
        Some(expected) => findings.push(missing(Severity::Fail, format!("Found {found} GPUs, not {expected}"), census)),
        None if found == 0 => findings.push(missing(Severity::Warn, "Found no GPU".to_owned(), census)),
        None if !short.is_empty() => {
            let severity = if 2 * short.len() < switches.len() { Severity::Warn } else { Severity::Info };
            let summary =
                format!("Fewer than {common} GPUs are below {}", short.iter().map(|part| name(part)).join(", "));
            findings.push(missing(severity, summary, census));
        }
        None => {}
    }
    findings.extend(bridges_without_gpu(view).into_iter().filter(|_| !view.inventory.is_fragment).map(|bridge| {
        let evidence = vec![format!("{bridge} is a card's own bridge, and no GPU is below it.")];
        missing(Severity::Fail, format!("The card at {bridge} has lost its GPU"), evidence)
    }));
    findings.extend(without_driver(view));
    Some(findings)
}

/// The switches that the cards are plugged into, and how many cards most of them hold.
pub fn switches_with_cards<'a>(gpus: &[PlacedGpu<'a>]) -> (Vec<&'a Part>, usize) {
    let switches =
        gpus.iter().filter_map(|gpu| gpu.switches.last().copied()).unique_by(|part| part.bus_id).collect_vec();
    let common = usual(switches.iter().map(|switch| switch.gpus().len())).unwrap_or(0);
    (switches, common)
}

/// The ports of a switch that have nothing below them, in a sentence.
fn empty_ports(view: &HostView<'_>, switch: &Part) -> Option<String> {
    let functions = || view.inventory.functions.values();
    let has_nothing_below = |port: &&Function| functions().all(|function| function.parent != Some(port.bus_id));
    let ports = functions().filter(|port| port.parent == Some(switch.bus_id) && port.class == Some(ids::CLASS_BRIDGE));
    let ports = ports.filter(has_nothing_below).map(|port| port.bus_id).collect_vec();
    match ports[..] {
        [] => None,
        [port] => Some(format!("Port {port} of {} is empty", name(switch))),
        _ => Some(format!("Ports {} of {} are empty", ports.iter().join(", "), name(switch))),
    }
}

/// A Radeon whose GPU has dropped off the bus can leave its bridges behind.
fn bridges_without_gpu(view: &HostView<'_>) -> Vec<crate::topology::BusId> {
    let functions = &view.inventory.functions;
    let in_use = view.cards().filter_map(|gpu| view.hop(gpu)).map(|hop| hop.entry.bus_id).collect_vec();
    let upstream = functions.values().filter(|function| {
        let by_id = function.device.is_some_and(|device| [0x1478, 0x14a0].contains(&device));
        function.vendor == Some(ids::AMD_GRAPHICS) && (by_id || function.port_type == Some(PortType::Upstream))
    });
    upstream.map(|function| function.bus_id).filter(|bus_id| !in_use.contains(bus_id)).collect()
}

fn without_driver(view: &HostView<'_>) -> Option<Finding> {
    let listed = &view.inventory.kfd;
    let absent = view.cards().filter(|gpu| view.is_amd(gpu) && !listed.contains_key(&gpu.bus_id)).collect_vec();
    let (severity, advice) = if view.inventory.kfd_is_partly_hidden {
        (
            Severity::Warn,
            "Some of the driver's nodes cannot be read. A container or a job hides other jobs' cards in this way.",
        )
    } else {
        (Severity::Fail, "Look for the cause in `sudo dmesg | grep amdgpu`.")
    };
    (!listed.is_empty() && !absent.is_empty()).then(|| Finding {
        links: links(&absent),
        evidence: absent.iter().map(|gpu| format!("{} is on the bus, but no readable KFD node.", name(gpu))).collect(),
        advice: advice.to_owned(),
        ..Finding::new(Kind::CardCount, severity, format!("The compute driver does not list {}", names(&absent)))
    })
}

/// amdgpu lets peers reach a card only if all of its memory is behind its BAR. NVIDIA's driver maps a window instead.
pub fn bar(view: &HostView<'_>) -> Outcome {
    let size = |gpu: &Part| view.card(gpu).and_then(|card| card.visible_memory.or(card.largest_bar));
    view.cards().find_map(size)?;
    let shortfall = |gpu| {
        let (card, visible) = (view.card(gpu)?, size(gpu)?);
        let of_siblings = view.siblings(gpu).filter_map(size).max().filter(|larger| *larger > visible);
        let against = match (card.memory.filter(|_| view.is_amd(gpu)), of_siblings) {
            (Some(memory), _) => (visible < memory).then(|| format!("for {memory} of memory"))?,
            (None, Some(larger)) => format!("where the other cards have {larger}"),
            (None, None) => (view.is_amd(gpu) && visible <= DEFAULT_BAR).then(|| "as before resizing".to_owned())?,
        };
        let possible = card.largest_possible_bar.map(|size| format!("; it supports {size}")).unwrap_or_default();
        Some((gpu, format!("{} has a BAR of {visible} {against}{possible}", name(gpu))))
    };
    let (small, evidence): (Vec<&Part>, _) = view.cards().filter_map(shortfall).unzip();
    let blocks_peers = view.gpus.len() > 1 && small.iter().any(|gpu| view.is_amd(gpu));
    let finding = (!small.is_empty()).then(|| Finding {
        links: links(&small),
        evidence,
        advice: "Enable Above 4G Decoding and Resizable BAR in the BIOS, and disable CSM. If the BAR stays small, the \
                 bridges above have too small a window: add `pci=realloc` to the kernel's command line."
            .to_owned(),
        ..Finding::new(
            Kind::SmallBar,
            if blocks_peers { Severity::Fail } else { Severity::Warn },
            format!("The BAR of {} is too small for peers to reach all memory", names(&small)),
        )
    });
    Some(finding.into_iter().collect())
}

/// The cards whose value is not the usual one of their model, with evidence. `None` if no card has a value.
fn odd_cards<'a>(
    view: &HostView<'a>,
    value: impl Fn(&Card) -> Option<String>,
) -> Option<Vec<(Vec<&'a Part>, Vec<String>)>> {
    let values = view.cards().filter_map(|gpu| Some((gpu, value(view.card(gpu)?)?))).collect_vec();
    values.first()?;
    let models = values.into_iter().into_group_map_by(|(gpu, _)| &gpu.model);
    let mixed = models.into_iter().sorted_by_key(|(model, _)| *model).filter_map(|(_, cards)| {
        let common = usual(cards.iter().map(|(_, value)| value))?;
        let odd = cards.iter().filter(|(_, value)| value != common);
        let (odd, mut evidence): (Vec<&Part>, Vec<_>) =
            odd.map(|(gpu, value)| (*gpu, format!("{} has {value}", name(gpu)))).unzip();
        evidence.push(format!("The other {} of this model have {common}", cards.len() - odd.len()));
        (!odd.is_empty()).then_some((odd, evidence))
    });
    Some(mixed.collect())
}

pub fn firmware(view: &HostView<'_>) -> Outcome {
    let finding = |(odd, evidence): (Vec<&Part>, _)| Finding {
        links: links(&odd),
        evidence,
        advice: "Ask the cards' vendor for one VBIOS for all. Firmware sets clocks and power limits.".to_owned(),
        ..Finding::new(Kind::MixedFirmware, Severity::Warn, format!("The firmware of {} differs", names(&odd)))
    };
    let odd = odd_cards(view, |card| Some(format!("VBIOS {}", card.firmware.as_ref()?)))?;
    Some(odd.into_iter().map(finding).collect())
}

pub fn memory(view: &HostView<'_>) -> Outcome {
    let describe = |card: &Card| {
        let ecc = card.has_ecc.map_or("", |is_on| if is_on { " with ECC on" } else { " with ECC off" });
        // Drivers keep a little of it for themselves, and not the same on every card.
        Some(format!("{:.0} GiB{ecc}", card.memory?.as_f64() / Bytes::mib(1024).as_f64()))
    };
    let finding = |(odd, evidence): (Vec<&Part>, _)| Finding {
        links: links(&odd),
        evidence,
        advice: "Set the same ECC mode on every card, and restart: it changes both the size and the speed of the \
                 memory. If the sizes still differ, the card is of another kind, or faulty."
            .to_owned(),
        ..Finding::new(Kind::MixedCards, Severity::Warn, format!("The memory or ECC mode of {} differs", names(&odd)))
    };
    Some(odd_cards(view, describe)?.into_iter().map(finding).collect())
}

pub fn other_processes(view: &HostView<'_>) -> Outcome {
    let users = view.cards().filter_map(|gpu| Some((gpu, view.card(gpu)?.processes.as_ref()?))).collect_vec();
    users.first()?;
    let (mut used, mut evidence) = (Vec::new(), Vec::new());
    for (gpu, processes) in users {
        for (pid, memory) in processes.iter().filter(|(_, memory)| *memory >= MEMORY_OF_A_WORKLOAD) {
            used.push(gpu);
            evidence.push(format!("Process {pid} holds {memory} on {}", name(gpu)));
        }
    }
    used.dedup();
    let finding = (!used.is_empty()).then(|| Finding {
        links: links(&used),
        evidence,
        advice: "Stop it before you measure, or leave its cards out with --exclude.".to_owned(),
        ..Finding::new(Kind::CardInUse, Severity::Warn, format!("Another process uses {}", names(&used)))
    });
    Some(finding.into_iter().collect())
}
