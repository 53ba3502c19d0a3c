//! How fast a copy or a collective should be, from the links that it crosses.

use std::collections::BTreeMap;

use crate::record::{CopyDirection, Measurement, Suite};
use crate::topology::{Direction, Graph, LinkId, Medium};
use crate::units::{GIGA, Rank};
use crate::work::{CollectiveOp, End, Flow};

/// Header, sequence number and checksum of each PCIe packet.
const PACKET_OVERHEAD: f64 = 24.0;
const USUAL_PAYLOAD: u16 = 256;
/// What acknowledgements and flow control leave: healthy Gen5 x16 links are measured at 53 to 56 GB/s of 57.6.
const PCIE_SHARE: f64 = 0.955;
/// MI300X reaches 48.5 GB/s of its links' 64.
const FABRIC_SHARE: f64 = 0.75;
/// Healthy machines lose 2% to 22% across an unrated socket interconnect.
pub const CROSS_SOCKET_SHARE: f64 = 0.85;
/// Rings on Gen5 are measured at 37 to 41 GB/s of 55. Two ranks cannot overlap their transfers with the reduction.
const RING_SHARE: f64 = 0.7;
const TWO_RANK_RING_SHARE: f64 = 0.6;
const COPY_START_SECONDS: f64 = 2e-6;
const RING_STEP_SECONDS: f64 = 5e-6;

pub struct Expectation {
    pub value: f64,
    pub limit: LinkId,
}

/// GB/s of payload that a link should carry. A link is held to what its ends can do, not to how it has trained.
pub fn capacity(graph: &Graph, link: LinkId) -> Option<f64> {
    match graph.link(link).medium {
        Medium::Pcie { capable, payload, .. } => {
            let payload = f64::from(payload.unwrap_or(USUAL_PAYLOAD));
            Some(capable.line_rate()? * payload / (payload + PACKET_OVERHEAD) * PCIE_SHARE)
        }
        Medium::Fabric { bandwidth, .. } => bandwidth.map(|rate| rate * FABRIC_SHARE),
        Medium::Interconnect(rate) | Medium::Network(rate) => rate,
        Medium::OnChip | Medium::Unknown => None,
    }
}

pub fn route(graph: &Graph, flow: Flow) -> Vec<LinkId> {
    match (flow.from, flow.to) {
        (End::Host(_), to) => graph.memory_route(to.rank(), Direction::Down),
        (from, End::Host(_)) => graph.memory_route(from.rank(), Direction::Up),
        (from, to) => graph.route(from.rank(), to.rank()),
    }
}

/// The flows that a measurement keeps going at once. For a collective, those of a ring in the members' order.
pub fn flows(measurement: &Measurement) -> Vec<Flow> {
    let ranks = &measurement.ranks[..];
    match (measurement.suite, ranks) {
        _ if !measurement.flows.is_empty() => measurement.flows.iter().map(|rate| rate.flow).collect(),
        (Suite::HostCopy, &[rank]) if measurement.copy_direction() == Some(CopyDirection::DeviceToHost) => {
            vec![Flow { from: End::Device(rank), to: End::Host(rank) }]
        }
        (Suite::HostCopy, &[rank]) => vec![Flow { from: End::Host(rank), to: End::Device(rank) }],
        (suite, &[from, to]) if suite.is_directed() => vec![Flow::between(from, to)],
        (Suite::P2pBidir | Suite::Pairs | Suite::Tiers | Suite::Sweep, [_, _, ..]) => {
            let distance = if measurement.collective.is_some_and(|spec| spec.op == CollectiveOp::Alltoall) {
                ranks.len() / 2
            } else {
                1
            };
            let next = |member: usize| -> Rank { ranks[(member + distance) % ranks.len()] };
            ranks.iter().enumerate().map(|(member, rank)| Flow::between(*rank, next(member))).collect()
        }
        _ => Vec::new(),
    }
}

/// How many of the flows cross each link.
pub fn loads(graph: &Graph, flows: &[Flow]) -> BTreeMap<LinkId, f64> {
    let mut loads = BTreeMap::new();
    flows.iter().flat_map(|flow| route(graph, *flow)).for_each(|link| *loads.entry(link).or_default() += 1.0);
    loads
}

/// `None` where a link on the way is unrated, or where no model fits, as for latency and staged copies.
pub fn of(graph: &Graph, measurement: &Measurement) -> Option<Expectation> {
    let is_collective = matches!(measurement.suite, Suite::Pairs | Suite::Tiers | Suite::Sweep);
    if measurement.suite.is_latency()
        || measurement.suite == Suite::P2pStaged
        || (measurement.suite == Suite::Sweep && measurement.collective.is_none())
    {
        return None;
    }
    let flows = flows(measurement);
    let Expectation { value: rate, limit } = match flows[..] {
        [flow] => slowest(graph, route(graph, flow).into_iter().map(|link| (link, 1.0))),
        _ => slowest(graph, loads(graph, &flows).into_iter()),
    }?;
    let members = measurement.ranks.len();
    let (rate, start_seconds, on_the_wire) = if is_collective {
        let op = measurement.collective.map_or(CollectiveOp::AllReduce, |spec| spec.op);
        let steps = (members - 1) * if op == CollectiveOp::AllReduce { 2 } else { 1 };
        let share = if members == 2 { TWO_RANK_RING_SHARE } else { RING_SHARE };
        (rate * share, RING_STEP_SECONDS * steps as f64, measurement.bytes.as_f64() * op.bus_factor(members))
    } else {
        (rate, COPY_START_SECONDS, measurement.bytes.as_f64())
    };
    // A log that does not give its size is taken to have used a large one.
    let each = if on_the_wire > 0.0 { on_the_wire / (on_the_wire / rate + start_seconds * GIGA) } else { rate };
    Some(Expectation { value: each * if is_collective { 1.0 } else { flows.len() as f64 }, limit })
}

/// The rate of each flow on the link that gives its flows least. Of equal links, the shared one is named.
fn slowest(graph: &Graph, loads: impl Iterator<Item = (LinkId, f64)>) -> Option<Expectation> {
    let (mut tightest, mut fastest_link, mut interconnect) = (None::<Expectation>, 0.0, None);
    for (link, load) in loads {
        if graph.link(link).medium == Medium::Interconnect(None) {
            interconnect = interconnect.filter(|(_, most)| *most >= load).or(Some((link, load)));
            continue;
        }
        let rate = capacity(graph, link)?;
        fastest_link = rate.max(fastest_link);
        if tightest.as_ref().is_none_or(|tightest| rate / load < tightest.value) {
            tightest = Some(Expectation { value: rate / load, limit: link });
        }
    }
    let across =
        interconnect.map(|(limit, load)| Expectation { value: fastest_link * CROSS_SOCKET_SHARE / load, limit });
    let tightest = tightest?;
    Some(across.filter(|across| across.value < tightest.value).unwrap_or(tightest))
}
