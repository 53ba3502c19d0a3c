//! The start of a job: who the ranks are, what machine they are on, and which device each drives.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use itertools::Itertools;

use super::casebook::Casebook;
use super::phase::{Phase, START_UP, START_UP_ALLOWANCE};
use super::placement::{check_faults, cpu_devices, note_coverage, onto_hosts};
use super::{Halt, simulation};
use crate::backend::Seat;
use crate::backend::gpu::{self, ProtocolFacts, Vendor, VisibleGpu};
use crate::plan::{BackendKind, Settings};
use crate::platform;
use crate::record::{Device, Origin, Record};
use crate::topology::{self, DeviceId, Host, Machine};
use crate::units::{Bytes, Rank, counted};
use crate::world::{Answer, Briefing, Crew, Greeting, Inspection, Order};

const SIMULATED_BY_DEFAULT: &str = "r9600d-16";

pub struct Seated {
    /// With the backend that `auto` came to.
    pub settings: Settings,
    /// Everything but measurements.
    pub record: Record,
    /// What the ranks were told to set, and why.
    pub own_variables: Option<OwnVariables>,
    greetings: Vec<Greeting>,
}

type OwnVariables = (BTreeMap<String, String>, String);

impl Seated {
    pub fn simulated(settings: Settings, record: Record) -> Self {
        Self { settings, record, own_variables: None, greetings: Vec::new() }
    }

    pub fn gpus_in_a_process(&self) -> usize {
        if self.greetings.len() > 1 { 1 } else { self.record.devices.len() }
    }

    /// The memory that each of these ranks has when all of them work at once.
    pub fn memory_of(&self, ranks: &[Rank]) -> Option<Bytes> {
        if self.settings.backend != BackendKind::Host {
            return ranks.iter().filter_map(|rank| self.record.devices[*rank].details.memory).min();
        }
        let sharing = ranks.iter().map(|rank| &self.greetings[*rank]).into_group_map_by(|greeting| &greeting.boot_id);
        sharing.values().filter_map(|ranks| Some(Bytes(ranks[0].available_memory?.0 / ranks.len() as u64))).min()
    }
}

pub struct Seating<'a> {
    pub crew: &'a mut Crew,
    pub book: &'a Casebook,
    pub run_folder: Option<PathBuf>,
}

impl Seating<'_> {
    /// Starts every rank's backend. A resumed run keeps the topology that it was given.
    pub fn seat(&mut self) -> Result<Seated, Halt> {
        let (mut settings, mut record) = {
            let journal = self.book.journal();
            (journal.settings().clone(), Record { measurements: Vec::new(), ..journal.record().clone() })
        };
        let greetings = self.greet(settings.timeout)?;
        let source =
            settings.topology.as_deref().or((settings.backend == BackendKind::Sim).then_some(SIMULATED_BY_DEFAULT));
        let mut of_the_source = Vec::new();
        let given = match source {
            Some(_) if !record.devices.is_empty() => Some(record.topology.clone()),
            Some(source) => {
                let reading = topology::source::read(Some(source))?;
                of_the_source = platform::before_a_run(&reading)?;
                Some(reading.machine)
            }
            None => None,
        };
        if !self.crew.is_one_process()
            && settings.ranks.is_some_and(|ranks| record.devices.is_empty() || ranks != self.crew.size())
        {
            return Err(
                anyhow!("under a launcher each process drives one GPU, and its -n sets the ranks; drop -g").into()
            );
        }

        let mut own_variables = None;
        if let (BackendKind::Sim, Some(machine)) = (settings.backend, &given) {
            record.topology = machine.clone();
            simulation::seat(self.crew, &settings, &mut record)?;
            platform::add_findings(&mut record, of_the_source, &machine.hosts[0].name);
        } else {
            own_variables = self.start_devices(&mut settings, &mut record, given, &greetings)?;
        }
        record.backend = settings.backend.to_string();
        Ok(Seated { settings, record, own_variables, greetings })
    }

    fn greet(&mut self, timeout: Duration) -> Result<Vec<Greeting>, Halt> {
        let answers = self.ask((0..self.crew.size()).map(|rank| (rank, Order::Greet)).collect(), timeout)?;
        let greetings = answers.into_iter().filter_map(Answer::try_as_greeting).collect_vec();
        let here = greetings.iter().enumerate().filter(|(_, greeting)| greeting.host == greetings[0].host);
        let neighbours = here.map(|(rank, greeting)| (rank, greeting.pid)).collect_vec();
        let deputy = neighbours.get(1).map(|(rank, _)| *rank);
        self.crew.brief(|rank| match Some(rank) == deputy {
            true => Briefing { timeout, run_folder: self.run_folder.clone(), neighbours: neighbours.clone() },
            false => Briefing { timeout, run_folder: None, neighbours: Vec::new() },
        });
        self.book.set_neighbours(neighbours);
        Ok(greetings)
    }

    fn start_devices(
        &mut self,
        settings: &mut Settings,
        record: &mut Record,
        given: Option<Machine>,
        greetings: &[Greeting],
    ) -> Result<Option<OwnVariables>, Halt> {
        let inspections = self.inspect(settings, greetings)?;
        let vendor = match settings.backend {
            BackendKind::Rocm => Some(Vendor::Rocm),
            BackendKind::Cuda => Some(Vendor::Cuda),
            BackendKind::Auto => inspections.iter().find_map(|(_, inspection)| inspection.vendor),
            BackendKind::Host | BackendKind::Sim => None,
        };
        let names = inspections.iter().map(|(host, _)| host.clone()).collect_vec();
        let detected = inspections.iter().map(|(name, found)| Host {
            name: name.clone(),
            ..found.machine.hosts.first().cloned().unwrap_or_default()
        });
        record.topology = match &given {
            Some(machine) => onto_hosts(machine, &names)?,
            None => Machine { hosts: detected.collect(), ..Machine::default() },
        };
        let ids = match vendor {
            Some(vendor) => self.take_gpus(vendor, settings, record, greetings)?,
            None => cpu_devices(settings, record, greetings, given.is_some())?,
        };
        settings.backend = match vendor {
            Some(Vendor::Rocm) => BackendKind::Rocm,
            Some(Vendor::Cuda) => BackendKind::Cuda,
            None => BackendKind::Host,
        };
        check_faults(settings, ids.len())?;
        log::info!("using the {} backend, with {}", settings.backend, counted(ids.len(), "rank"));
        let has_collectives = ids.len() > 1 && settings.suites.iter().any(|suite| suite.is_collective());
        let own_variables = if vendor == Some(Vendor::Rocm) && has_collectives {
            self.choose_protocol(settings.timeout)?
        } else {
            None
        };

        let start = |rank| {
            let one_process = self.crew.is_one_process();
            let seat = Seat { rank, devices: ids.clone(), one_process, crowded: record.crowded, seed: settings.seed };
            (rank, Order::Start { vendor, seat, faults: settings.faults.clone() })
        };
        let answers = self.ask((0..ids.len()).map(start).collect(), settings.timeout)?.into_iter();
        let identities = answers.filter_map(Answer::try_as_identity).collect_vec();
        let is_staged = !settings.faults.is_empty() || identities.iter().any(|identity| identity.simulated);
        record.origin = if is_staged { Origin::Simulated } else { Origin::Measured };
        let devices = ids.into_iter().zip(identities).enumerate();
        record.devices = devices.map(|(rank, (id, identity))| Device { rank, id, details: identity.details }).collect();

        record.platform.clear();
        for (host, inspection) in inspections {
            record.versions.extend(inspection.versions);
            if vendor.is_some() {
                platform::add_findings(record, inspection.findings, &host);
            }
        }
        Ok(own_variables)
    }

    /// Sets `NCCL_PROTO=Simple` on every rank, where RCCL would otherwise deadlock.
    fn choose_protocol(&mut self, timeout: Duration) -> Result<Option<OwnVariables>, Halt> {
        let processes = if self.crew.is_one_process() { 1 } else { self.crew.size() };
        let answers = self.ask((0..processes).map(|rank| (rank, Order::ProbeProtocol)).collect(), timeout)?;
        let facts = answers.into_iter().filter_map(Answer::try_as_protocol).collect_vec();
        let Some([major, minor, patch]) = ProtocolFacts::reason_for_simple(&facts) else {
            log::info!("leaving NCCL_PROTO as it is: {:?}", facts.first());
            return Ok(None);
        };
        let set = BTreeMap::from([("NCCL_PROTO".to_owned(), "Simple".to_owned())]);
        self.ask((0..processes).map(|rank| (rank, Order::SetVariables(set.clone()))).collect(), timeout)?;
        let note = format!(
            "collbench set NCCL_PROTO=Simple, because RCCL {major}.{minor}.{patch} deadlocks on small messages on \
             gfx12 without it. Set NCCL_PROTO yourself to measure another protocol."
        );
        log::info!("{note}");
        Ok(Some((set, note)))
    }

    /// What the first rank of each host finds there. A sysfs folder stands in for the host's own.
    fn inspect(&mut self, settings: &Settings, greetings: &[Greeting]) -> Result<Vec<(String, Inspection)>, Halt> {
        let source = topology::source::sysfs_folder(settings.topology.as_deref()).map(str::to_owned);
        let firsts = greetings.iter().enumerate().unique_by(|(_, greeting)| &greeting.host).collect_vec();
        let orders = firsts.iter().map(|(rank, _)| (*rank, Order::Inspect { source: source.clone() })).collect();
        let answers = firsts.into_iter().zip(self.ask(orders, settings.timeout)?);
        let found =
            answers.filter_map(|((_, greeting), answer)| Some((greeting.host.clone(), *answer.try_as_inspection()?)));
        Ok(found.collect())
    }

    fn take_gpus(
        &mut self,
        vendor: Vendor,
        settings: &Settings,
        record: &mut Record,
        greetings: &[Greeting],
    ) -> Result<Vec<DeviceId>, Halt> {
        let probes = (0..self.crew.size()).map(|rank| (rank, Order::Probe(vendor))).collect();
        let answers = self.ask(probes, settings.timeout).map_err(|halt| match halt {
            Halt::Error(error) => anyhow!("{error:#}\nTo measure the CPUs instead, use `--backend host`.").into(),
            hang => hang,
        })?;
        let seen = answers.into_iter().map(|answer| answer.try_as_gpus().unwrap_or_default());
        let mut views = greetings.iter().map(|greeting| greeting.host.clone()).zip(seen).collect_vec();
        let visible: usize =
            views.iter().unique_by(|(host, _)| host).map(|(_, gpus)| VisibleGpu::ranks_for(gpus)).sum();
        if self.crew.is_one_process() {
            views = vec![views[0].clone(); settings.ranks.unwrap_or(visible).max(1)];
            self.crew.grow(views.len());
        }
        let ids = gpu::assign(&views, &record.topology)?;
        let present = visible.max(record.topology.gpus().len());
        note_coverage(record, ids.len(), present);
        Ok(ids)
    }

    fn ask(&mut self, orders: Vec<(Rank, Order)>, timeout: Duration) -> Result<Vec<Answer>, Halt> {
        Phase { name: START_UP, book: self.book, timeout: timeout + START_UP_ALLOWANCE }.ask(self.crew, orders)
    }
}
