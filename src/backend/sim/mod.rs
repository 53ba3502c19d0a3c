//! A machine that exists only as a model, measured in virtual time.

mod fabric;
mod local;
mod weather;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::Result;

use self::fabric::Fabric;
use self::weather::Weather;
use super::payload::Pattern;
use super::{Backend, Failure, Lap, Token, Trail};
use crate::compute::POISON;
use crate::record::Record;
use crate::topology::{Machine, Part, PcieLink};
use crate::units::{Bytes, Rank};
use crate::work::{Fault, Work};

/// No real data moves, but a token buffer goes through the same poisoning and check as on a real backend.
const TOKEN_BUFFER: usize = 64;

/// What all the simulated ranks share.
pub struct Simulator {
    fabric: Fabric,
    weather: RefCell<Weather>,
    faults: Vec<Fault>,
    models: Vec<Option<String>>,
    payload: Pattern,
}

impl Simulator {
    /// Simulates the record's topology and devices. Fails if a fault names a part that is not there.
    pub fn new(record: &Record, faults: &[Fault], seed: u64) -> Result<Rc<Self>> {
        Ok(Rc::new(Self {
            fabric: Fabric::new(record.graph(), faults)?,
            weather: RefCell::new(Weather::new(faults, seed)),
            faults: faults.to_vec(),
            models: record.devices.iter().map(|device| device.details.model.clone()).collect(),
            payload: Pattern::sent_by(0, Bytes(TOKEN_BUFFER as u64), seed),
        }))
    }

    pub fn backend(self: &Rc<Self>, rank: Rank, trail: Trail) -> Box<dyn Backend> {
        let (works, times) = (Vec::new(), BTreeMap::new());
        Box::new(Simulated { machine: Rc::clone(self), rank, trail, works, times, output: [POISON; TOKEN_BUFFER] })
    }

    /// Marks the links that a fault has narrowed, as sysfs would show them.
    pub fn show_narrow_links(&self, machine: &mut Machine) {
        for (host, below, lanes) in self.fabric.narrowed() {
            let roots = machine.hosts.iter_mut().filter(|other| other.name == host).flat_map(|host| &mut host.roots);
            let mut pending: Vec<&mut Part> = roots.flat_map(|root| &mut root.parts).collect();
            while let Some(part) = pending.pop() {
                if part.bus_id == below {
                    part.trained = PcieLink { width: Some(lanes), ..part.link };
                }
                pending.extend(&mut part.below);
            }
        }
    }

    /// The noiseless time of each part of a work.
    fn seconds(&self, work: &Work) -> Result<Vec<f64>, Failure> {
        let on_card = |rank: Rank| {
            let shares = self.faults.iter().filter_map(|fault| match fault {
                Fault::SlowCard { rank: slow, share } if *slow == rank => Some(share),
                _ => None,
            });
            Ok(local::seconds(work, self.models[rank].as_deref())? / shares.product::<f64>())
        };
        match work {
            Work::Transfer(transfer) => self.fabric.transfer_seconds(transfer),
            Work::Collective(collective) => Ok(vec![self.fabric.collective_seconds(collective)]),
            Work::Gemm { .. } | Work::Memory { .. } => work.ranks().into_iter().map(on_card).collect(),
        }
    }
}

struct Simulated {
    machine: Rc<Simulator>,
    rank: Rank,
    trail: Trail,
    works: Vec<Work>,
    /// For each work that this rank leads, its parts' times in this pass.
    times: BTreeMap<usize, Vec<f64>>,
    output: [u8; TOKEN_BUFFER],
}

impl Simulated {
    fn receives(&self, index: usize) -> bool {
        match &self.works[index] {
            Work::Transfer(transfer) => transfer.flows.iter().any(|flow| flow.to.rank() == self.rank),
            _ => true,
        }
    }
}

impl Backend for Simulated {
    fn open(&mut self, works: &[Work]) -> Result<Token, Failure> {
        self.works = works.to_vec();
        Ok(Token::new())
    }

    fn prepare(&mut self, index: usize) -> Result<String, Failure> {
        let work = &self.works[index];
        if work.ranks().first() == Some(&self.rank) {
            let luck = self.machine.weather.borrow_mut().luck_of_pass(matches!(work, Work::Transfer(_)));
            self.times.insert(index, self.machine.seconds(work)?.into_iter().map(|time| time * luck).collect());
        }
        Ok("simulated".to_owned())
    }

    fn time(&mut self, index: usize, iterations: u32) -> Result<Vec<Lap>, Failure> {
        self.trail.enter("a simulated operation");
        if self.machine.faults.contains(&Fault::Hang(self.rank)) {
            return Err(Failure::timeout("the simulated rank never came back"));
        }
        let corrupts = self.machine.faults.iter().any(|fault| fault.corrupts(self.rank));
        self.machine.payload.write(0, &mut self.output[..if corrupts { TOKEN_BUFFER / 2 } else { TOKEN_BUFFER }]);

        let Some(times) = self.times.get(&index) else { return Ok(Vec::new()) };
        let longest = times.iter().copied().fold(0.0, f64::max);
        let slowdown = self.machine.weather.borrow_mut().slowdown_of_sample(longest * f64::from(iterations));
        Ok(times.iter().enumerate().map(|(part, time)| Lap { part, seconds: time * slowdown, wall: None }).collect())
    }

    fn prime(&mut self, _: usize) -> Result<(), Failure> {
        self.output.fill(POISON);
        Ok(())
    }

    fn check(&mut self, index: usize) -> Result<(), Failure> {
        if self.receives(index) { self.machine.payload.check(0, &self.output) } else { Ok(()) }
    }

    fn release(&mut self) -> Result<(), Failure> {
        self.times.clear();
        Ok(())
    }
}
