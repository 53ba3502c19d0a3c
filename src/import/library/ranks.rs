//! From the library's cards to a record's ranks.

use std::collections::HashMap;

use itertools::Itertools;

use super::{Card, LibraryLog};
use crate::import::merge::UNNAMED_HOST;
use crate::record::{Communicator, Device, Edge, LogWarning, Record};
use crate::topology::{BusId, DeviceId};
use crate::units::{Rank, named_ranks};

/// What identifies a card within its host.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Address(BusId),
    Index(usize),
    Rank(usize),
}

/// The record's rank of each card that the library names. A card that the record lacks is added to it.
struct Ranks<'a> {
    record: &'a mut Record,
    /// How many devices a test's own list has given the record. Their ranks are the library's.
    listed: usize,
    by_place: HashMap<(String, Place), Rank>,
    /// By the rank in the largest communicator.
    by_rank: HashMap<usize, Rank>,
}

/// A test may print a host's name with its domain, which the library leaves out.
fn key(host: &str, place: Place) -> (String, Place) {
    (host.split('.').next().unwrap_or(host).to_owned(), place)
}

impl<'a> Ranks<'a> {
    fn new(record: &'a mut Record) -> Self {
        let addresses = record
            .devices
            .iter()
            .filter_map(|device| Some((key(&device.id.host, Place::Address(device.id.bus_id?)), device.rank)));
        Self { by_place: addresses.collect(), by_rank: HashMap::new(), listed: record.devices.len(), record }
    }

    fn of_rank(&self, rank: usize) -> Option<Rank> {
        self.by_rank.get(&rank).copied().or((rank < self.listed).then_some(rank))
    }

    /// `None` for a card on another host, of which nothing else is known.
    fn of(&mut self, card: &Card) -> Option<Rank> {
        let Some(host) = &card.host else { return self.of_rank(card.rank) };
        let places =
            [card.bus_id.map(Place::Address), card.index.map(Place::Index)].into_iter().flatten().collect_vec();
        let places = if places.is_empty() { vec![Place::Rank(card.rank)] } else { places };
        let without_domain = card.bus_id.map(|bus_id| Place::Address(BusId { domain: 0, ..bus_id }));
        let known =
            places[..1].iter().chain(&without_domain).find_map(|place| self.by_place.get(&key(host, *place)).copied());
        let rank = known.unwrap_or_else(|| self.listed_or_new(card, host));
        self.by_place.extend(places.into_iter().map(|place| (key(host, place), rank)));
        self.by_rank.entry(card.rank).or_insert(rank);
        Some(rank)
    }

    fn listed_or_new(&mut self, card: &Card, host: &str) -> Rank {
        let devices = &mut self.record.devices;
        let fits = |DeviceId { host: own, bus_id }: &DeviceId| {
            let is_there = own == UNNAMED_HOST || key(own, Place::Rank(0)) == key(host, Place::Rank(0));
            is_there && (bus_id.is_none() || card.bus_id.is_none())
        };
        if let Some(device) = devices[..self.listed].get_mut(card.rank).filter(|device| fits(&device.id)) {
            if device.id.host == UNNAMED_HOST {
                device.id = DeviceId { host: host.to_owned(), bus_id: device.id.bus_id.or(card.bus_id) };
            }
            return card.rank;
        }
        devices.push(Device::new(devices.len(), DeviceId { host: host.to_owned(), bus_id: card.bus_id }));
        devices.len() - 1
    }
}

impl LibraryLog {
    /// Adds all that the log says to a record.
    pub fn add_to(&self, record: &mut Record) {
        let communicator = self.communicator(record);
        if communicator != Communicator::default() && !record.communicators.contains(&communicator) {
            record.communicators.push(communicator);
        }
        let is_rccl = self.is_rccl || record.versions.contains_key("rccl");
        let library = if is_rccl { "RCCL" } else { "NCCL" };
        if let Some(version) = &self.version {
            record.versions.entry(library.to_lowercase()).or_insert(version.clone());
        }
        record.variables.extend(self.variables.clone());
        for (_, warning) in &self.warnings {
            let printed_it = |device: &Device| {
                let is_it = |(host, index): &(Option<String>, usize)| {
                    host.as_ref() == Some(&device.id.host) && device.runtime_index == Some(*index)
                };
                warning.origins.iter().any(is_it)
            };
            let ranks = record.devices.iter().positions(printed_it).collect();
            record.log_warnings.push(LogWarning {
                from: library.to_owned(),
                text: warning.text.clone(),
                count: warning.count,
                ranks,
            });
        }
    }

    /// For the log of one communicator, whose ranks are the places in `members`.
    pub fn of_members(&self, members: &[Rank]) -> Communicator {
        let edges = self.edges.iter().filter_map(|(from, to, transport, via)| {
            Some(Edge {
                from: *members.get(from.rank)?,
                to: *members.get(to.rank)?,
                transport: *transport,
                via: via.clone(),
            })
        });
        let whole = self.rings.iter().filter(|ring| ring.iter().copied().sorted().eq(0..members.len()));
        Communicator {
            ranks: members.to_vec(),
            edges: distinct(edges),
            rings: whole.map(|ring| ring.iter().map(|place| members[*place]).collect()).collect(),
            channels: self.channels,
            choices: self.choices.clone(),
        }
    }

    /// Whether the library said that it has read this variable.
    pub fn confirms(&self, name: &str, value: &str) -> bool {
        self.variables.get(name).is_some_and(|logged| logged.eq_ignore_ascii_case(value))
    }

    /// How the cards were joined. Several communicators of one log are taken together.
    pub fn communicator(&self, record: &mut Record) -> Communicator {
        let mut ranks = Ranks::new(record);
        let (mut members, mut unfinished) = (Vec::new(), Vec::new());
        for member in self.members.values().sorted_by_key(|member| (std::cmp::Reverse(member.size), &member.card)) {
            let Some(rank) = ranks.of(&member.card) else { continue };
            let device = &mut ranks.record.devices[rank];
            device.runtime_index = device.runtime_index.or(member.device);
            members.push(rank);
            unfinished.extend((!member.has_joined).then_some(rank));
        }
        // In the order of their ranks, so that cards which only edges name get that order too.
        for card in self.edges.iter().flat_map(|(from, to, ..)| [from, to]).filter(|card| card.host.is_some()).sorted()
        {
            members.extend(ranks.of(card));
        }
        let edges = self.edges.iter().filter_map(|(from, to, transport, via)| {
            Some(Edge { from: ranks.of(from)?, to: ranks.of(to)?, transport: *transport, via: via.clone() })
        });
        let edges = distinct(edges);
        let longest = self.rings.iter().map(Vec::len).max();
        let rings = self.rings.iter().filter(|ring| Some(ring.len()) == longest);
        let rings = rings.filter_map(|ring| ring.iter().map(|rank| ranks.of_rank(*rank)).collect()).collect();
        if !unfinished.is_empty() && !record.is_complete() {
            unfinished.sort_unstable();
            record.missing.push(format!("the end of the library's start-up on {}", named_ranks(&unfinished)));
        }
        let ranks = members.into_iter().sorted().dedup().collect();
        Communicator { ranks, edges, rings, channels: self.channels, choices: self.choices.clone() }
    }
}

fn distinct(edges: impl Iterator<Item = Edge>) -> Vec<Edge> {
    let between_cards = edges.filter(|edge| edge.from != edge.to).sorted();
    between_cards.dedup_by(|a, b| (a.from, a.to, a.transport) == (b.from, b.to, b.transport)).collect()
}
