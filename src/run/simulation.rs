//! Ranks that exist only in the simulator.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Halt;
use super::opening::plan;
use super::placement::{check_faults, note_coverage};
use super::progress::Progress;
use super::schedule::Schedule;
use super::shared_journal::SharedJournal;
use super::startup::Started;
use crate::backend::CallState;
use crate::backend::sim::Simulator;
use crate::folder::{Entry, Journal};
use crate::plan::{Plan, Settings};
use crate::ranks::{Coordinator, Watchdog};
use crate::record::{Device, DeviceDetails, Origin, Record};
use crate::topology::Machine;

/// Puts simulated ranks on the record's topology, in place of the coordinator's own.
pub fn start(coordinator: &mut Coordinator, settings: &Settings, record: &mut Record) -> Result<()> {
    let launched = (!coordinator.is_one_process()).then(|| coordinator.size());
    let resumed = (!record.devices.is_empty()).then_some(record.devices.len());
    let gpus = record.topology.gpus();
    let ranks = resumed.or(launched).or(settings.ranks).unwrap_or(gpus.len()).max(1);
    let name = record.topology.name.as_deref().unwrap_or("the topology");
    ensure!(ranks <= gpus.len(), "{name} has {} GPUs, too few for {ranks} simulated ranks", gpus.len());
    let devices = gpus.iter().take(ranks).enumerate().map(|(rank, gpu)| Device {
        rank,
        id: gpu.id(),
        details: DeviceDetails {
            model: gpu.part.model.clone(),
            memory: gpu.part.model.as_ref().and_then(|model| record.catalog.named(model)?.device_memory()),
            ..DeviceDetails::default()
        },
    });
    let (devices, present) = (devices.collect(), gpus.len());
    (record.devices, record.origin) = (devices, Origin::Simulated);
    note_coverage(record, ranks, present);
    check_faults(settings, ranks)?;
    let simulator = Simulator::new(record, &settings.faults, settings.seed)?;
    simulator.show_narrow_links(&mut record.topology);
    coordinator.simulate(ranks, &settings.faults, |rank, call_state| simulator.backend(rank, call_state));
    Ok(())
}

/// A simulated run that touches no file, for tests and benchmarks of the diagnosis.
pub fn simulate(machine: &Machine, settings: Settings) -> Result<Record> {
    let mut record =
        Record { topology: machine.clone(), ..Record::new(Origin::Simulated, "sim", String::new(), Vec::new()) };
    let shared = SharedJournal::new(Journal::in_memory(record.clone(), settings.clone()));
    let mut coordinator = Coordinator::new(None, Watchdog::default(), CallState::default());
    start(&mut coordinator, &settings, &mut record)?;
    let plan = plan(&shared, Started::simulated(settings, record))?;
    match Schedule::new(&mut coordinator, &shared, Progress::new(true, false)).run(&plan, Duration::ZERO) {
        Ok(()) => shared.note(Entry::Finished)?,
        Err(Halt::Hang(incident)) => shared.note(Entry::Incident(*incident))?,
        Err(Halt::Error(error)) => return Err(error),
    }
    Ok(shared.journal().snapshot())
}

/// Plays a plan once on simulated copies of the record's devices. Nothing is measured again.
pub fn play(record: &Record, settings: Settings, plan: &Plan) -> Result<Record> {
    let (devices, topology) = (record.devices.clone(), record.topology.clone());
    let record = Record { topology, ..Record::new(Origin::Simulated, "sim", String::new(), devices) };
    let mut coordinator = Coordinator::new(None, Watchdog::default(), CallState::default());
    let simulator = Simulator::new(&record, &[], settings.seed)?;
    coordinator.simulate(record.devices.len(), &[], |rank, call_state| simulator.backend(rank, call_state));
    let shared = SharedJournal::new(Journal::in_memory(record, settings));
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    let outcome = Schedule::new(&mut coordinator, &shared, Progress::new(true, false)).run_once(plan);
    log::set_max_level(level);
    if let Err(Halt::Error(error)) = outcome {
        return Err(error);
    }
    Ok(shared.journal().snapshot())
}
