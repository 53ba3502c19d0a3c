//! One step, the same on every backend: set up, warm up, sample, check, release.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::Halt;
use super::executor::{Responses, StepExecutor, Trouble};
use super::samples::{Samples, combine};
use super::stall::Stall;
use super::together;
use crate::backend::{Failure, Timing, Token};
use crate::folder::{Entry, InFlight, Journal};
use crate::plan::{Average, Case, Effort, Step, SweepOptions};
use crate::ranks::{Request, Response};
use crate::record::{IncidentKind, Measurement, Status};
use crate::units::{Rank, figure, rank_list};
use crate::work::Work;

/// A sweep times this many operations singly, at most, for its percentiles.
const MAX_SINGLE_OPERATIONS: u32 = 100;
/// A step that has ended a run this often is left out.
const FATAL_ATTEMPTS: usize = 2;

/// Combines what the journal has of a measurement with a new one of the same thing.
pub type Merge<'a> = &'a dyn Fn(Option<&Measurement>, Measurement) -> Measurement;

/// What the steps of a round have in common.
pub struct Method<'a> {
    pub effort: Effort,
    pub timeout: Duration,
    pub sweep: Option<&'a SweepOptions>,
    /// Only make the communicator and use it once, since the library connects the ranks at their first operation.
    pub only_connect: bool,
    /// The devices are real, so their times and the wall clock's can be compared.
    pub is_real: bool,
    pub merge: Merge<'a>,
}

pub struct StepRun<'a> {
    executor: &'a StepExecutor<'a>,
    slot: usize,
    pub step: &'a Step,
    pub method: &'a Method<'a>,
    /// Those of its communicator, if it has one.
    members: Vec<Rank>,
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
    pub fn new(executor: &'a StepExecutor<'a>, slot: usize, step: &'a Step, method: &'a Method<'a>) -> Self {
        let members = executor.communicators.borrow().members(step);
        Self { executor, slot, step, method, members, deadline: Instant::now(), is_connected: false }
    }

    pub async fn run(mut self) -> Result<(), Halt> {
        let shared = self.executor.shared;
        let mut in_flight = None;
        for batch in (0..self.step.cases.len()).collect_vec().chunks(self.step.interleaved_cases().max(1)) {
            let step = self.describe(batch[0]);
            if self.abandons(batch[0], &step)? {
                continue;
            }
            log::info!("{} {}", if self.method.only_connect { "connecting for" } else { "starting" }, step.name);
            shared.note(Entry::Begin { slot: self.slot, step: step.clone() })?;
            self.deadline = Instant::now() + self.method.timeout;
            let step = in_flight.insert(step);
            match self.measure(batch).await {
                Ok(measurements) => {
                    let has_error =
                        measurements.iter().any(|done| matches!(done.status, Status::Error | Status::Unsupported));
                    self.file(measurements)?;
                    // The communicator may be broken or may never have been made, so the next size starts afresh.
                    if has_error {
                        self.release(step, true).await?;
                    }
                    if self.method.only_connect {
                        break;
                    }
                }
                Err(stall) => {
                    let failure = Failure::timeout(format!("no result within {} s", self.method.timeout.as_secs_f64()));
                    self.file(self.all_failed(batch, &failure))?;
                    return Err(Halt::hang(&stall, step, shared));
                }
            }
        }
        if let Some(step) = in_flight {
            self.release(&step, false).await?;
            shared.note(Entry::End { slot: self.slot })?;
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
        let mut journal = self.executor.shared.journal();
        let abandons = fatal_attempts(&journal, self.step, &self.step.cases[first]) >= FATAL_ATTEMPTS;
        let incident = step.incident(IncidentKind::Abandoned, Vec::new(), Vec::new());
        if abandons && !journal.record().incidents.contains(&incident) {
            journal.append(Entry::Incident(incident))?;
        }
        Ok(abandons)
    }

    fn file(&self, measurements: Vec<Measurement>) -> Result<(), Halt> {
        if measurements.is_empty() {
            return Ok(());
        }
        measurements.iter().for_each(|measurement| log::info!("{}", in_words(measurement)));
        self.executor.filed.borrow_mut().extend_from_slice(&measurements);
        let mut journal = self.executor.shared.journal();
        let workaround = journal.record().workaround_in_force(self.step.suite);
        let merged = measurements.into_iter().map(|new| {
            (self.method.merge)(journal.find(&new.key()), Measurement { workaround: workaround.clone(), ..new })
        });
        let entry = Entry::Measured(merged.collect());
        Ok(journal.append(entry)?)
    }

    fn all_failed(&self, batch: &[usize], failure: &Failure) -> Vec<Measurement> {
        let blanks =
            batch.iter().flat_map(|index| self.step.cases[*index].measurements(self.step.suite, failure.status));
        blanks.map(|blank| failed(blank, failure)).collect()
    }

    pub fn now(&self) -> f64 {
        self.executor.clock.now()
    }

    pub async fn ask_each(
        &self,
        requests: Vec<(Rank, Request)>,
    ) -> Result<Vec<(Rank, Result<Response, Failure>)>, Stall> {
        self.executor.ask_each(self.slot, requests, self.deadline).await
    }

    async fn ask(&self, ranks: &[Rank], request: Request) -> Result<Responses, Trouble> {
        self.executor.ask(self.slot, ranks, request, self.deadline).await
    }

    async fn connect(&mut self) -> Result<(), Trouble> {
        if std::mem::replace(&mut self.is_connected, true) {
            return Ok(());
        }
        if self.executor.communicators.borrow().must_be_made(&self.members) {
            log::info!("making the communicator of ranks {}", rank_list(&self.members));
            let responses = self.ask(&self.members[..1], Request::UniqueId(self.members.clone())).await?;
            let id = responses.into_iter().find_map(|(_, response)| response.try_as_token()).unwrap_or_default();
            self.ask(&self.members, Request::Join { members: self.members.clone(), id }).await?;
        }
        let (ranks, works) = (self.step.ranks(), self.step.cases.iter().map(|case| case.work.clone()).collect());
        let mut tokens = tokens_in(self.ask(ranks, Request::Open(works)).await?);
        loop {
            tokens = tokens_in(self.ask(ranks, Request::Connect(tokens)).await?);
            if tokens.is_empty() {
                return Ok(());
            }
        }
    }

    async fn release(&mut self, step: &InFlight, has_failed: bool) -> Result<(), Halt> {
        if !std::mem::take(&mut self.is_connected) {
            return Ok(());
        }
        self.deadline = Instant::now() + self.method.timeout;
        let after = self.executor.communicators.borrow_mut().after_step(&self.members, has_failed);
        match self.ask(&step.ranks, Request::Release(after)).await {
            Ok(_) => Ok(()),
            Err(Trouble::Stalled(stall)) => Err(Halt::hang(&stall, step, self.executor.shared)),
            Err(Trouble::Failed(failure)) => Ok(self.executor.shared.note(Entry::Incident(step.incident(
                IncidentKind::Error,
                Vec::new(),
                vec![failure.message],
            )))?),
        }
    }

    async fn measure(&mut self, batch: &[usize]) -> Result<Vec<Measurement>, Stall> {
        if let Err(failure) = survive(self.connect().await)? {
            return Ok(self.all_failed(batch, &failure));
        }
        if self.method.only_connect {
            let outcome = survive(self.run_once(batch[0]).await)?;
            return Ok(outcome.err().map(|failure| self.all_failed(batch, &failure)).unwrap_or_default());
        }
        let (mut measurements, mut trials) = (Vec::new(), Vec::new());
        for &index in batch {
            let ranks = self.step.cases[index].work.ranks();
            if self.step.cases[index].parts().is_empty() {
                trials.push(Trial { index, samples: survive(self.warm_up(index, &ranks).await)?, ranks });
            } else {
                measurements.extend(together::measure(self, index).await?);
            }
        }
        match self.method.sweep {
            Some(sweep) => self.sample_as_nccl_tests(&mut trials[0], sweep).await?,
            None => self.sample_in_turn(&mut trials).await?,
        }
        let checks = self.method.sweep.map_or(1, |sweep| sweep.check);
        for mut trial in trials {
            for _ in 0..checks {
                let Ok(samples) = &trial.samples else { break };
                if let Err(failure) = survive(self.check(trial.index, &trial.ranks, samples.iterations).await)? {
                    trial.samples = Err(failure);
                }
            }
            let (suite, case) = (self.step.suite, &self.step.cases[trial.index]);
            measurements.push(match &trial.samples {
                Ok(samples) => Measurement { unchecked: checks == 0, ..samples.measurement(suite, case) },
                Err(failure) => failed(case.measurement(suite, failure.status), failure),
            });
        }
        Ok(measurements)
    }

    async fn time(&self, index: usize, ranks: &[Rank], iterations: u32) -> Result<Vec<Timing>, Trouble> {
        let responses = self.ask(ranks, Request::Time { index, iterations }).await?;
        usable_timings(responses.into_iter().map(|(_, response)| response)).map_err(Trouble::Failed)
    }

    async fn run_once(&self, index: usize) -> Result<(), Trouble> {
        let ranks = self.step.cases[index].work.ranks();
        self.ask(&ranks, Request::Prepare(index)).await?;
        self.time(index, &ranks, 1).await.map(drop)
    }

    async fn warm_up(&self, index: usize, ranks: &[Rank]) -> Result<Samples, Trouble> {
        let methods = self.ask(ranks, Request::Prepare(index)).await?.into_iter();
        let mut methods = methods.filter_map(|(_, response)| response.try_as_method());
        let mut samples = Samples::new(methods.find(|method| !method.is_empty()));
        if let Some(sweep) = self.method.sweep {
            if sweep.warmup_iters > 0 {
                self.time(index, ranks, sweep.warmup_iters).await?;
            }
            return Ok(samples);
        }
        // The first operation is cold, so it sizes only the warm-up, and that sizes the samples.
        for _ in 0..2 {
            let timings = self.time(index, ranks, samples.iterations).await?;
            samples.calibrate(combine(&timings, Average::Longest), &self.method.effort);
        }
        Ok(samples)
    }

    /// Takes a sample of each case in turn, until each has enough.
    async fn sample_in_turn(&self, trials: &mut [Trial]) -> Result<(), Stall> {
        let on_one_host = {
            let journal = self.executor.shared.journal();
            self.step.ranks().iter().map(|rank| &journal.record().devices[*rank].id.host).all_equal()
        };
        let wants_more =
            |trial: &Trial| trial.samples.as_ref().is_ok_and(|samples| !samples.suffice(&self.method.effort));
        while trials.iter().any(wants_more) {
            for trial in trials.iter_mut().filter(|trial| wants_more(trial)) {
                let Ok(samples) = &mut trial.samples else { continue };
                let start = self.now();
                match survive(self.time(trial.index, &trial.ranks, samples.iterations).await)? {
                    Ok(timings) => {
                        samples.spent_seconds += self.now() - start;
                        samples.add(&self.step.cases[trial.index].work, &timings, on_one_host && self.method.is_real);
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
            for _ in 0..sweep.iters.min(MAX_SINGLE_OPERATIONS) {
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
        self.ask(ranks, Request::Prime(index)).await?;
        self.time(index, ranks, if consumes_input { 1 } else { iterations }).await?;
        self.ask(ranks, Request::Check(index)).await.map(drop)
    }
}

/// A measurement without a value, with the reason.
pub fn failed(blank: Measurement, failure: &Failure) -> Measurement {
    Measurement { error: Some(failure.message.clone()), cause: failure.cause, ..blank }
}

pub fn usable_timings(responses: impl IntoIterator<Item = Response>) -> Result<Vec<Timing>, Failure> {
    let timings = responses.into_iter().filter_map(Response::try_as_timings).concat();
    if timings.is_empty() || timings.iter().any(|timing| !timing.seconds.is_finite()) {
        return Err(Failure::error("the backend reported no usable time"));
    }
    Ok(timings)
}

fn tokens_in(responses: Responses) -> BTreeMap<Rank, Token> {
    let tokens = responses.into_iter().filter_map(|(rank, response)| Some((rank, response.try_as_token()?)));
    tokens.filter(|(_, token)| !token.is_empty()).collect()
}

/// A measurement as a line of the log.
fn in_words(measurement: &Measurement) -> String {
    let result = match (measurement.value, measurement.unit) {
        (Some(value), Some(unit)) => format!("{} {unit} from {} samples", figure(value), measurement.samples_us.len()),
        _ => format!("{}: {}", measurement.status, measurement.error.as_deref().unwrap_or_default()),
    };
    let work = measurement.work_name().unwrap_or_else(|| measurement.bytes.to_string());
    format!("{} on {:?}, {work}: {result}", measurement.suite, measurement.ranks)
}

/// A failure spoils one case, but a stall ends the job.
fn survive<T>(result: Result<T, Trouble>) -> Result<Result<T, Failure>, Stall> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Trouble::Failed(failure)) => Ok(Err(failure)),
        Err(Trouble::Stalled(stall)) => Err(stall),
    }
}
