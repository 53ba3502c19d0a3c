//! Runs steps on the ranks, and recovers when one fails: it puts the failure on record and replaces the workers.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::Halt;
use super::communicators::Communicators;
use super::executor::Task;
use super::phase::{Phase, to_each};
use super::progress::Progress;
use super::sensors::Sensors;
use super::shared_journal::SharedJournal;
use super::stall::Stall;
use super::step::{Method, Setback, StepContext, StepRun, Trial};
use super::workers::Workers;
use crate::folder::Entry;
use crate::plan::{Effort, Step, costs};
use crate::ranks::{Coordinator, Fate, Reply, Request, RequestGroup, WorkerSetup};
use crate::record::{Incident, IncidentKind, Operation, Reach, Status, StepKind, Suite, Workaround};
use crate::retry::{History, Policy, Successes};
use crate::telemetry::Load;
use crate::units::{Rank, named_ranks};

/// How often the journal hears from the other hosts' sensors, and of the time that has passed.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Runner<'a> {
    coordinator: &'a mut Coordinator,
    pub context: StepContext<'a>,
    pub workers: Workers,
    pub progress: Progress,
    /// The ranks of each socket.
    sockets: Vec<Vec<Rank>>,
    sensors: Sensors,
    last_report: Instant,
    /// The suite in progress, and the time on the clock up to which the journal knows of its seconds.
    timed: (Option<Suite>, f64),
}

impl<'a> Runner<'a> {
    pub fn new(
        coordinator: &'a mut Coordinator,
        shared: &'a SharedJournal,
        workers: Workers,
        progress: Progress,
    ) -> Self {
        let journal = shared.lock();
        let (record, graph) = (journal.record(), journal.record().graph());
        let communicators =
            if record.on_cpus() { Communicators::default() } else { Communicators::for_gpus(record.device_ids()) };
        let mut working = Successes::default();
        for done in record.measurements.iter().filter(|done| done.status == Status::Ok) {
            working.add(StepKind::new(done.suite, done.bytes, Reach::of(done.suite, &done.ranks, &graph)), &done.ranks);
        }
        let is_near = |a: &Rank, b: &Rank| Reach::of(Suite::Pairs, &[*a, *b], &graph) == Reach::OneSocket;
        let sockets = graph.topology_order().chunk_by(is_near).map(<[Rank]>::to_vec).collect();
        let context = StepContext {
            journal: shared,
            settings: journal.settings().clone(),
            graph,
            executor: Default::default(),
            communicators: communicators.into(),
            finished: Default::default(),
            working: RefCell::new(working),
            filed: Default::default(),
            messages: Default::default(),
            samplers: Vec::new(),
        };
        Self {
            coordinator,
            context,
            workers,
            progress,
            sockets,
            sensors: Sensors::default(),
            last_report: Instant::now(),
            timed: (None, 0.0),
        }
    }

    /// Whether one worker drives every card and has died before. Its death says nothing of which card was at fault,
    /// unless the cards work apart.
    pub fn has_lost_a_shared_worker(&self) -> bool {
        let is_crash = |incident: &Incident| incident.kind == IncidentKind::WorkerCrash;
        self.coordinator.has_one_worker() && self.context.journal.lock().record().incidents.iter().any(is_crash)
    }

    /// Seconds since the job began: virtual ones in the simulator.
    pub fn now(&self) -> f64 {
        self.coordinator.now()
    }

    /// Starts the sensors, and puts on record the cards that could not be opened.
    pub fn start(&mut self) -> Result<(), Halt> {
        self.sensors = Sensors::start(self.coordinator, self.context.journal, &self.context.graph.ranks_in_use())?;
        self.context.samplers = self.sensors.samplers();
        self.record_losses()
    }

    /// Ends the workers and the sensors. After a halt only rank 0's own can still be asked.
    pub fn stop(&mut self, is_halted: bool) -> Result<(), Halt> {
        self.count_seconds_for(None)?;
        if is_halted {
            return self.sensors.gather_here(self.coordinator, self.context.journal, true);
        }
        self.sensors.gather(self.coordinator, self.context.journal, true)?;
        self.workers.shut_down(self.coordinator, self.context.journal)?;
        self.record_losses()
    }

    /// Asks the retry policy, as the run's history stands.
    pub fn with_policy<T>(&self, ask: impl FnOnce(&Policy) -> T) -> T {
        let (incidents, working) =
            (self.context.journal.lock().record().incidents.clone(), self.context.working.borrow());
        ask(&Policy::new(History {
            incidents: &incidents,
            working: &working,
            sockets: &self.sockets,
            lost: &self.workers.lost,
            available: &self.workers.available,
        }))
    }

    /// Runs steps that share no rank at the same time. Returns what is left of each one that failed, by its place in
    /// `steps`. By then their workers have been replaced.
    pub fn run_steps(&mut self, steps: &[Step], method: Method) -> Result<Vec<(usize, Option<Step>)>, Halt> {
        let mut setbacks = self.drive(steps, Method { among_others: steps.len() > 1, ..method })?;
        if self.coordinator.has_one_worker() {
            join_crashes(&mut setbacks);
        }
        let (mut ranks, mut rests) = (Vec::new(), Vec::new());
        for Setback { slot, incident, rest, .. } in setbacks {
            let what = match incident.kind {
                IncidentKind::Hang => "hung",
                IncidentKind::WorkerCrash => "lost a worker",
                _ => "failed",
            };
            self.progress.say(format_args!("  {} {what}. Going on with new workers.", incident.step));
            incident.evidence.iter().for_each(|line| log::info!("{line}"));
            ranks.extend(steps[slot].ranks());
            self.context.journal.append(Entry::Failed { slot, incident })?;
            rests.push((slot, rest));
        }
        if !rests.is_empty() {
            self.context.journal.lock().sync()?;
            self.replace_workers(ranks)?;
        }
        self.record_what_is_left_out()?;
        if self.last_report.elapsed() > REPORT_INTERVAL {
            self.report()?;
        }
        Ok(rests)
    }

    fn drive(&mut self, steps: &[Step], method: Method) -> Result<Vec<Setback>, Halt> {
        let Self { coordinator, context, progress, sensors, .. } = self;
        let context = &*context;
        let task = |(slot, step)| Box::pin(StepRun::new(context, slot, step, method).run()) as Task<_>;
        let setbacks = context.executor.drive(steps.iter().enumerate().map(task).collect(), |asked| {
            show_progress(context, progress);
            // The whole host may die in what comes next. A simulation cannot take it down, so it is only charged.
            if !coordinator.is_simulated() {
                context.journal.lock().sync()?;
            } else if context.journal.lock().take_unsynced() {
                coordinator.charge(costs::JOURNAL_SYNC);
            }
            let working = asked.iter().flat_map(|(slot, group)| load_of(&steps[*slot], group)).collect_vec();
            sensors.set_load(coordinator, &working);
            let outcomes = coordinator.exchange(asked.into_iter().map(|(_, group)| group).collect());
            coordinator.check_virtual_time()?;
            Ok(outcomes)
        })?;
        show_progress(context, progress);
        sensors.set_load(coordinator, &[]);
        let setbacks: Vec<Setback> = setbacks.into_iter().flatten().collect();
        if setbacks.iter().any(|setback| setback.has_silent_rank || !self.workers.can_be_replaced(self.coordinator)) {
            // Here an error that left others waiting is a hang too, since nothing can free them.
            let incidents = setbacks.into_iter().map(|setback| setback.incident);
            return Err(Halt::Hang(
                incidents.map(|incident| Incident { kind: IncidentKind::Hang, ..incident }).collect(),
            ));
        }
        Ok(setbacks)
    }

    /// Runs the steps of a trial, and returns how any of them hung or crashed. Their workers must then be replaced.
    pub fn try_steps(
        &mut self,
        steps: &[Step],
        effort: Effort,
        only_connect: bool,
        trial: &Trial,
    ) -> Result<Vec<Incident>, Halt> {
        let (workarounds, among_others) = (&self.workers.in_force.clone(), steps.len() > 1);
        let method =
            Method { effort, merge: &|_, new| new, only_connect, workarounds, among_others, trial: Some(trial) };
        let setbacks = self.drive(steps, method)?;
        setbacks.iter().try_for_each(|setback| self.context.journal.append(Entry::End { slot: setback.slot }))?;
        Ok(setbacks.into_iter().map(|setback| setback.incident).collect())
    }

    /// Gives these ranks fresh workers with this setup. Returns whether all their cards still answer.
    pub fn restart_with(&mut self, ranks: &[Rank], setup: WorkerSetup) -> Result<bool, Halt> {
        if self.workers.can_be_replaced(self.coordinator) {
            self.workers.trial = setup;
            self.replace_workers(ranks.to_vec())?;
        } else {
            let requests = to_each(ranks.iter().copied(), &Request::Configure(setup.variables));
            Phase::new("a change of settings", self.context.journal).ask(self.coordinator, requests)?;
        }
        Ok(ranks.iter().all(|rank| !self.workers.lost.contains(rank)))
    }

    /// What the library has logged on each rank since the last time. Ranks that share a worker share its log.
    pub fn take_logs(&mut self, ranks: &[Rank]) -> Result<BTreeMap<Rank, Rc<str>>, Halt> {
        let processes = if self.coordinator.has_one_worker() { &ranks[..1] } else { ranks };
        let phase = Phase::new("the reading of the library's log", self.context.journal);
        let replies = phase.ask_each(self.coordinator, to_each(processes.iter().copied(), &Request::TakeLog))?;
        let text = |reply: Reply| reply.try_as_answered()?.ok()?.try_as_log();
        let mut logs: BTreeMap<Rank, Rc<str>> =
            replies.into_iter().map(|(rank, reply)| (rank, text(reply).unwrap_or_default().into())).collect();
        let shared = logs.get(&ranks[0]).cloned().unwrap_or_default();
        ranks.iter().for_each(|rank| _ = logs.entry(*rank).or_insert(shared.clone()));
        Ok(logs)
    }

    /// All members of a communicator must have the same settings, so every worker gets them.
    pub fn use_workarounds(&mut self, workarounds: Vec<Workaround>) -> Result<(), Halt> {
        let settings = if workarounds.is_empty() { "no workaround".to_owned() } else { workarounds.iter().join(" ") };
        self.progress.say(format_args!("  Starting the workers again, with {settings}."));
        self.workers.in_force = workarounds;
        self.replace_workers(self.workers.live())
    }

    fn replace_workers(&mut self, mut ranks: Vec<Rank>) -> Result<(), Halt> {
        let phase = Phase::new("the replacement of workers", self.context.journal);
        if self.coordinator.has_one_worker() {
            ranks = self.workers.live();
        }
        // The other members of their communicators abort those. One that cannot is replaced too.
        loop {
            let others = self.context.communicators.borrow_mut().forget_ranks(&ranks);
            if others.is_empty() {
                break;
            }
            for (rank, reply) in phase.ask_each(self.coordinator, to_each(others, &Request::Forget(ranks.clone())))? {
                let Some(lost) = reply.try_as_lost() else { continue };
                ranks.push(rank);
                if matches!(lost.fate, Fate::Died(_)) {
                    let stall = Stall { lost: vec![(rank, lost)], ..Stall::default() };
                    self.workers.incidents.push(stall.incident(&phase.in_flight(), None));
                }
            }
        }
        ranks.sort_unstable();
        self.workers.replace(self.coordinator, &phase, &ranks)?;
        self.record_losses()
    }

    fn record_losses(&mut self) -> Result<(), Halt> {
        for incident in std::mem::take(&mut self.workers.incidents) {
            self.context.journal.append(Entry::Incident(incident))?;
        }
        self.record_what_is_left_out()
    }

    fn record_what_is_left_out(&mut self) -> Result<(), Halt> {
        let (now, before) =
            (self.with_policy(|policy| policy.left_out.clone()), self.context.journal.lock().record().left_out.clone());
        if now == before {
            return Ok(());
        }
        for card in now.cards.iter().filter(|card| !before.cards.contains(card)) {
            let card = self.context.journal.lock().record().describe_set_aside(*card);
            self.progress.say(format_args!("  Going on without {card}."));
        }
        let back =
            before.cards.iter().map(|card| card.rank).filter(|rank| now.cards.iter().all(|card| card.rank != *rank));
        let back = back.collect_vec();
        if !back.is_empty() {
            self.progress.say(format_args!("  Taking {} back: the failures now point elsewhere.", named_ranks(&back)));
        }
        for kind in now.kinds.iter().filter(|kind| !before.kinds.contains(kind)) {
            self.progress.say(format_args!("  Leaving out the other {kind}: none has worked."));
        }
        Ok(self.context.journal.append(Entry::LeftOut(now))?)
    }

    /// Puts the sensors' readings and the time so far on record.
    pub fn report(&mut self) -> Result<(), Halt> {
        self.last_report = Instant::now();
        self.count_seconds_for(self.timed.0)?;
        self.sensors.gather(self.coordinator, self.context.journal, false)
    }

    /// Counts the time from now on for this suite.
    pub fn enter_suite(&mut self, suite: Suite) -> Result<(), Halt> {
        if self.timed.0 == Some(suite) { Ok(()) } else { self.count_seconds_for(Some(suite)) }
    }

    fn count_seconds_for(&mut self, next: Option<Suite>) -> Result<(), Halt> {
        let now = self.now();
        let (suite, since) = std::mem::replace(&mut self.timed, (next, now));
        if suite.is_some() {
            self.context.journal.append(Entry::Seconds { suite, seconds: now - since })?;
        }
        Ok(())
    }
}

fn show_progress(context: &StepContext, progress: &mut Progress) {
    context.messages.take().into_iter().for_each(|line| progress.say(line));
    progress.add(&context.filed.take(), context.journal.lock().record());
    let times = context.journal.lock().record().burn.as_ref().map(|burn| (burn.seconds, burn.planned_seconds));
    if let Some((seconds, planned)) = times {
        progress.show_time("burn", seconds, planned);
    }
}

/// A worker that dies in several steps at once has crashed once, and none of the steps can be blamed for it.
fn join_crashes(setbacks: &mut [Setback]) {
    let all = setbacks.iter_mut().map(|setback| &mut setback.incident);
    let crashes = all.filter(|incident| incident.kind == IncidentKind::WorkerCrash).collect_vec();
    if crashes.len() < 2 {
        return;
    }
    let absent = crashes.iter().flat_map(|crash| crash.absent.clone()).sorted().collect_vec();
    for crash in crashes {
        (crash.id, crash.absent) = (None, absent.clone());
    }
}

/// The ranks that these requests put under load.
fn load_of(step: &Step, group: &RequestGroup) -> Vec<(Rank, Load)> {
    let load = if matches!(step.suite.operation(), Operation::Gemm | Operation::Burn) {
        Load::Compute
    } else {
        Load::Transfer
    };
    let timed = group.requests.iter().filter(|(_, request)| request.is_load());
    timed.map(|(rank, _)| (*rank, load)).collect()
}
