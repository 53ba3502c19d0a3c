//! The groups of ranks that collectives run on.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Graph, NodeKind, PartKind};
use crate::units::{Rank, rank_list};

/// The smallest group of consecutive ranks; pairs have a suite of their own.
const SMALLEST_BLOCK: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(strum::Display, strum::EnumString, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Tier {
    Switch,
    Numa,
    Socket,
    /// Consecutive ranks, where there is no structure to follow.
    Block,
    /// One host of several.
    Node,
    /// Every rank of the only host.
    Machine,
    Cluster,
    /// As large as a compact group, but dealt across the machine, to show what placement costs.
    Spread,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub tier: Tier,
    /// Starts with the tier's name: `switch 0000:01:00.0`, `socket 1`, `machine`.
    pub name: String,
    /// The name without the host that a switch or a socket is on.
    pub short_name: String,
    /// In topology order, which is also the best ring.
    pub ranks: Vec<Rank>,
}

impl Group {
    fn new(tier: Tier, name: String, ranks: Vec<Rank>) -> Self {
        Self { tier, short_name: name.clone(), name, ranks }
    }
}

impl Graph {
    /// Ranks so ordered that those under any one node are adjacent.
    pub fn topology_order(&self) -> Vec<Rank> {
        let mut first_rank = BTreeMap::new();
        let keys: Vec<Vec<Rank>> = (0..self.ranks())
            .map(|rank| self.lineage(rank).map(|(node, _)| *first_rank.entry(node).or_insert(rank)).collect())
            .collect();
        (0..self.ranks()).sorted_by_key(|rank| &keys[*rank]).collect()
    }

    /// Each host's ranks, in topology order.
    pub fn ranks_by_host(&self) -> Vec<Vec<Rank>> {
        self.topology_order().chunk_by(|a, b| self.host(*a) == self.host(*b)).map(<[Rank]>::to_vec).collect()
    }

    /// The groups that the tree gives, of two ranks or more, smallest first. No two have the same members.
    pub fn structural_groups(&self) -> Vec<Group> {
        let several_hosts = !(0..self.ranks()).map(|rank| self.host(rank)).all_equal();
        let mut by_node: BTreeMap<usize, Group> = BTreeMap::new();
        for rank in self.topology_order() {
            for (id, node) in self.lineage(rank) {
                let (tier, name) = match node.kind {
                    NodeKind::Network if several_hosts => (Tier::Cluster, "cluster".to_owned()),
                    NodeKind::Host if several_hosts => (Tier::Node, format!("node {}", node.host)),
                    NodeKind::Host => (Tier::Machine, "machine".to_owned()),
                    NodeKind::Socket(socket) => (Tier::Socket, format!("socket {socket}")),
                    NodeKind::Numa(numa) => (Tier::Numa, format!("numa {numa}")),
                    NodeKind::Pci(PartKind::Switch, bus_id) => (Tier::Switch, format!("switch {bus_id}")),
                    _ => continue,
                };
                let mut group = Group::new(tier, name, Vec::new());
                if several_hosts && matches!(tier, Tier::Socket | Tier::Numa | Tier::Switch) {
                    group.name += &format!(" on {}", node.host);
                }
                by_node.entry(id).or_insert(group).ranks.push(rank);
            }
        }
        // Of nodes with the same members, a whole host keeps its name, and otherwise the closest to the cards.
        let precedence = |group: &Group| match group.tier {
            Tier::Machine | Tier::Node | Tier::Cluster => 0,
            Tier::Switch => 1,
            Tier::Socket => 2,
            _ => 3,
        };
        let groups = by_node.into_values().rev().filter(|group| group.ranks.len() > 1);
        let unique = groups.sorted_by_key(|group| (group.ranks.len(), group.ranks[0], precedence(group)));
        unique.dedup_by(|a, b| a.ranks == b.ranks).collect()
    }

    /// The structural groups, blocks of consecutive ranks where a host has none inside, and the spread groups.
    pub fn groups(&self) -> Vec<Group> {
        let mut groups = self.structural_groups();
        let spread = self.spread_groups(&groups);
        let hosts = groups.iter().filter(|group| matches!(group.tier, Tier::Machine | Tier::Node));
        let is_flat = |host: &&Group| {
            !groups.iter().any(|inner| inner.ranks.len() < host.ranks.len() && host.ranks.contains(&inner.ranks[0]))
        };
        let blocks: Vec<Group> = hosts.filter(is_flat).flat_map(|host| blocks(&host.ranks)).collect();
        groups.extend(blocks.into_iter().chain(spread));
        groups.sort_by_key(|group| (group.ranks.len(), group.tier == Tier::Spread));
        groups
    }

    /// For each size of compact group, one group of that size that takes ranks evenly from all over the machine.
    fn spread_groups(&self, compact: &[Group]) -> Vec<Group> {
        let order = self.topology_order();
        let sizes = compact.iter().map(|group| group.ranks.len()).filter(|size| (3..order.len()).contains(size));
        let dealt = sizes.dedup().map(|size| (0..size).map(|i| order[i * order.len() / size]).collect::<Vec<_>>());
        dealt
            .filter(|ranks| compact.iter().all(|group| group.ranks != *ranks))
            .map(|ranks| Group::new(Tier::Spread, format!("spread {}", ranks.len()), ranks))
            .collect()
    }
}

fn blocks(ranks: &[Rank]) -> Vec<Group> {
    let sizes = std::iter::successors(Some(SMALLEST_BLOCK), |size| Some(size * 2));
    let chunks = sizes.take_while(|size| *size < ranks.len()).flat_map(|size| ranks.chunks(size));
    chunks
        .filter(|chunk| chunk.len() > 1)
        .unique()
        .map(|chunk| Group::new(Tier::Block, format!("block {}", rank_list(chunk)), chunk.to_vec()))
        .collect()
}
