//! One step, the same on every backend: set up, warm up, sample, check, release.

use std::time::{Duration, Instant};

use itertools::Itertools;

use super::Halt;
use super::desk::{Answers, Desk, Trouble};
use super::samples::{Samples, combine};
use super::stall::Stall;
use crate::backend::{Failure, Lap};
use crate::folder::{Entry, InFlight, Journal};
use crate::plan::{Average, Case, Effort, Step, SweepOptions};
use crate::record::{IncidentKind, Measurement, Status};
use crate::units::Rank;
use crate::work::Work;
use crate::world::Order;

/// A sweep times this many operations singly, at most, for its percentiles.
const MOST_SINGLE_OPERATIONS: u32 = 100;
/// A step that has ended a run this often is left out.
const FATAL_ATTEMPTS: usize = 2;

/// Combines what the journal has of a measurement with a new one of the same thing.
pub type Merge<'a> = &'a dyn Fn(Option<&Measurement>, Measurement) -> Measurement;

/// What the steps of a round have in common.
pub struct Method<'a> {
    pub effort: Effort,
    pub timeout: Duration,
    pub sweep: Option<&'a SweepOptions>,
    /// Time is virtual, so the real clock says nothing.
    pub is_model: bool,
    /// The devices are real, so their times and the wall clock's can be compared.
    pub is_real: bool,
    pub merge: Merge<'a>,
}

pub struct StepRun<'a> {
    desk: &'a Desk<'a>,
    slot: usize,
    step: &'a Step,
    method: &'a Method<'a>,
    deadline: Instant,
    is_connected: bool,
}

/// A case on its way to a measurement.
struct Trial {
    index: usize,
    ranks: Vec<Rank>,
    samples: Result<Samples, Failure>,
}

/// How often the part of `step` that begins with `case` has ended the run.
pub fn fatal_attempts(journal: &Journal, step: &Step, case: &Case) -> usize {
    let open = journal.record().incidents.iter().filter(|incident| !incident.completed_later);
    let fatal = open.filter(|incident| incident.kind.ends_the_job());
    fatal.filter(|incident| incident.suite == Some(step.suite) && incident.step == step.name_from(case)).count()
}

impl<'a> StepRun<'a> {
    pub fn new(desk: &'a Desk<'a>, slot: usize, step: &'a Step, method: &'a Method<'a>) -> Self {
        Self { desk, slot, step, method, deadline: Instant::now(), is_connected: false }
    }

    pub async fn run(mut self) -> Result<(), Halt> {
        let book = self.desk.book;
        let mut in_flight = None;
        for batch in (0..self.step.cases.len()).collect_vec().chunks(self.step.interleaved_cases().max(1)) {
            let step = self.describe(batch[0]);
            if self.abandons(batch[0], &step)? {
                continue;
            }
            book.note(Entry::Begin { slot: self.slot, step: step.clone() })?;
            self.deadline = Instant::now() + self.method.timeout;
            let step = in_flight.insert(step);
            match self.measure(batch).await {
                Ok(measurements) => {
                    let has_error =
                        measurements.iter().any(|done| matches!(done.status, Status::Error | Status::Unsupported));
                    self.file(measurements)?;
                    // The communicator may be broken or may never have been made, so the next size starts afresh.
                    if has_error {
                        self.release(step).await?;
                    }
                }
                Err(stall) => {
                    let failure = Failure::timeout(format!("no result within {} s", self.method.timeout.as_secs_f64()));
                    self.file(batch.iter().map(|index| self.failed(*index, &failure)).collect())?;
                    return Err(Halt::hang(&stall, step, book));
                }
            }
        }
        if let Some(step) = in_flight {
            self.release(&step).await?;
            book.note(Entry::End { slot: self.slot })?;
        }
        Ok(())
    }

    fn describe(&self, first: usize) -> InFlight {
        let case = &self.step.cases[first];
        InFlight {
            name: self.step.name_from(case),
            suite: Some(self.step.suite),
            ranks: self.step.ranks().to_vec(),
            bytes: Some(case.bytes()),
        }
    }

    fn abandons(&self, first: usize, step: &InFlight) -> Result<bool, Halt> {
        let mut journal = self.desk.book.journal();
        let abandons = fatal_attempts(&journal, self.step, &self.step.cases[first]) >= FATAL_ATTEMPTS;
        let incident = step.incident(IncidentKind::Abandoned, Vec::new(), Vec::new());
        if abandons && !journal.record().incidents.contains(&incident) {
            journal.append(Entry::Incident(incident))?;
        }
        Ok(abandons)
    }

    fn file(&self, measurements: Vec<Measurement>) -> Result<(), Halt> {
        self.desk.filed.borrow_mut().extend_from_slice(&measurements);
        let mut journal = self.desk.book.journal();
        let workaround = journal.record().workaround_in_force(self.step.suite);
        let merged = measurements.into_iter().map(|new| {
            (self.method.merge)(journal.find(&new.key()), Measurement { workaround: workaround.clone(), ..new })
        });
        let entry = Entry::Measured(merged.collect());
        Ok(journal.append(entry)?)
    }

    fn failed(&self, index: usize, failure: &Failure) -> Measurement {
        let blank = self.step.cases[index].measurement(self.step.suite, failure.status);
        Measurement { error: Some(failure.message.clone()), cause: failure.cause, ..blank }
    }

    async fn ask(&self, ranks: &[Rank], order: Order) -> Result<Answers, Trouble> {
        self.desk.ask(self.slot, ranks, order, self.deadline).await
    }

    async fn connect(&mut self) -> Result<(), Trouble> {
        if std::mem::replace(&mut self.is_connected, true) {
            return Ok(());
        }
        let ranks = self.step.ranks();
        let answers =
            self.ask(ranks, Order::Open(self.step.cases.iter().map(|case| case.work.clone()).collect())).await?;
        let tokens = answers.into_iter().filter_map(|(rank, answer)| Some((rank, answer.try_as_token()?)));
        let tokens = tokens.filter(|(_, token)| !token.is_empty());
        self.ask(ranks, Order::Connect(tokens.collect())).await.map(drop)
    }

    async fn release(&mut self, step: &InFlight) -> Result<(), Halt> {
        if !std::mem::take(&mut self.is_connected) {
            return Ok(());
        }
        self.deadline = Instant::now() + self.method.timeout;
        match self.ask(&step.ranks, Order::Release).await {
            Ok(_) => Ok(()),
            Err(Trouble::Stalled(stall)) => Err(Halt::hang(&stall, step, self.desk.book)),
            Err(Trouble::Failed(failure)) => Ok(self.desk.book.note(Entry::Incident(step.incident(
                IncidentKind::Error,
                Vec::new(),
                vec![failure.message],
            )))?),
        }
    }

    async fn measure(&mut self, batch: &[usize]) -> Result<Vec<Measurement>, Stall> {
        if let Err(failure) = survive(self.connect().await)? {
            let failed = batch.iter().map(|index| self.failed(*index, &failure)).collect();
            return Ok(failed);
        }
        let mut trials = Vec::new();
        for &index in batch {
            let ranks = self.step.cases[index].work.ranks();
            trials.push(Trial { index, samples: survive(self.warm_up(index, &ranks).await)?, ranks });
        }
        match self.method.sweep {
            Some(sweep) => self.sample_as_nccl_tests(&mut trials[0], sweep).await?,
            None => self.sample_in_turn(&mut trials).await?,
        }
        let checks = self.method.sweep.map_or(1, |sweep| sweep.check);
        let mut measurements = Vec::new();
        for mut trial in trials {
            for _ in 0..checks {
                let Ok(samples) = &trial.samples else { break };
                if let Err(failure) = survive(self.check(trial.index, &trial.ranks, samples.iterations).await)? {
                    trial.samples = Err(failure);
                }
            }
            measurements.push(match &trial.samples {
                Ok(samples) => Measurement {
                    unchecked: checks == 0,
                    ..samples.measurement(self.step.suite, &self.step.cases[trial.index])
                },
                Err(failure) => self.failed(trial.index, failure),
            });
        }
        Ok(measurements)
    }

    async fn time(&self, index: usize, ranks: &[Rank], iterations: u32) -> Result<Vec<Lap>, Trouble> {
        let answers = self.ask(ranks, Order::Time { index, iterations }).await?;
        let laps = answers.into_iter().filter_map(|(_, answer)| answer.try_as_laps()).concat();
        if laps.is_empty() || laps.iter().any(|lap| !lap.seconds.is_finite()) {
            return Err(Trouble::Failed(Failure::error("the backend reported no usable time")));
        }
        let clock = &self.desk.virtual_seconds;
        clock.set(clock.get() + combine(&laps, Average::Longest) * f64::from(iterations));
        Ok(laps)
    }

    async fn warm_up(&self, index: usize, ranks: &[Rank]) -> Result<Samples, Trouble> {
        let methods = self.ask(ranks, Order::Prepare(index)).await?.into_iter();
        let mut methods = methods.filter_map(|(_, answer)| answer.try_as_method());
        let mut samples = Samples::new(methods.find(|method| !method.is_empty()));
        if let Some(sweep) = self.method.sweep {
            if sweep.warmup_iters > 0 {
                self.time(index, ranks, sweep.warmup_iters).await?;
            }
            return Ok(samples);
        }
        // The first operation is cold, so it sizes only the warm-up, and that sizes the samples.
        for _ in 0..2 {
            let laps = self.time(index, ranks, samples.iterations).await?;
            samples.calibrate(combine(&laps, Average::Longest), &self.method.effort);
        }
        Ok(samples)
    }

    /// Takes a sample of each case in turn, until each has enough.
    async fn sample_in_turn(&self, trials: &mut [Trial]) -> Result<(), Stall> {
        let on_one_host = {
            let journal = self.desk.book.journal();
            self.step.ranks().iter().map(|rank| &journal.record().devices[*rank].id.host).all_equal()
        };
        let wants_more =
            |trial: &Trial| trial.samples.as_ref().is_ok_and(|samples| !samples.suffice(&self.method.effort));
        while trials.iter().any(wants_more) {
            for trial in trials.iter_mut().filter(|trial| wants_more(trial)) {
                let Ok(samples) = &mut trial.samples else { continue };
                let start = Instant::now();
                match survive(self.time(trial.index, &trial.ranks, samples.iterations).await)? {
                    Ok(laps) => {
                        let on_device = combine(&laps, Average::Longest) * f64::from(samples.iterations);
                        samples.spent_seconds +=
                            if self.method.is_model { on_device } else { start.elapsed().as_secs_f64() };
                        samples.add(&self.step.cases[trial.index].work, &laps, on_one_host && self.method.is_real);
                    }
                    Err(failure) => trial.samples = Err(failure),
                }
            }
        }
        Ok(())
    }

    /// One batch gives the figure, as in nccl-tests. Single operations then give the percentiles.
    async fn sample_as_nccl_tests(&self, trial: &mut Trial, sweep: &SweepOptions) -> Result<(), Stall> {
        let Ok(samples) = &mut trial.samples else { return Ok(()) };
        let sample = async {
            samples.headline = Some(combine(&self.time(trial.index, &trial.ranks, sweep.iters).await?, sweep.average));
            for _ in 0..sweep.iters.min(MOST_SINGLE_OPERATIONS) {
                samples.add(&self.step.cases[trial.index].work, &self.time(trial.index, &trial.ranks, 1).await?, false);
            }
            Ok(())
        };
        if let Err(failure) = survive(sample.await)? {
            trial.samples = Err(failure);
        }
        Ok(())
    }

    /// Runs one more batch like the timed ones, into poisoned outputs.
    async fn check(&self, index: usize, ranks: &[Rank], iterations: u32) -> Result<(), Trouble> {
        let consumes_input = matches!(&self.step.cases[index].work, Work::Collective(work) if work.spec.in_place);
        self.ask(ranks, Order::Prime(index)).await?;
        self.time(index, ranks, if consumes_input { 1 } else { iterations }).await?;
        self.ask(ranks, Order::Check(index)).await.map(drop)
    }
}

/// A failure spoils one case, but a stall ends the job.
fn survive<T>(result: Result<T, Trouble>) -> Result<Result<T, Failure>, Stall> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Trouble::Failed(failure)) => Ok(Err(failure)),
        Err(Trouble::Stalled(stall)) => Err(stall),
    }
}
