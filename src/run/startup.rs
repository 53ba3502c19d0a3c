//! The start of a job: who the ranks are, what machine they are on, and which device each drives.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use itertools::Itertools;

use super::phase::{Phase, START_UP, START_UP_ALLOWANCE};
use super::placement::{check_faults, cpu_devices, note_coverage, onto_hosts};
use super::shared_journal::SharedJournal;
use super::{Halt, simulation};
use crate::backend::RankConfig;
use crate::backend::gpu::{self, ProtocolFacts, Vendor, VisibleGpu};
use crate::plan::{BackendKind, Settings};
use crate::platform;
use crate::ranks::{Coordinator, Inspection, JobInfo, ProcessInfo, Request, Response};
use crate::record::{Device, Origin, Record};
use crate::topology::{self, DeviceId, Host, Machine};
use crate::units::{Bytes, Rank, counted};

const SIMULATED_BY_DEFAULT: &str = "r9600d-16";

pub struct Started {
    /// With the backend that `auto` came to.
    pub settings: Settings,
    /// Everything but measurements.
    pub record: Record,
    /// What the ranks were told to set, and why.
    pub own_variables: Option<OwnVariables>,
    processes: Vec<ProcessInfo>,
}

type OwnVariables = (BTreeMap<String, String>, String);

impl Started {
    pub fn simulated(settings: Settings, record: Record) -> Self {
        Self { settings, record, own_variables: None, processes: Vec::new() }
    }

    pub fn gpus_in_a_process(&self) -> usize {
        if self.processes.len() > 1 { 1 } else { self.record.devices.len() }
    }

    /// The memory that each of these ranks has when all of them work at once.
    pub fn memory_of(&self, ranks: &[Rank]) -> Option<Bytes> {
        if self.settings.backend != BackendKind::Host {
            return ranks.iter().filter_map(|rank| self.record.devices[*rank].details.memory).min();
        }
        let sharing =
            ranks.iter().map(|rank| &self.processes[*rank]).into_group_map_by(|process_info| &process_info.boot_id);
        sharing.values().filter_map(|ranks| Some(Bytes(ranks[0].available_memory?.0 / ranks.len() as u64))).min()
    }
}

pub struct Startup<'a> {
    pub coordinator: &'a mut Coordinator,
    pub shared: &'a SharedJournal,
    pub run_folder: Option<PathBuf>,
}

impl Startup<'_> {
    /// Starts every rank's backend. A resumed run keeps the topology that it was given.
    pub fn run(&mut self) -> Result<Started, Halt> {
        let (mut settings, mut record) = {
            let journal = self.shared.journal();
            (journal.settings().clone(), Record { measurements: Vec::new(), ..journal.record().clone() })
        };
        let processes = self.greet(settings.timeout)?;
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
        if !self.coordinator.is_one_process()
            && settings.ranks.is_some_and(|ranks| record.devices.is_empty() || ranks != self.coordinator.size())
        {
            return Err(
                anyhow!("under a launcher each process drives one GPU, and its -n sets the ranks; drop -g").into()
            );
        }

        let mut own_variables = None;
        if let (BackendKind::Sim, Some(machine)) = (settings.backend, &given) {
            record.topology = machine.clone();
            simulation::start(self.coordinator, &settings, &mut record)?;
            platform::add_findings(&mut record, of_the_source, &machine.hosts[0].name);
        } else {
            own_variables = self.start_devices(&mut settings, &mut record, given, &processes)?;
        }
        record.backend = settings.backend.to_string();
        Ok(Started { settings, record, own_variables, processes })
    }

    fn greet(&mut self, timeout: Duration) -> Result<Vec<ProcessInfo>, Halt> {
        let responses = self.ask((0..self.coordinator.size()).map(|rank| (rank, Request::Greet)).collect(), timeout)?;
        let processes = responses.into_iter().filter_map(Response::try_as_process_info).collect_vec();
        let here = processes.iter().enumerate().filter(|(_, process_info)| process_info.host == processes[0].host);
        let neighbours = here.map(|(rank, process_info)| (rank, process_info.pid)).collect_vec();
        let backup_rank = neighbours.get(1).map(|(rank, _)| *rank);
        self.coordinator.brief(|rank| match Some(rank) == backup_rank {
            true => JobInfo { timeout, run_folder: self.run_folder.clone(), neighbours: neighbours.clone() },
            false => JobInfo { timeout, run_folder: None, neighbours: Vec::new() },
        });
        self.shared.set_neighbours(neighbours);
        Ok(processes)
    }

    fn start_devices(
        &mut self,
        settings: &mut Settings,
        record: &mut Record,
        given: Option<Machine>,
        processes: &[ProcessInfo],
    ) -> Result<Option<OwnVariables>, Halt> {
        let inspections = self.inspect(settings, processes)?;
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
            Some(vendor) => self.take_gpus(vendor, settings, record, processes)?,
            None => cpu_devices(settings, record, processes, given.is_some())?,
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
            let one_process = self.coordinator.is_one_process();
            let config =
                RankConfig { rank, devices: ids.clone(), one_process, crowded: record.crowded, seed: settings.seed };
            (rank, Request::Start { vendor, config, faults: settings.faults.clone() })
        };
        let responses = self.ask((0..ids.len()).map(start).collect(), settings.timeout)?.into_iter();
        let identities = responses.filter_map(Response::try_as_identity).collect_vec();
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
        let processes = if self.coordinator.is_one_process() { 1 } else { self.coordinator.size() };
        let responses = self.ask((0..processes).map(|rank| (rank, Request::ProbeProtocol)).collect(), timeout)?;
        let facts = responses.into_iter().filter_map(Response::try_as_protocol).collect_vec();
        let Some([major, minor, patch]) = ProtocolFacts::reason_for_simple(&facts) else {
            log::info!("leaving NCCL_PROTO as it is: {:?}", facts.first());
            return Ok(None);
        };
        let set = BTreeMap::from([("NCCL_PROTO".to_owned(), "Simple".to_owned())]);
        self.ask((0..processes).map(|rank| (rank, Request::SetVariables(set.clone()))).collect(), timeout)?;
        let note = format!(
            "collbench set NCCL_PROTO=Simple, because RCCL {major}.{minor}.{patch} deadlocks on small messages on \
             gfx12 without it. Set NCCL_PROTO yourself to measure another protocol."
        );
        log::info!("{note}");
        Ok(Some((set, note)))
    }

    /// What the first rank of each host finds there. A sysfs folder stands in for the host's own.
    fn inspect(&mut self, settings: &Settings, processes: &[ProcessInfo]) -> Result<Vec<(String, Inspection)>, Halt> {
        let source = topology::source::sysfs_folder(settings.topology.as_deref()).map(str::to_owned);
        let firsts = processes.iter().enumerate().unique_by(|(_, process_info)| &process_info.host).collect_vec();
        let requests = firsts.iter().map(|(rank, _)| (*rank, Request::Inspect { source: source.clone() })).collect();
        let responses = firsts.into_iter().zip(self.ask(requests, settings.timeout)?);
        let found = responses.filter_map(|((_, process_info), response)| {
            Some((process_info.host.clone(), *response.try_as_inspection()?))
        });
        Ok(found.collect())
    }

    fn take_gpus(
        &mut self,
        vendor: Vendor,
        settings: &Settings,
        record: &mut Record,
        processes: &[ProcessInfo],
    ) -> Result<Vec<DeviceId>, Halt> {
        let probes = (0..self.coordinator.size()).map(|rank| (rank, Request::Probe(vendor))).collect();
        let responses = self.ask(probes, settings.timeout).map_err(|halt| match halt {
            Halt::Error(error) => anyhow!("{error:#}\nTo measure the CPUs instead, use `--backend host`.").into(),
            hang => hang,
        })?;
        let seen = responses.into_iter().map(|response| response.try_as_gpus().unwrap_or_default());
        let mut views = processes.iter().map(|process_info| process_info.host.clone()).zip(seen).collect_vec();
        let visible: usize =
            views.iter().unique_by(|(host, _)| host).map(|(_, gpus)| VisibleGpu::ranks_for(gpus)).sum();
        if self.coordinator.is_one_process() {
            views = vec![views[0].clone(); settings.ranks.unwrap_or(visible).max(1)];
            self.coordinator.grow(views.len());
        }
        let ids = gpu::assign(&views, &record.topology)?;
        let present = visible.max(record.topology.gpus().len());
        note_coverage(record, ids.len(), present);
        Ok(ids)
    }

    fn ask(&mut self, requests: Vec<(Rank, Request)>, timeout: Duration) -> Result<Vec<Response>, Halt> {
        Phase { name: START_UP, shared: self.shared, timeout: timeout + START_UP_ALLOWANCE }
            .ask(self.coordinator, requests)
    }
}
