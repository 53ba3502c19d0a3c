//! One rank's side of the job: it turns orders into calls on its backend.

use super::{Answer, Greeting, Inspection, Order, Reply, Report};
use crate::backend::gpu::{self, Vendor};
use crate::backend::{Backend, Failure, Trail, host};
use crate::record::Status;
use crate::stats::usual;
use crate::telemetry::Sampler;
use crate::topology::pci::ids;
use crate::topology::source::Reading;
use crate::units::Rank;
use crate::work::Fault;
use crate::{os, platform, topology};

pub struct Agent {
    rank: Rank,
    trail: Trail,
    backend: Option<Box<dyn Backend>>,
    drills: Vec<Fault>,
    sampler: Option<Sampler>,
}

impl Agent {
    pub fn new(rank: Rank, trail: Trail) -> Self {
        Self { rank, trail, backend: None, drills: Vec::new(), sampler: None }
    }

    /// An agent whose backend is already there. The simulator hangs in virtual time, by itself.
    pub fn simulated(rank: Rank, trail: Trail, backend: Box<dyn Backend>, faults: &[Fault]) -> Self {
        let drills = faults.iter().filter(|fault| !matches!(fault, Fault::Hang(_))).cloned().collect();
        Self { rank, trail, backend: Some(backend), drills, sampler: None }
    }

    pub fn obey(&mut self, order: Order) -> Reply {
        let result = self.carry_out(order);
        let timed_out = result.as_ref().is_err_and(|failure| failure.status == Status::Timeout);
        if let Err(failure) = &result {
            log::info!("failed: {failure}");
        }
        let virtual_seconds = self.backend.as_mut().map_or(0.0, |backend| backend.take_virtual_seconds());
        Reply { result, stuck_in: timed_out.then(|| self.trail.last_call()), virtual_seconds }
    }

    fn carry_out(&mut self, order: Order) -> Result<Answer, Failure> {
        self.drill(&order)?;
        let done = |()| Answer::Done;
        match order {
            Order::Greet => Ok(Answer::Greeting(greeting())),
            Order::Inspect { source } => {
                self.trail.enter("reading sysfs");
                let inspection = inspect(source.as_deref()).map_err(|error| Failure::error(format!("{error:#}")))?;
                Ok(Answer::Inspection(Box::new(inspection)))
            }
            Order::Probe(vendor) => {
                self.trail.enter("starting the GPU runtime");
                gpu::survey(vendor).map(Answer::Gpus)
            }
            Order::ProbeProtocol => gpu::ProtocolFacts::of_this_process(self.trail.clone()).map(Answer::Protocol),
            Order::SetVariables(variables) => {
                // SAFETY: every rank of this process is idle, and RCCL, which reads them, has started no thread yet.
                variables.iter().for_each(|(name, value)| unsafe { std::env::set_var(name, value) });
                Ok(Answer::Done)
            }
            Order::UniqueId(members) => self.backend()?.unique_id(&members).map(Answer::Token),
            Order::Join { members, id } => self.backend()?.join(&members, &id).map(done),
            Order::Start { vendor, seat, faults } => {
                let half_writes = faults.iter().any(|fault| fault.corrupts(self.rank));
                let (backend, identity) = match vendor {
                    Some(vendor) => gpu::open(vendor, &seat, self.trail.clone())?,
                    None => host::open(&seat, self.trail.clone(), half_writes),
                };
                (self.backend, self.drills) = (Some(backend), faults);
                Ok(Answer::Identity(Box::new(identity)))
            }
            Order::Open(works) => self.backend()?.open(&works).map(Answer::Token),
            Order::Connect(tokens) => self.backend()?.connect(&tokens).map(Answer::Token),
            Order::Prepare(index) => self.backend()?.prepare(index).map(Answer::Method),
            Order::Time { index, iterations } => self.backend()?.time(index, iterations).map(Answer::Laps),
            Order::Prime(index) => self.backend()?.prime(index).map(done),
            Order::Check(index) => self.backend()?.check(index).map(done),
            Order::Release(after) => self.backend()?.release(after).map(done),
            Order::Watch(assignment) => {
                self.sampler = Some(Sampler::start(assignment));
                Ok(Answer::Done)
            }
            Order::Report => {
                let telemetry = self.sampler.iter().flat_map(Sampler::drain).collect();
                Ok(Answer::Report(Report { versions: self.backend()?.versions(), telemetry }))
            }
            Order::Stop => {
                self.trail.enter("closing the device");
                (self.backend, self.sampler) = (None, None);
                Ok(Answer::Done)
            }
        }
    }

    fn backend(&mut self) -> Result<&mut Box<dyn Backend>, Failure> {
        self.backend.as_mut().ok_or_else(|| Failure::error("the backend has not started"))
    }

    /// Acts out the failures that `--fault` asks of this rank.
    fn drill(&self, order: &Order) -> Result<(), Failure> {
        let drilled = |fault: fn(Rank) -> Fault| self.drills.contains(&fault(self.rank));
        match order {
            Order::Prepare(_) if drilled(Fault::Error) => Err(Failure::error("an injected error")),
            Order::Time { .. } if drilled(Fault::Panic) => panic!("an injected panic"),
            Order::Time { .. } if drilled(Fault::Hang) => {
                self.trail.enter("an injected hang");
                loop {
                    std::thread::park();
                }
            }
            _ => Ok(()),
        }
    }
}

fn greeting() -> Greeting {
    Greeting {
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
