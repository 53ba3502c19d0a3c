//! A job that was started for more cards than its host has: a slip in the command, or a card that is missing.

use itertools::Itertools;

use super::cards::{FIND_THE_CARD, switches_with_cards};
use super::host_view::name;
use crate::record::{CheckName, CheckStatus, Finding, Kind, Record, Severity};
use crate::topology::{Direction, LinkName, Machine};
use crate::units::counted;

/// The variables with which a user, or a scheduler, hides cards from the runtime.
const HIDING_VARIABLES: [&str; 4] =
    ["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
/// Servers are built with a multiple of this many cards.
const CARDS_IN_A_BANK: usize = 4;

/// Whether the run's variables may have changed which card has which rank.
pub fn renumbers_cards(record: &Record) -> bool {
    HIDING_VARIABLES.iter().any(|name| record.variables.contains_key(*name))
}

/// Whether the run's variables leave out some of the machine's cards.
pub(super) fn hides_cards(record: &Record) -> bool {
    let present = record.topology.gpus().len();
    let mut lists = HIDING_VARIABLES.iter().filter_map(|name| record.variables.get(*name));
    lists.any(|list| present == 0 || list.split(',').count() < present)
}

/// Whether `found` cards for `wanted` ranks mean that cards are missing, rather than that too many ranks were started.
pub fn lacks_cards(record: &Record, wanted: usize, found: usize) -> bool {
    let present = record.topology.gpus().len();
    let shows_in_the_tree =
        wanted <= present + short_switches(&record.topology).iter().map(|(_, lack)| lack).sum::<usize>();
    // A card on a root port, or a whole switch, leaves no trace.
    let is_nearly_a_server = wanted.is_multiple_of(CARDS_IN_A_BANK) && 4 * found >= 3 * wanted;
    (1..wanted).contains(&found) && !hides_cards(record) && (shows_in_the_tree || is_nearly_a_server)
}

/// The names of the switches that hold fewer cards than most, each with how many fewer.
fn short_switches(machine: &Machine) -> Vec<(String, usize)> {
    let (switches, common) = switches_with_cards(&machine.gpus());
    let short = switches.into_iter().filter(|switch| switch.gpus().len() < common);
    short.map(|switch| (name(switch), common - switch.gpus().len())).collect()
}

/// Fails a run that has fewer devices than the `wanted` ranks. The platform's other findings on the count go into it.
pub fn add_missing_cards(record: &mut Record, wanted: usize) {
    let (found, ids) = (record.devices.len(), record.device_ids());
    if found >= wanted {
        return;
    }
    let unusable = record.topology.gpus().into_iter().filter(|gpu| !ids.contains(&gpu.id())).collect_vec();
    let mut summary = format!("The job was started for {wanted} cards, and found only {found}.");
    for gpu in &unusable {
        summary += &format!(" The runtime does not offer {}.", name(gpu.part));
    }
    for (switch, lack) in short_switches(&record.topology) {
        summary +=
            &format!(" Below {switch} {} missing.", counted(lack, "card") + if lack == 1 { " is" } else { " are" });
    }
    let links = unusable.iter().map(|gpu| LinkName::pcie(gpu.part.bus_id, Direction::Both)).collect();
    let checks = record.platform.extract_if(.., |finding| finding.kind == Kind::CardCount);
    let evidence = checks.flat_map(|check| std::iter::once(check.summary).chain(check.evidence)).collect();
    for check in record.platform_checks.iter_mut().filter(|check| check.name == CheckName::Cards) {
        check.status = CheckStatus::Fail;
    }
    record.platform.push(Finding {
        links,
        evidence,
        advice: format!("{FIND_THE_CARD} If the machine should have only {found}, start {}.", counted(found, "rank")),
        ..Finding::new(Kind::CardCount, Severity::Fail, summary)
    });
}
