//! How often the diagnosis places planted faults, over seeded machines of varied layout. All of it is simulated.
//!
//! Faults are planted in two ways. The simulator caps a link's speed, and the whole run is played: host copies, and
//! suspects measured again. The other way multiplies the cells of a bare matrix, as an imported log would bring it.

use std::process::ExitCode;
use std::time::Duration;

use collbench::diagnose::diagnose;
use collbench::plan::{BackendKind, Settings};
use collbench::record::{Device, DeviceDetails, Finding, Measurement, Origin, Record, Suite, Tool, Unit};
use collbench::topology::{
    BusId, Direction, Graph, Host, LinkName, Machine, NodeKind, Part, PartKind, PathClass, PcieLink, Root,
};
use collbench::units::Bytes;
use collbench::work::{Fault, Target};
use fastrand::Rng;

const MACHINES: u64 = 1000;
const MAX_SUSPECTS: usize = 2;
/// The least share that must come out right, by the number of faults.
const TARGETS: [f64; 3] = [0.995, 0.99, 0.90];

struct Planted {
    below: BusId,
    direction: Direction,
    share: f64,
}

/// 1 or 2 sockets with 1 to 4 root ports each, and below each port a card, a switch or two levels of switches.
fn machine(rng: &mut Rng) -> Machine {
    let link = PcieLink::new(rng.u8(3..=5), 16);
    let mut bus = 0;
    let mut part = |kind, below| {
        bus += 1;
        Part { below, ..Part::new(kind, BusId { domain: 0, bus, device: 0, function: 0 }, link) }
    };
    let (sockets, ports, cards, depth) =
        (rng.u32(1..=2), rng.usize(1..=4), rng.usize(2..=5), rng.choice([0, 1, 1, 1, 2]));
    let mut roots = Vec::new();
    for socket in (0..sockets).flat_map(|socket| std::iter::repeat_n(socket, ports)) {
        let mut switch = || {
            let cards = (0..cards + usize::from(rng.u8(..4) == 0)).map(|_| part(PartKind::Gpu, Vec::new())).collect();
            part(PartKind::Switch, cards)
        };
        let top = match depth {
            Some(0) => part(PartKind::Gpu, Vec::new()),
            Some(1) => switch(),
            _ => {
                let inner = vec![switch(), switch()];
                part(PartKind::Switch, inner)
            }
        };
        roots.push(Root { bus: None, numa: Some(socket), socket: Some(socket), parts: vec![top] });
    }
    let machine =
        Machine { hosts: vec![Host { name: "node".to_owned(), roots, ..Host::default() }], ..Machine::default() };
    if (4..=32).contains(&machine.gpus().len()) { machine } else { self::machine(rng) }
}

/// Faults on different PCIe links that some pair crosses, each a loss of 30% to 80%.
fn plant(graph: &Graph, count: usize, rng: &mut Rng) -> Vec<Planted> {
    let mut parts: Vec<BusId> = graph
        .links()
        .filter(|link| graph.link(*link).direction == Direction::Up && graph.ranks_below(*link).len() < graph.ranks())
        .filter_map(|link| if let NodeKind::Pci(_, bus_id) = graph.below(link).kind { Some(bus_id) } else { None })
        .collect();
    rng.shuffle(&mut parts);
    let directions = [Direction::Up, Direction::Down, Direction::Both];
    let fault = |below| Planted { below, direction: directions[rng.usize(..3)], share: 0.2 + 0.5 * rng.f64() };
    parts.into_iter().take(count).map(fault).collect()
}

fn simulated_run(machine: &Machine, planted: &[Planted], noise: f64, rng: &mut Rng) -> Record {
    let slow = planted.iter().map(|fault| Fault::Slow {
        target: Target::Pci(fault.below),
        direction: fault.direction,
        share: fault.share,
    });
    let settings = Settings {
        suites: vec![Suite::HostCopy, Suite::P2p, Suite::Contention],
        backend: BackendKind::Sim,
        timeout: Duration::from_secs(60),
        faults: slow.chain([Fault::Noise(noise)]).collect(),
        seed: rng.u64(..),
        ..Settings::default()
    };
    collbench::run::simulate(machine, settings).expect("the faults name the machine's own parts")
}

fn bare_matrix(machine: &Machine, planted: &[Planted], noise: f64, rng: &mut Rng) -> Record {
    let gpus = machine.gpus();
    let devices =
        gpus.iter().enumerate().map(|(rank, gpu)| Device { rank, id: gpu.id(), details: DeviceDetails::default() });
    let mut record = Record {
        topology: machine.clone(),
        ..Record::new(Origin::Imported, Tool::Csv, String::new(), devices.collect())
    };
    let graph = record.graph();
    let healthy = (0.80 + 0.08 * rng.f64()) * 2f64.powi(i32::from(gpus[0].part.link.generation.unwrap_or(5)) + 1);
    let across_sockets = 0.78 + 0.2 * rng.f64();
    for (from, to) in itertools::iproduct!(0..gpus.len(), 0..gpus.len()).filter(|(from, to)| from != to) {
        let route: Vec<LinkName> = graph.route(from, to).into_iter().map(|link| graph.name(link)).collect();
        let hits = |fault: &&Planted| {
            route.iter().any(|link| {
                link.below == Some(fault.below) && [link.direction, Direction::Both].contains(&fault.direction)
            })
        };
        let scatter = 1.0 + noise * ((0..12).map(|_| rng.f64()).sum::<f64>() - 6.0);
        let tier = if graph.class(from, to) == PathClass::Sys { across_sockets } else { 1.0 };
        let value = healthy * tier * scatter * planted.iter().filter(hits).map(|fault| fault.share).product::<f64>();
        record.measurements.push(Measurement::measured(
            Suite::P2p,
            vec![from, to],
            Bytes::mib(256),
            value,
            Unit::GigabytesPerSecond,
        ));
    }
    record
}

/// Each fault has a finding with its link and direction among the few suspects, and nothing else raises an alarm.
fn is_right(findings: &[Finding], planted: &[Planted], most_suspects: usize) -> bool {
    let alarms: Vec<&Finding> = findings.iter().filter(|finding| finding.is_alarm()).collect();
    let names = |finding: &Finding, fault: &Planted| {
        finding.links.len() <= most_suspects && finding.links.contains(&LinkName::pcie(fault.below, fault.direction))
    };
    alarms.len() == planted.len() && planted.iter().all(|fault| alarms.iter().any(|finding| names(finding, fault)))
}

fn main() -> ExitCode {
    let shows_misses = std::env::args().any(|argument| argument == "--misses");
    println!(
        "SIMULATED: {MACHINES} machines a row\nfaults  planted in       right  right among any number of suspects"
    );
    let mut meets_targets = true;
    let ways = [
        ("a simulated run", simulated_run as fn(&Machine, &[Planted], f64, &mut Rng) -> Record),
        ("a bare matrix", bare_matrix),
    ];
    for ((way, (name, measure)), faults) in itertools::iproduct!(ways.into_iter().enumerate(), 0..TARGETS.len()) {
        let (mut right, mut named) = (0, 0);
        for seed in 0..MACHINES {
            let mut rng = Rng::with_seed(seed + MACHINES * faults as u64);
            let machine = machine(&mut rng);
            let planted = plant(&Graph::of_every_gpu(&machine), faults, &mut rng);
            let mut record = measure(&machine, &planted, 0.03 * rng.f64(), &mut rng);
            diagnose(&mut record);
            right += u32::from(is_right(&record.findings, &planted, MAX_SUSPECTS));
            named += u32::from(is_right(&record.findings, &planted, usize::MAX));
            if shows_misses && !is_right(&record.findings, &planted, usize::MAX) {
                let planted: Vec<_> = planted
                    .iter()
                    .map(|fault| format!("{} {} {:.2}", fault.below, fault.direction, fault.share))
                    .collect();
                let found: Vec<_> = record.findings.iter().map(|finding| &finding.summary).collect();
                println!("  {name}, seed {seed}, {} cards: planted {planted:?}, found {found:?}", record.devices.len());
            }
        }
        let share = |count: u32| f64::from(count) / MACHINES as f64;
        println!("{faults:>6}  {name:<15} {:5.1}%  {:5.1}%", 100.0 * share(right), 100.0 * share(named));
        meets_targets &= way > 0 || share(right) >= TARGETS[faults];
    }
    if meets_targets { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
