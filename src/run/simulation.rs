//! Ranks that exist only in the simulator.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::Halt;
use super::casebook::Casebook;
use super::opening::plan;
use super::placement::{check_faults, note_coverage};
use super::progress::Progress;
use super::schedule::Schedule;
use super::seating::Seated;
use crate::backend::Trail;
use crate::backend::sim::Simulator;
use crate::folder::{Entry, Journal};
use crate::plan::{Plan, Settings};
use crate::record::{Device, DeviceDetails, Origin, Record};
use crate::topology::Machine;
use crate::world::{Crew, Watchdog};

/// Puts simulated ranks on the record's topology, in place of the crew's own.
pub fn seat(crew: &mut Crew, settings: &Settings, record: &mut Record) -> Result<()> {
    let launched = (!crew.is_one_process()).then(|| crew.size());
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
    crew.simulate(ranks, &settings.faults, |rank, trail| simulator.backend(rank, trail));
    Ok(())
}

/// A simulated run that touches no file, for tests and benchmarks of the diagnosis.
pub fn simulate(machine: &Machine, settings: Settings) -> Result<Record> {
    let mut record =
        Record { topology: machine.clone(), ..Record::new(Origin::Simulated, "sim", String::new(), Vec::new()) };
    let book = Casebook::new(Journal::in_memory(record.clone(), settings.clone()));
    let mut crew = Crew::new(None, Watchdog::default(), Trail::default());
    seat(&mut crew, &settings, &mut record)?;
    let plan = plan(&book, Seated::simulated(settings, record))?;
    match Schedule::new(&mut crew, &book, Progress::new(true, false)).run(&plan, Duration::ZERO) {
        Ok(()) => book.note(Entry::Finished)?,
        Err(Halt::Hang(incident)) => book.note(Entry::Incident(*incident))?,
        Err(Halt::Error(error)) => return Err(error),
    }
    Ok(book.journal().snapshot())
}

/// Plays a plan once on simulated copies of the record's devices. Nothing is measured again.
pub fn play(record: &Record, settings: Settings, plan: &Plan) -> Result<Record> {
    let (devices, topology) = (record.devices.clone(), record.topology.clone());
    let record = Record { topology, ..Record::new(Origin::Simulated, "sim", String::new(), devices) };
    let mut crew = Crew::new(None, Watchdog::default(), Trail::default());
    let simulator = Simulator::new(&record, &[], settings.seed)?;
    crew.simulate(record.devices.len(), &[], |rank, trail| simulator.backend(rank, trail));
    let book = Casebook::new(Journal::in_memory(record, settings));
    let level = log::max_level();
    log::set_max_level(log::LevelFilter::Off);
    let outcome = Schedule::new(&mut crew, &book, Progress::new(true, false)).run_once(plan);
    log::set_max_level(level);
    if let Err(Halt::Error(error)) = outcome {
        return Err(error);
    }
    Ok(book.journal().snapshot())
}
