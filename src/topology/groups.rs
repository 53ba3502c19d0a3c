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
    /// Neighbours in the tree, for a size that no switch or socket has.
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

    fn block(ranks: &[Rank]) -> Self {
        Self::new(Tier::Block, format!("block {}", rank_list(ranks)), ranks.to_vec())
    }

    /// For structural groups, which are nested or apart. A group contains itself.
    fn contains(&self, other: &Self) -> bool {
        other.ranks.len() <= self.ranks.len() && self.ranks.contains(&other.ranks[0])
    }
}

impl Graph {
    /// The ranks in use, so ordered that those under any one node are adjacent.
    pub fn topology_order(&self) -> Vec<Rank> {
        let mut first_rank = BTreeMap::new();
        let keys: Vec<Vec<Rank>> = (0..self.ranks())
            .map(|rank| self.lineage(rank).map(|(node, _)| *first_rank.entry(node).or_insert(rank)).collect())
            .collect();
        self.ranks_in_use().into_iter().sorted_by_key(|rank| &keys[*rank]).collect()
    }

    /// Each host's ranks, in topology order.
    pub fn ranks_by_host(&self) -> Vec<Vec<Rank>> {
        self.topology_order().chunk_by(|a, b| self.host(*a) == self.host(*b)).map(<[Rank]>::to_vec).collect()
    }

    /// The groups that the tree gives, of two ranks or more, smallest first. No two have the same members.
    pub fn structural_groups(&self) -> Vec<Group> {
        let several_hosts = !self.ranks_in_use().into_iter().map(|rank| self.host(rank)).all_equal();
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

    /// The structural groups, blocks for those of the sizes 4, 8, 16 and so on that a host lacks, and the spread groups.
    pub fn groups(&self) -> Vec<Group> {
        let structural = self.structural_groups();
        let mut groups = structural.clone();
        for (host, inside) in groups_by_host(&structural) {
            if inside.len() == 1 {
                groups.extend(blocks_of_a_flat_host(&host.ranks));
                continue;
            }
            for size in block_sizes(host.ranks.len()) {
                groups.extend(blocks_for_a_missing_size(&inside, size));
            }
        }
        groups.extend(self.spread_groups(&structural));
        groups.sort_by_key(|group| (group.ranks.len(), group.tier == Tier::Spread));
        groups
    }

    /// The usual groups of one size, or blocks if there are none. Empty if the job has fewer ranks.
    pub fn groups_of_size(&self, size: usize) -> Vec<Group> {
        let usual = self.groups().into_iter().filter(|group| group.ranks.len() == size && group.tier != Tier::Block);
        let (structural, usual) = (self.structural_groups(), usual.collect_vec());
        let mut blocks = Vec::new();
        for (_, inside) in groups_by_host(&structural) {
            blocks.extend(blocks_for_a_missing_size(&inside, size));
        }
        if blocks.is_empty() {
            blocks = blocks_for_a_missing_size(&structural.iter().collect_vec(), size);
        }
        blocks.into_iter().chain(usual).collect()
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

/// Each whole host, with the groups inside it, itself included.
fn groups_by_host(structural: &[Group]) -> impl Iterator<Item = (&Group, Vec<&Group>)> {
    let hosts = structural.iter().filter(|group| matches!(group.tier, Tier::Machine | Tier::Node));
    hosts.map(|host| (host, structural.iter().filter(|group| host.contains(group)).collect()))
}

fn block_sizes(ranks: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(SMALLEST_BLOCK), |size| Some(size * 2)).take_while(move |size| *size < ranks)
}

/// The ranks that a size leaves over form a smaller block, so that every rank is in one.
fn blocks_of_a_flat_host(ranks: &[Rank]) -> Vec<Group> {
    let chunks = block_sizes(ranks.len()).flat_map(|size| ranks.chunks(size));
    chunks.filter(|chunk| chunk.len() > 1).unique().map(Group::block).collect()
}

/// Cuts the innermost groups that are larger than `size`, so that a block crosses no more links than it must.
fn blocks_for_a_missing_size(structural: &[&Group], size: usize) -> Vec<Group> {
    if structural.iter().any(|group| group.ranks.len() == size) {
        return Vec::new();
    }
    let larger = structural.iter().filter(|group| group.ranks.len() > size).collect_vec();
    let innermost = larger.iter().filter(|group| larger.iter().filter(|other| group.contains(other)).count() == 1);
    innermost.flat_map(|group| group.ranks.chunks_exact(size)).map(Group::block).collect()
}
