//! Copies: sharing the buffers, and filling and checking them. `batch` runs them.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use itertools::Itertools;

use super::batch::{self, Exchange, Lane, Loads, PlainCopy, Task};
use super::route::Route;
use super::staging::Ring;
use super::start_line::StartLine;
use super::{Group, Offer, Offers, Step, all, latency};
use crate::backend::gpu::api::{Import, Message, PeerAccess, PinnedBuffer, SharedMemory, Span};
use crate::backend::gpu::patterns;
use crate::backend::gpu::rig::Rig;
use crate::backend::payload::Pattern;
use crate::backend::{Failure, Lap};
use crate::compute::POISON;
use crate::units::{Bytes, Rank};
use crate::work::{End, Flow, Transfer, Work};

/// A flow that has one end or both on this rank.
#[derive(Clone, Copy)]
struct Leg {
    part: usize,
    flow: Flow,
    route: Route,
}

struct Planned {
    bytes: Bytes,
    legs: Result<Vec<Leg>, Failure>,
    /// The ranks of this host that queue work for it.
    movers: Vec<Rank>,
}

impl Planned {
    fn new(rig: &Rig, transfer: &Transfer) -> Self {
        let (seat, vendor) = (&rig.seat, rig.device.vendor());
        let leg = |(part, &flow)| Ok(Leg { part, flow, route: Route::of(flow, transfer.engine, seat, vendor)? });
        let mut legs: Result<Vec<Leg>, Failure> = transfer.flows.iter().enumerate().map(leg).collect();
        let movers = legs.iter().flatten().flat_map(|leg| leg.route.movers(leg.flow)).unique();
        let movers = movers.filter(|rank| seat.devices[*rank].host == seat.devices[seat.rank].host).collect();
        legs.iter_mut().for_each(|legs| legs.retain(|leg| leg.flow.ranks().contains(&seat.rank)));
        Self { bytes: transfer.bytes, legs, movers }
    }

    /// How much of the source's buffer it reads.
    fn source_bytes(&self) -> Bytes {
        if self.legs.iter().flatten().any(|leg| leg.route == Route::Loads) { latency::RANGE } else { self.bytes }
    }
}

#[derive(Default)]
pub struct Transfers {
    works: Vec<Planned>,
    host_source: Option<PinnedBuffer>,
    host_target: Option<PinnedBuffer>,
    /// The far buffer of each direct flow that this rank moves, or why it cannot be reached.
    imports: BTreeMap<(Rank, bool), Result<Import, Failure>>,
    access: Vec<PeerAccess>,
    rings: BTreeMap<Flow, Ring>,
    start_line: Option<StartLine>,
    /// The size of the latest batch, on which the sum of dependent loads depends.
    last_iterations: u32,
}

impl Transfers {
    pub fn open(rig: &mut Rig, works: &[Work], offer: &mut Offer) -> Result<Self, Failure> {
        let transfers = all(works, |work| if let Work::Transfer(work) = work { Some(work.clone()) } else { None })?;
        let mut step =
            Self { works: transfers.iter().map(|work| Planned::new(rig, work)).collect(), ..Self::default() };
        let largest = step.works.iter().map(Planned::source_bytes).max().unwrap_or_default();
        rig.reserve_buffers(largest)?;
        rig.reserve_streams(step.works.iter().flat_map(|work| &work.legs).map(Vec::len).max().unwrap_or(0))?;
        for leg in step.legs() {
            step.share(rig, leg, largest, offer)?;
        }
        if step.neighbours().min() == Some(rig.seat.rank) {
            let memory = SharedMemory::new(works.len(), 0)?;
            offer.start_line = Some(memory.locator.clone());
            step.start_line = Some(StartLine(memory));
        }
        Ok(step)
    }

    fn legs(&self) -> Vec<Leg> {
        self.works.iter().flat_map(|work| &work.legs).flatten().copied().collect()
    }

    /// The ranks of this host that have to start some work together.
    fn neighbours(&self) -> impl Iterator<Item = Rank> {
        self.works.iter().filter(|work| work.movers.len() > 1).flat_map(|work| work.movers.iter().copied())
    }

    /// Makes what a leg needs on this rank, and offers the other end what it needs from here.
    fn share(&mut self, rig: &mut Rig, leg: Leg, bytes: Bytes, offer: &mut Offer) -> Result<(), Failure> {
        let (sends, one_process) = (leg.flow.from.rank() == rig.seat.rank, rig.seat.one_process);
        match leg.route {
            Route::Own => {
                for (end, buffer) in [(leg.flow.from, &mut self.host_source), (leg.flow.to, &mut self.host_target)] {
                    if matches!(end, End::Host(_)) && buffer.is_none() {
                        *buffer = Some(PinnedBuffer::new(&rig.device, bytes.as_usize())?);
                    }
                }
            }
            Route::Direct { pulled: true, .. } | Route::Loads if sends => {
                offer.source = Some(rig.source.export(one_process));
            }
            Route::Direct { pulled: false, .. } if !sends => offer.target = Some(rig.target.export(one_process)),
            Route::Staged if sends && !self.rings.contains_key(&leg.flow) => {
                let ring = Ring::at_source(&rig.device, bytes)?;
                offer.rings.push((leg.flow, ring.locator()));
                self.rings.insert(leg.flow, ring);
            }
            _ => {}
        }
        Ok(())
    }

    /// Peer access is asked for first, so that its absence is never taken for a failure of IPC.
    fn import(&mut self, rig: &Rig, peer: Rank, pulled: bool, offers: &Offers) -> Result<Import, Failure> {
        if let Some(gpu) = rig.seat.devices[peer].bus_id.filter(|gpu| *gpu != rig.device.bus_id) {
            PeerAccess::require(&rig.device, gpu)?;
            // Between processes, opening the handle enables it.
            if rig.seat.one_process {
                self.access.extend(PeerAccess::enable(&rig.device, gpu)?);
            }
        }
        let export =
            offers.get(&peer).and_then(|offer| if pulled { offer.source.clone() } else { offer.target.clone() });
        let export = export.ok_or_else(|| Failure::error(format!("rank {peer} shared no buffer")))?;
        let theirs = |failure: Failure| Failure { message: format!("on its peer, rank {peer}, {failure}"), ..failure };
        Import::new(&rig.device, &export.map_err(theirs)?)
    }

    /// The buffer at one end of a flow that this rank moves alone.
    fn buffer(&self, rig: &Rig, end: End, is_source: bool) -> Result<Span, Failure> {
        let (host, slot) = if is_source { (&self.host_source, &rig.source) } else { (&self.host_target, &rig.target) };
        match end {
            End::Host(_) => Ok(host.as_ref().map_or(Span::EMPTY, PinnedBuffer::span)),
            End::Device(rank) if rank == rig.seat.rank => Ok(slot.span()),
            End::Device(peer) => match self.imports.get(&(peer, is_source)) {
                Some(import) => import.as_ref().map(Import::span).map_err(Failure::clone),
                None => Err(Failure::error("the step was not connected")),
            },
        }
    }

    /// What this rank does for a leg within its host, if anything, and whether it is the one that times it.
    fn task<'a>(&'a self, rig: &'a Rig, leg: Leg, len: usize) -> Result<Option<(Task<'a>, bool)>, Failure> {
        let Leg { flow, route, .. } = leg;
        if !route.movers(flow).contains(&rig.seat.rank) || matches!(route, Route::Network { .. }) {
            return Ok(None);
        }
        if let Some(ring) = self.rings.get(&flow).filter(|_| route == Route::Staged) {
            let receives = flow.to.rank() == rig.seat.rank;
            let buffer = if receives { &rig.target } else { &rig.source }.span().first(len);
            return Ok(Some((Task::Pump(ring.pump(buffer)), receives)));
        }
        if route == Route::Loads {
            let from = self.buffer(rig, flow.from, true)?.first(latency::RANGE.as_usize());
            return Ok(Some((Task::Loads(Loads { total: rig.target.span(), from, kernels: rig.kernels()? }), true)));
        }
        let (to, from) = (self.buffer(rig, flow.to, false)?.first(len), self.buffer(rig, flow.from, true)?.first(len));
        let kernels = matches!(route, Route::Direct { by_kernel: true, .. }).then(|| rig.kernels()).transpose()?;
        Ok(Some((Task::Copy(PlainCopy { to, from, kernels }), true)))
    }

    fn lanes<'a>(&'a self, rig: &'a Rig, group: &'a Group, index: usize) -> Result<Vec<Lane<'a>>, Failure> {
        let (legs, len) = (self.works[index].legs.clone()?, self.works[index].bytes.as_usize());
        let mut tasks = Vec::new();
        for &leg in &legs {
            tasks.extend(self.task(rig, leg, len)?.map(|(task, times)| (task, times.then_some(leg.part))));
        }
        tasks.extend(exchange(rig, group, &legs, len)?);
        Ok(tasks.into_iter().zip(&rig.streams).map(|((task, part), stream)| Lane { stream, task, part }).collect())
    }

    /// The legs of a work that end on this rank.
    fn arrivals(&self, rig: &Rig, index: usize) -> Result<Vec<Leg>, Failure> {
        let legs = self.works[index].legs.clone()?;
        Ok(legs.into_iter().filter(|leg| leg.flow.to.rank() == rig.seat.rank).collect())
    }
}

/// This rank's messages to and from other hosts, with the flow that it times: the one that it receives.
fn exchange<'a>(
    rig: &Rig,
    group: &'a Group,
    legs: &[Leg],
    len: usize,
) -> Result<Option<(Task<'a>, Option<usize>)>, Failure> {
    let (source, target) = (rig.source.span().first(len), rig.target.span().first(len));
    let (mut turns, mut part) = (vec![Vec::new(), Vec::new()], None);
    for leg in legs {
        let Route::Network { round_trip } = leg.route else { continue };
        let [from, to] = leg.flow.ranks();
        let peer = group.member(if from == rig.seat.rank { to } else { from })?;
        let mut messages = [Message::Send(source, peer), Message::Receive(target, peer)];
        if to == rig.seat.rank {
            messages.reverse();
            part = Some(leg.part);
        }
        turns[0].push(messages[0]);
        turns[1].extend(round_trip.then_some(messages[1]));
    }
    turns.retain(|turn| !turn.is_empty());
    if turns.is_empty() {
        return Ok(None);
    }
    Ok(Some((Task::Exchange(Exchange { communicator: group.communicator()?, turns }), part)))
}

impl Step for Transfers {
    fn connect(&mut self, rig: &Rig, offers: &Offers) -> Result<Option<Offer>, Failure> {
        for Leg { flow, route, .. } in self.legs() {
            let [from, to] = flow.ranks();
            match route {
                Route::Direct { .. } | Route::Loads if route.movers(flow) == [rig.seat.rank] => {
                    let pulled = to == rig.seat.rank;
                    let peer = if pulled { from } else { to };
                    if !self.imports.contains_key(&(peer, pulled)) {
                        let import = self.import(rig, peer, pulled, offers);
                        self.imports.insert((peer, pulled), import);
                    }
                }
                Route::Staged => {
                    let Entry::Vacant(slot) = self.rings.entry(flow) else { continue };
                    let offered = offers.get(&from).and_then(|offer| offer.rings.iter().find(|ring| ring.0 == flow));
                    let (_, locator) = offered.ok_or_else(|| Failure::error(format!("rank {from} shared no ring")))?;
                    slot.insert(Ring::at_destination(&rig.device, locator)?);
                }
                _ => {}
            }
        }
        let locator = self.neighbours().min().and_then(|leader| offers.get(&leader)?.start_line.as_ref());
        if let (None, Some(locator)) = (&self.start_line, locator) {
            self.start_line = Some(StartLine(SharedMemory::open(locator)?));
        }
        Ok(None)
    }

    fn prepare(&mut self, rig: &mut Rig, group: &Group, index: usize) -> Result<String, Failure> {
        self.lanes(rig, group, index)?;
        let (bytes, legs) = (self.works[index].source_bytes(), self.works[index].legs.clone()?);
        let pattern = Pattern::sent_by(rig.seat.rank, bytes, rig.seat.seed);
        if rig.source.filled < bytes {
            patterns::fill(rig, rig.source.span(), &pattern)?;
            rig.source.filled = bytes;
        }
        if let Some(buffer) = &mut self.host_source {
            pattern.write(0, &mut buffer.bytes()[..pattern.len()]);
        }
        let words = legs.iter().map(|leg| leg.route.in_words(rig.device.copy_call(), rig.seat.one_process));
        Ok(words.unique().join("; "))
    }

    fn time(&mut self, rig: &Rig, group: &Group, index: usize, iterations: u32) -> Result<Vec<Lap>, Failure> {
        self.last_iterations = iterations;
        let (mut lanes, trail) = (self.lanes(rig, group, index)?, rig.device.trail());
        if lanes.is_empty() {
            return Ok(Vec::new());
        }
        if let Some(start_line) = &self.start_line {
            start_line.wait(index, self.works[index].movers.len(), trail)?;
        }
        match group.communicator() {
            Ok(communicator) => communicator.guard(|| batch::run(&mut lanes, iterations, trail)),
            Err(_) => batch::run(&mut lanes, iterations, trail),
        }
    }

    /// Nothing writes to a source, so only the destinations need it.
    fn prime(&mut self, rig: &Rig, index: usize) -> Result<(), Failure> {
        let len = self.works[index].bytes.as_usize();
        self.rings.values_mut().for_each(|ring| ring.poison(POISON));
        for Leg { flow, .. } in self.arrivals(rig, index)? {
            match (flow.to, &mut self.host_target) {
                (End::Host(_), Some(buffer)) => buffer.bytes()[..len].fill(POISON),
                _ => rig.poison(rig.target.span().first(len))?,
            }
        }
        Ok(())
    }

    /// The destination reads its own memory, so a write that only reached a cache on the way does not pass.
    fn check(&mut self, rig: &Rig, index: usize) -> Result<(), Failure> {
        for Leg { flow, route, .. } in self.arrivals(rig, index)? {
            let pattern = Pattern::sent_by(flow.from.rank(), self.works[index].bytes, rig.seat.seed);
            match (flow.to, &mut self.host_target) {
                (End::Host(_), Some(buffer)) => pattern.check(0, &buffer.bytes()[..pattern.len()])?,
                _ if route == Route::Loads => latency::check(rig, flow.from.rank(), self.last_iterations)?,
                _ => patterns::check(rig, rig.target.span(), &pattern)?,
            }
        }
        Ok(())
    }
}
