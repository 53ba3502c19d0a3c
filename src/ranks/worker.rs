//! One rank's side of the job: it turns requests into calls on its backend.

use super::{Inspection, ProcessInfo, Reply, Report, Request, Response};
use crate::backend::gpu::{self, Vendor};
use crate::backend::{Backend, CallState, Failure, host};
use crate::record::Status;
use crate::stats::usual;
use crate::telemetry::Sampler;
use crate::topology::pci::ids;
use crate::topology::source::Reading;
use crate::units::Rank;
use crate::work::Fault;
use crate::{os, platform, topology};

pub struct Worker {
    rank: Rank,
    call_state: CallState,
    backend: Option<Box<dyn Backend>>,
    drills: Vec<Fault>,
    sampler: Option<Sampler>,
}

impl Worker {
    pub fn new(rank: Rank, call_state: CallState) -> Self {
        Self { rank, call_state, backend: None, drills: Vec::new(), sampler: None }
    }

    /// A worker whose backend is already there. The simulator hangs in virtual time, by itself.
    pub fn simulated(rank: Rank, call_state: CallState, backend: Box<dyn Backend>, faults: &[Fault]) -> Self {
        let drills = faults.iter().filter(|fault| !matches!(fault, Fault::Hang(_))).cloned().collect();
        Self { rank, call_state, backend: Some(backend), drills, sampler: None }
    }

    pub fn handle(&mut self, request: Request) -> Reply {
        let result = self.carry_out(request);
        let timed_out = result.as_ref().is_err_and(|failure| failure.status == Status::Timeout);
        if let Err(failure) = &result {
            log::info!("failed: {failure}");
        }
        let virtual_seconds = self.backend.as_mut().map_or(0.0, |backend| backend.take_virtual_seconds());
        Reply { result, stuck_in: timed_out.then(|| self.call_state.last_call()), virtual_seconds }
    }

    fn carry_out(&mut self, request: Request) -> Result<Response, Failure> {
        self.drill(&request)?;
        let done = |()| Response::Done;
        match request {
            Request::Greet => Ok(Response::ProcessInfo(process_info())),
            Request::Inspect { source } => {
                self.call_state.enter("reading sysfs");
                let inspection = inspect(source.as_deref()).map_err(|error| Failure::error(format!("{error:#}")))?;
                Ok(Response::Inspection(Box::new(inspection)))
            }
            Request::Probe(vendor) => {
                self.call_state.enter("starting the GPU runtime");
                gpu::survey(vendor).map(Response::Gpus)
            }
            Request::ProbeProtocol => {
                gpu::ProtocolFacts::of_this_process(self.call_state.clone()).map(Response::Protocol)
            }
            Request::SetVariables(variables) => {
                // SAFETY: every rank of this process is idle, and RCCL, which reads them, has started no thread yet.
                variables.iter().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
                Ok(Response::Done)
            }
            Request::UniqueId(members) => self.backend()?.unique_id(&members).map(Response::Token),
            Request::Join { members, id } => self.backend()?.join(&members, &id).map(done),
            Request::Start { vendor, config, faults } => {
                let half_writes = faults.iter().any(|fault| fault.corrupts(self.rank));
                let (backend, identity) = match vendor {
                    Some(vendor) => gpu::open(vendor, &config, self.call_state.clone())?,
                    None => host::open(&config, self.call_state.clone(), half_writes),
                };
                (self.backend, self.drills) = (Some(backend), faults);
                Ok(Response::Identity(Box::new(identity)))
            }
            Request::Open(works) => self.backend()?.open(&works).map(Response::Token),
            Request::Connect(tokens) => self.backend()?.connect(&tokens).map(Response::Token),
            Request::Prepare(index) => self.backend()?.prepare(index).map(Response::Method),
            Request::Time { index, iterations } => self.backend()?.time(index, iterations).map(Response::Timings),
            Request::Prime(index) => self.backend()?.prime(index).map(done),
            Request::Check(index) => self.backend()?.check(index).map(done),
            Request::Release(after) => self.backend()?.release(after).map(done),
            Request::Watch(assignment) => {
                self.sampler = Some(Sampler::start(assignment));
                Ok(Response::Done)
            }
            Request::Report => {
                let telemetry = self.sampler.iter().flat_map(Sampler::drain).collect();
                Ok(Response::Report(Report { versions: self.backend()?.versions(), telemetry }))
            }
            Request::Stop => {
                self.call_state.enter("closing the device");
                (self.backend, self.sampler) = (None, None);
                Ok(Response::Done)
            }
        }
    }

    fn backend(&mut self) -> Result<&mut Box<dyn Backend>, Failure> {
        self.backend.as_mut().ok_or_else(|| Failure::error("the backend has not started"))
    }

    /// Acts out the failures that `--fault` asks of this rank.
    fn drill(&self, request: &Request) -> Result<(), Failure> {
        let drilled = |fault: fn(Rank) -> Fault| self.drills.contains(&fault(self.rank));
        match request {
            Request::Prepare(_) if drilled(Fault::Error) => Err(Failure::error("an injected error")),
            Request::Time { .. } if drilled(Fault::Panic) => panic!("an injected panic"),
            Request::Time { .. } if drilled(Fault::Hang) => {
                self.call_state.enter("an injected hang");
                loop {
                    std::thread::park();
                }
            }
            _ => Ok(()),
        }
    }
}

fn process_info() -> ProcessInfo {
    ProcessInfo {
        host: topology::host_name(),
        pid: std::process::id(),
        boot_id: os::boot_id(),
        cpus: os::allowed_cpus(),
        available_memory: os::available_memory(),
    }
}

fn inspect(source: Option<&str>) -> anyhow::Result<Inspection> {
    let reading = topology::source::read(source)?;
    let vendor = main_vendor(&reading);
    let (findings, versions) = (platform::before_a_run(&reading)?, reading.inventory.versions());
    Ok(Inspection { machine: reading.machine, vendor, findings, versions })
}

/// A display card of another make does not decide what a server is for.
fn main_vendor(Reading { machine, inventory }: &Reading) -> Option<Vendor> {
    let vendors =
        machine.gpus().into_iter().filter_map(|gpu| match inventory.functions.get(&gpu.part.bus_id)?.vendor? {
            ids::AMD_GRAPHICS => Some(Vendor::Rocm),
            ids::NVIDIA => Some(Vendor::Cuda),
            _ => None,
        });
    usual(vendors)
}
