//! Sets of concurrent flows that expose the switch faults which isolated pairs miss.

use itertools::Itertools;

use crate::topology::{Graph, NodeKind, PartKind};
use crate::units::Rank;
use crate::work::Flow;

pub struct Probe {
    pub name: String,
    pub flows: Vec<Flow>,
}

/// The cards that one switch holds directly, or a card that has a root port to itself.
struct Cluster {
    switch: Option<String>,
    /// Identifies the root port above it.
    port: usize,
    ranks: Vec<Rank>,
}

pub fn probes(graph: &Graph) -> Vec<Probe> {
    let hosts = graph.ranks_by_host();
    let mut probes = Vec::new();
    for ranks in &hosts {
        let mut of_host = switch_probes(&clusters(graph, ranks));
        of_host.push(Probe { name: "bisection".to_owned(), flows: bisection(ranks) });
        if hosts.len() > 1 {
            of_host.iter_mut().for_each(|probe| probe.name += &format!(" on {}", graph.host(ranks[0])));
        }
        probes.extend(of_host);
    }
    if hosts.len() > 1 {
        probes.push(Probe { name: "bisection of the cluster".to_owned(), flows: bisection(&hosts.concat()) });
    }
    let concurrent = probes.into_iter().filter(|probe| probe.flows.len() > 1);
    concurrent.unique_by(|probe| probe.flows.iter().copied().sorted().collect::<Vec<_>>()).collect()
}

fn clusters(graph: &Graph, ranks: &[Rank]) -> Vec<Cluster> {
    let mut clusters: Vec<Cluster> = Vec::new();
    for &rank in ranks {
        let pci: Vec<_> = graph.lineage(rank).filter(|(_, node)| matches!(node.kind, NodeKind::Pci(..))).collect();
        let Some(&(port, _)) = pci.first() else { continue };
        let innermost = pci.iter().rfind(|(_, node)| matches!(node.kind, NodeKind::Pci(PartKind::Switch, _)));
        let switch = innermost.map(|(_, node)| node.kind.to_string());
        match clusters.iter_mut().find(|cluster| switch.is_some() && cluster.switch == switch) {
            Some(cluster) => cluster.ranks.push(rank),
            None => clusters.push(Cluster { switch, port, ranks: vec![rank] }),
        }
    }
    clusters
}

fn switch_probes(clusters: &[Cluster]) -> Vec<Probe> {
    let mut probes = Vec::new();
    for (index, cluster) in clusters.iter().enumerate() {
        let Some(switch) = &cluster.switch else { continue };
        let mut add = |kind: &str, flows| probes.push(Probe { name: format!("{kind} {switch}"), flows });
        let sent_to =
            |targets: &[Rank]| cluster.ranks.iter().zip(targets).map(|(&a, &b)| Flow::between(a, b)).collect();

        add("both ways within", cluster.ranks.chunks_exact(2).flat_map(|pair| both_ways(pair[0], pair[1])).collect());

        // Each switch sends to the next, so that every uplink is loaded once in each direction.
        let others = clusters.iter().cycle().skip(index + 1).take(clusters.len() - 1);
        if let Some(next) = others.clone().next() {
            add("uplink of", sent_to(&next.ranks));
        }
        let beyond_other_ports = others.filter(|other| other.port != cluster.port).unique_by(|other| other.port);
        add("fan-out from", sent_to(&beyond_other_ports.map(|other| other.ranks[0]).collect::<Vec<_>>()));
    }
    probes
}

fn bisection(ranks: &[Rank]) -> Vec<Flow> {
    let (near, far) = ranks.split_at(ranks.len() / 2);
    near.iter().zip(far).flat_map(|(&a, &b)| both_ways(a, b)).collect()
}

fn both_ways(a: Rank, b: Rank) -> [Flow; 2] {
    [Flow::between(a, b), Flow::between(b, a)]
}
