//! A plan from start to end: what is still missing, then the suspects again, and for a soak all of it over and over.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::executor::{StepExecutor, Task};
use super::phase::Phase;
use super::progress::Progress;
use super::shared_journal::SharedJournal;
use super::step::{Merge, Method, StepRun, fatal_attempts};
use super::{Halt, repeats};
use crate::diagnose;
use crate::folder::Entry;
use crate::plan::{BackendKind, Case, Effort, Plan, Settings, Step, SuitePlan, costs};
use crate::ranks::{Coordinator, Request, Response};
use crate::record::telemetry::Batch;
use crate::record::{Measurement, Origin, Status, Suite};
use crate::telemetry::{Assignment, Sampler};
use crate::topology::source::sysfs_folder;
use crate::units::Rank;

/// A suspect is measured until it clears itself, or this often.
const MAX_PASSES: usize = 3;
const MAX_PASSES_ON_CPUS: usize = 5;
/// On CPUs, measuring suspects again may take twice as long as their suite did, or this long.
const MIN_RECHECK_TIME: Duration = Duration::from_secs(3);
/// How many lines of progress a soak leaves in a log.
const SOAK_LINES: f64 = 20.0;
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Schedule<'a> {
    coordinator: &'a mut Coordinator,
    executor: StepExecutor<'a>,
    settings: Settings,
    is_real: bool,
    /// The first rank of each host.
    reporters: Vec<Rank>,
    last_report: Instant,
    /// The suite in progress, and the time on the clock up to which the journal knows of its seconds.
    timed: (Option<Suite>, f64),
    /// Of this host. It is not a rank's, so that what it saw survives that rank's hang.
    sampler: Option<Sampler>,
    progress: Progress,
}

impl<'a> Schedule<'a> {
    pub fn new(coordinator: &'a mut Coordinator, shared: &'a SharedJournal, mut progress: Progress) -> Self {
        let executor = StepExecutor::new(shared);
        let journal = shared.journal();
        let record = journal.record();
        progress.tells_sizes = journal.settings().backend != BackendKind::Sim;
        Self {
            coordinator,
            executor,
            settings: journal.settings().clone(),
            is_real: record.origin == Origin::Measured,
            reporters: record.devices.iter().unique_by(|device| &device.id.host).map(|device| device.rank).collect(),
            last_report: Instant::now(),
            timed: (None, 0.0),
            sampler: None,
            progress,
        }
    }

    /// `start_up` is the time that the job has taken so far.
    pub fn run(&mut self, plan: &Plan, start_up: Duration) -> Result<(), Halt> {
        let seconds = if self.settings.backend == BackendKind::Sim { costs::START_UP } else { start_up.as_secs_f64() };
        self.executor.shared.note(Entry::Seconds { suite: None, seconds })?;
        self.start_samplers()?;
        let outcome = self.measure(plan).and(self.count_seconds_for(None));
        let last = self.sampler.take().map(Sampler::finish).unwrap_or_default();
        outcome.and(self.note_telemetry(last))
    }

    /// Measures each case once, and no suspect again.
    pub fn run_once(&mut self, plan: &Plan) -> Result<(), Halt> {
        plan.suites.iter().try_for_each(|suite| self.measure_missing(suite))?;
        self.count_seconds_for(None)
    }

    /// Puts the time of the suite in progress on record, and counts from now on for `next`.
    fn count_seconds_for(&mut self, next: Option<Suite>) -> Result<(), Halt> {
        let now = self.executor.clock.now();
        let (suite, since) = std::mem::replace(&mut self.timed, (next, now));
        if suite.is_some() {
            self.executor.shared.note(Entry::Seconds { suite, seconds: now - since })?;
        }
        Ok(())
    }

    fn start_samplers(&mut self) -> Result<(), Halt> {
        let folder = sysfs_folder(self.settings.topology.as_deref()).map(PathBuf::from);
        if self.settings.backend == BackendKind::Host || (self.settings.backend == BackendKind::Sim && folder.is_none())
        {
            return Ok(());
        }
        let devices = self.executor.shared.journal().record().device_ids();
        for rank in self.reporters.clone() {
            let host = devices[rank].host.clone();
            let gpus = devices.iter().filter(|device| device.host == host).filter_map(|device| device.bus_id).collect();
            let assignment = Assignment { folder: folder.clone(), host, gpus };
            match rank {
                0 => self.sampler = Some(Sampler::start(assignment)),
                _ => drop(self.between_steps("the start of telemetry", &[rank], Request::Watch(assignment))?),
            }
        }
        Ok(())
    }

    fn note_telemetry(&self, batches: Vec<Batch>) -> Result<(), Halt> {
        Ok(batches.into_iter().try_for_each(|batch| self.executor.shared.note(Entry::Telemetry(batch)))?)
    }

    fn measure(&mut self, plan: &Plan) -> Result<(), Halt> {
        let soaked_before = self.executor.shared.journal().soaked_seconds();
        self.executor.shared.note(Entry::Boot(crate::os::boot_id()))?;
        self.executor.shared.note(Entry::Planned(plan.counts()))?;
        self.gather_reports()?;
        for (name, value) in &self.executor.shared.journal().record().own_variables {
            self.progress.say(format_args!("Note: using {name}={value}, and labelling the figures that it bears on."));
        }
        for problem in diagnose::stack::findings(self.executor.shared.journal().record()) {
            self.progress.say(format_args!("Note: {}. {}", problem.summary.trim_end_matches('.'), problem.advice));
        }
        for suite in &plan.suites {
            let (began, on_the_clock) = (Instant::now(), self.executor.clock.now());
            self.measure_missing(suite)?;
            self.recheck_suspects(suite, Instant::now() + MIN_RECHECK_TIME.max(2 * began.elapsed()))?;
            self.gather_reports()?;
            self.progress.suite_done(suite, Duration::from_secs_f64(self.executor.clock.now() - on_the_clock));
        }
        if let Some(duration) = self.settings.duration {
            self.soak(plan, duration.as_secs_f64(), soaked_before)?;
        }
        self.count_seconds_for(None)?;
        let everyone = (0..self.coordinator.size()).collect_vec();
        self.between_steps("the shutdown", &everyone, Request::Stop).map(drop)
    }

    fn measure_missing(&mut self, plan: &SuitePlan) -> Result<(), Halt> {
        self.count_seconds_for(Some(plan.suite))?;
        self.progress.count(plan.suite, plan.measurements());
        let untried = plan.rounds.iter().flat_map(|round| self.missing_in(round).0).collect_vec();
        let batches = self.executor.communicators.borrow().batches(&untried);
        // A sweep has few groups, and its first size may be the very one that hangs.
        for batch in batches.into_iter().filter(|_| plan.suite != Suite::Sweep) {
            self.run_steps(&batch, plan.effort, true, &|_, new| new)?;
        }
        for round in &plan.rounds {
            let (together, alone) = self.missing_in(round);
            self.progress.advance(cases_in(round) - cases_in(&together) - cases_in(&alone));
            for steps in std::iter::once(&together[..]).chain(alone.chunks(1)) {
                self.run_round(steps, plan.effort, &|_, new| new)?;
            }
        }
        Ok(())
    }

    /// What a round still lacks. Steps that were in flight together when a run died come second, to be retried one by
    /// one and so find the guilty one.
    fn missing_in(&self, round: &[Step]) -> (Vec<Step>, Vec<Step>) {
        let journal = self.executor.shared.journal();
        let is_missing = |key: &str| journal.find(key).is_none_or(|found| found.status == Status::Timeout);
        let steps = round.iter().filter_map(|step| only(step, is_missing));
        steps.partition(|step| fatal_attempts(&journal, step, &step.cases[0]) == 0)
    }

    fn recheck_suspects(&mut self, plan: &SuitePlan, until: Instant) -> Result<(), Halt> {
        let on_cpus = self.settings.backend == BackendKind::Host;
        let most_passes = if on_cpus { MAX_PASSES_ON_CPUS } else { MAX_PASSES };
        for _ in 1..most_passes {
            let suspects: Vec<Measurement> = {
                let journal = self.executor.shared.journal();
                let suspects = diagnose::suspects(journal.record(), plan.suite).into_iter();
                suspects.filter(|suspect| suspect.passes.len() < most_passes).cloned().collect()
            };
            if suspects.is_empty() {
                break;
            }
            log::info!("measuring {} suspects of {} again", suspects.len(), plan.suite);
            let keys: HashSet<String> = suspects.iter().map(Measurement::key).collect();
            // The other direction of a pair is measured along with the suspect, as its control.
            let again = |step: &Step| {
                let suspects = only(step, |key| keys.contains(key))?;
                Some(if step.suite.is_directed() { step.clone() } else { suspects })
            };
            let steps = if plan.suite == Suite::Gemm {
                suspects.iter().filter_map(Case::gemm_alone).map(|case| Step::new(plan.suite, vec![case])).collect_vec()
            } else {
                plan.steps().filter_map(again).collect_vec()
            };
            self.progress.count(format_args!("{}, suspects again", plan.suite), cases_in(&steps));
            for step in steps.chunks(1) {
                if on_cpus && Instant::now() > until {
                    return Ok(());
                }

                self.run_round(step, plan.effort.doubled(), &repeats::add_pass)?;
            }
        }
        Ok(())
    }

    fn soak(&mut self, plan: &Plan, seconds: f64, before: f64) -> Result<(), Halt> {
        let rounds = plan.suites.iter().flat_map(|suite| suite.rounds.iter().map(move |round| (round, suite)));
        let (mut noted, mut said) = (before, before);
        for (round, &SuitePlan { suite, effort, .. }) in rounds.cycle() {
            let soaked = before + self.executor.clock.now();
            if soaked >= seconds {
                break;
            }
            if self.timed.0 != Some(suite) {
                self.count_seconds_for(Some(suite))?;
            }
            if soaked - noted > REPORT_INTERVAL.as_secs_f64() {
                self.executor.shared.note(Entry::Soaked(soaked))?;
                noted = soaked;
            }
            self.progress.show("soak, seconds", soaked as usize, seconds as usize);
            if soaked - said >= seconds / SOAK_LINES {
                self.progress.say(format_args!("  soak {soaked:>12.0} of {seconds:.0} s"));
                said = soaked;
            }
            let doubts = repeats::Doubts::default();
            self.run_round(round, effort, &|earlier, new| doubts.add_cycle(earlier, new))?;
            for step in round.iter().filter_map(|step| only(step, |key| doubts.holds(key))).collect_vec().chunks(1) {
                self.run_round(step, effort.doubled(), &|earlier, new| doubts.add_cycle(earlier, new))?;
            }
        }
        self.executor.shared.note(Entry::Soaked(seconds))?;
        self.gather_reports()
    }

    fn run_round(&mut self, steps: &[Step], effort: Effort, merge: Merge) -> Result<(), Halt> {
        self.run_steps(steps, effort, false, merge)
    }

    fn run_steps(&mut self, steps: &[Step], effort: Effort, only_connect: bool, merge: Merge) -> Result<(), Halt> {
        let Settings { timeout, sweep, .. } = &self.settings;
        let method =
            Method { effort, timeout: *timeout, sweep: sweep.as_ref(), only_connect, is_real: self.is_real, merge };
        let task = |(slot, step)| Box::pin(StepRun::new(&self.executor, slot, step, &method).run()) as Task;
        self.executor.drive(self.coordinator, steps.iter().enumerate().map(task).collect(), &mut self.progress)?;
        self.note_telemetry(self.sampler.iter().flat_map(Sampler::drain).collect())?;
        if self.last_report.elapsed() > REPORT_INTERVAL { self.gather_reports() } else { Ok(()) }
    }

    fn gather_reports(&mut self) -> Result<(), Halt> {
        self.last_report = Instant::now();
        self.count_seconds_for(self.timed.0)?;
        let responses = self.between_steps("the hosts' reports", &self.reporters.clone(), Request::Report)?;
        for report in responses.into_iter().filter_map(Response::try_as_report) {
            self.note_telemetry(report.telemetry)?;
            let mut journal = self.executor.shared.journal();
            if report.versions.keys().any(|name| !journal.record().versions.contains_key(name)) {
                journal.append(Entry::Versions(report.versions))?;
            }
        }
        Ok(())
    }

    fn between_steps(&mut self, name: &str, ranks: &[Rank], request: Request) -> Result<Vec<Response>, Halt> {
        let requests = ranks.iter().map(|rank| (*rank, request.clone())).collect();
        Phase { name, shared: self.executor.shared, timeout: self.settings.timeout }.ask(self.coordinator, requests)
    }
}

fn cases_in(steps: &[Step]) -> usize {
    steps.iter().map(Step::measurements).sum()
}

/// The step with only the cases whose keys are wanted, if any are.
fn only(step: &Step, is_wanted: impl Fn(&str) -> bool) -> Option<Step> {
    let wanted = |case: &&Case| case.measurements(step.suite, Status::Ok).iter().any(|blank| is_wanted(&blank.key()));
    let cases = step.cases.iter().filter(wanted).cloned().collect_vec();
    (!cases.is_empty()).then(|| Step::new(step.suite, cases))
}
