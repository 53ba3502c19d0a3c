//! Which rank drives which GPU.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::topology::{BusId, DeviceId, Machine};
use crate::units::{Rank, counted};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VisibleGpu {
    pub bus_id: BusId,
    /// How many ranks may drive it: 1, except in a test of IPC on one GPU.
    pub ranks_per_gpu: usize,
}

impl VisibleGpu {
    /// How many ranks a host with these GPUs takes. Partitions that share a PCI address count once.
    pub fn ranks_for(gpus: &[Self]) -> usize {
        gpus.iter().unique_by(|gpu| gpu.bus_id).map(|gpu| gpu.ranks_per_gpu).sum()
    }
}

/// Each rank's device, given its host and the GPUs that it sees. A host's ranks take its GPUs in topology order.
pub fn assign(ranks: &[(String, Vec<VisibleGpu>)], machine: &Machine) -> anyhow::Result<Vec<DeviceId>> {
    let mut by_host: BTreeMap<&str, Vec<Rank>> = BTreeMap::new();
    for (rank, (host, _)) in ranks.iter().enumerate() {
        by_host.entry(host).or_default().push(rank);
    }
    let mut devices = BTreeMap::new();
    for (host, members) in by_host {
        let view = &ranks[members[0]].1;
        if let Some(&other) = members.iter().find(|&&rank| ranks[rank].1 != *view) {
            bail!(differing_views(host, [members[0], other].map(|rank| (rank, &ranks[rank].1[..]))));
        }
        let ranks_per_gpu = places_in_order(host, view, machine);
        ensure!(members.len() <= ranks_per_gpu.len(), too_many_ranks(host, members.len(), view));
        let device = |bus_id| DeviceId { host: host.to_owned(), bus_id: Some(bus_id) };
        devices.extend(members.into_iter().zip(ranks_per_gpu.into_iter().map(device)));
    }
    Ok(devices.into_values().collect())
}

/// GPUs that the machine lacks follow in bus order. No GPU gets a second rank until all have one.
fn places_in_order(host: &str, view: &[VisibleGpu], machine: &Machine) -> Vec<BusId> {
    // A topology from a file names its hosts as it likes.
    let described = machine.hosts.iter().find(|known| known.name == host).or(machine.hosts.first());
    let order = described.map(|host| host.gpus()).unwrap_or_default();
    let place = |bus_id| order.iter().position(|gpu| gpu.part.bus_id == bus_id).unwrap_or(usize::MAX);
    let gpus = view.iter().unique_by(|gpu| gpu.bus_id);
    let ranks_per_gpu = gpus.flat_map(|gpu| (0..gpu.ranks_per_gpu).map(|turn| (turn, place(gpu.bus_id), gpu.bus_id)));
    ranks_per_gpu.sorted().map(|(_, _, bus_id)| bus_id).collect()
}

fn differing_views(host: &str, views: [(Rank, &[VisibleGpu]); 2]) -> String {
    let [first, second] =
        views.map(|(rank, gpus)| format!("rank {rank} sees {}", gpus.iter().map(|gpu| gpu.bus_id).join(", ")));
    format!(
        "ranks on {host} see different GPUs: {first}; {second}. Copies between processes need every rank to see the \
         same GPUs in the same order. Under Slurm, ask for --gpus-per-node with --gpu-bind=none, not --gpus-per-task. \
         Otherwise give all ranks the same ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, or none."
    )
}

fn too_many_ranks(host: &str, ranks: usize, view: &[VisibleGpu]) -> String {
    let cards = view.iter().unique_by(|gpu| gpu.bus_id).count();
    let partitions = if cards < view.len() {
        format!(" Its {} devices are partitions, and those at one PCI address count as one GPU.", view.len())
    } else {
        String::new()
    };
    format!(
        "more ranks than GPUs: {host} has {ranks} ranks and {}.{partitions} Start at most {} there \
         (mpirun -n, srun --ntasks-per-node), or run collbench without a launcher. If GPUs are missing, look at \
         ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES, CUDA_VISIBLE_DEVICES and the job's --gpus-per-node.",
        counted(cards, "visible GPU"),
        VisibleGpu::ranks_for(view),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::topology::{Host, Part, PartKind, PcieLink, Root};

    fn bus(bus: u8) -> BusId {
        BusId { domain: 0, bus, device: 0, function: 0 }
    }

    fn view(host: &str, buses: &[u8], ranks_per_gpu: usize) -> (String, Vec<VisibleGpu>) {
        (host.to_owned(), buses.iter().map(|&number| VisibleGpu { bus_id: bus(number), ranks_per_gpu }).collect())
    }

    fn buses(ranks: &[(String, Vec<VisibleGpu>)], machine: &Machine) -> Vec<u8> {
        assign(ranks, machine).unwrap().iter().map(|device| device.bus_id.unwrap().bus).collect()
    }

    #[test]
    fn ranks_follow_the_topology_and_unknown_gpus_come_last() {
        let root = |numa, gpu| Root {
            numa: Some(numa),
            parts: vec![Part::new(PartKind::Gpu, bus(gpu), PcieLink::default())],
            ..Root::default()
        };
        let host = Host { name: "a".to_owned(), roots: vec![root(1, 0x10), root(0, 0x80)], ..Host::default() };
        let machine = Machine { hosts: vec![host], ..Machine::default() };
        assert_eq!(buses(&vec![view("a", &[5, 0x10, 2, 0x80], 1); 4], &machine), [0x80, 0x10, 2, 5]);
    }

    #[test]
    fn hosts_may_take_ranks_in_turn() {
        let (a, b) = (view("a", &[2, 1], 1), view("b", &[7, 8, 9], 1));
        assert_eq!(buses(&[a.clone(), b.clone(), a, b], &Machine::default()), [1, 7, 2, 8]);
    }

    #[test]
    fn gpus_are_shared_only_on_request_and_only_when_all_are_taken() {
        assert_eq!(buses(&vec![view("a", &[1, 2], 2); 3], &Machine::default()), [1, 2, 1]);
        let error = assign(&vec![view("a", &[1, 1, 2, 2], 1); 3], &Machine::default()).unwrap_err().to_string();
        assert!(error.contains("3 ranks and 2 visible GPUs") && error.contains("partitions"), "{error}");
    }

    #[test]
    fn the_same_gpus_in_another_order_are_refused() {
        let error = assign(&[view("a", &[1, 2], 1), view("a", &[2, 1], 1)], &Machine::default()).unwrap_err();
        assert!(error.to_string().contains("rank 1 sees 0000:02:00.0, 0000:01:00.0"), "{error}");
    }
}
