//! A journal's entries, and the state of a run that they add up to.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use crate::plan::Settings;
use crate::record::telemetry::Batch;
use crate::record::{Incident, IncidentKind, Measurement, Record, Status, Suite};
use crate::units::{Bytes, Rank};

const UNEXPLAINED_END: &str =
    "The journal ends in this step: the job was killed, the host went down, or it is still running.";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    /// The first line, and again once the ranks have found their devices.
    Start {
        record: Box<Record>,
        settings: Box<Settings>,
    },
    Resumed {
        at: String,
        variables: BTreeMap<String, String>,
        resume_command: String,
    },
    /// Identifies the boot of rank 0's host, so that a resumed run can tell that the host went down.
    Boot(String),
    /// How many measurements each suite should yield.
    Planned(BTreeMap<Suite, usize>),
    /// `slot` tells apart steps that run at the same time.
    Begin {
        slot: usize,
        step: InFlight,
    },
    /// Each replaces any earlier measurement of the same thing.
    Measured(Vec<Measurement>),
    End {
        slot: usize,
    },
    Incident(Incident),
    Versions(BTreeMap<String, String>),
    /// Variables that collbench has set for its own processes, and a sentence that says why.
    Variables {
        set: BTreeMap<String, String>,
        note: String,
    },
    /// More time that a suite has taken, or without one, the start-up.
    Seconds {
        suite: Option<Suite>,
        seconds: f64,
    },
    Telemetry(Batch),
    /// Seconds of soak so far.
    Soaked(f64),
    Finished,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InFlight {
    pub name: String,
    pub suite: Option<Suite>,
    pub ranks: Vec<Rank>,
    pub bytes: Option<Bytes>,
}

impl InFlight {
    /// A part of the run that measures nothing, such as the start-up.
    pub fn phase(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    pub fn incident(&self, kind: IncidentKind, absent: Vec<Rank>, evidence: Vec<String>) -> Incident {
        let Self { name: step, suite, ranks: group, bytes } = self.clone();
        Incident { suite, group, bytes, absent, ..Incident::new(kind, step, evidence) }
    }
}

pub struct RunState {
    record: Record,
    pub(super) settings: Settings,
    by_key: HashMap<String, usize>,
    planned: BTreeMap<Suite, usize>,
    in_flight: BTreeMap<usize, InFlight>,
    boot: Option<String>,
    soaked: f64,
    finished: bool,
    ends_in_incident: bool,
}

impl RunState {
    pub(super) fn new(record: Record, settings: Settings) -> Self {
        Self {
            record: Record { journal_entries: 1, ..record },
            settings,
            by_key: HashMap::new(),
            planned: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            boot: None,
            soaked: 0.0,
            finished: false,
            ends_in_incident: false,
        }
    }

    pub(super) fn apply(&mut self, entry: Entry) {
        self.record.journal_entries += 1;
        self.ends_in_incident = matches!(entry, Entry::Incident(_));
        match entry {
            Entry::Start { record, settings } => {
                let incidents = std::mem::take(&mut self.record.incidents);
                self.record = Record { incidents, journal_entries: self.record.journal_entries, ..*record };
                self.settings = *settings;
                self.by_key.clear();
            }
            Entry::Resumed { at, variables, resume_command } => {
                let cut_short = self.cut_short();
                self.record.incidents.extend(cut_short);
                self.record.notes.push(format!("Resumed at {at}."));
                (self.record.variables, self.record.resume_command) = (variables, Some(resume_command));
                self.record.own_variables.clear();
                self.in_flight.clear();
                self.finished = false;
            }
            Entry::Boot(id) => {
                let has_restarted = self.boot.replace(id.clone()).is_some_and(|before| before != id);
                let unexplained = self
                    .record
                    .incidents
                    .iter_mut()
                    .rev()
                    .take_while(|incident| incident.evidence == [UNEXPLAINED_END]);
                for incident in unexplained.filter(|incident| has_restarted && !incident.completed_later) {
                    incident.kind = IncidentKind::Crash;
                    incident.evidence =
                        vec!["The journal ends in this step, and the host has restarted since.".to_owned()];
                }
            }
            Entry::Planned(counts) => self.planned = counts,
            Entry::Begin { slot, step } => {
                self.complete(slot);
                self.in_flight.insert(slot, step);
            }
            Entry::End { slot } => self.complete(slot),
            Entry::Measured(measurements) => {
                measurements.into_iter().for_each(|measurement| self.file_away(measurement))
            }
            Entry::Incident(incident) => {
                if incident.kind.ends_the_job() {
                    self.in_flight.clear();
                }
                self.record.incidents.push(incident);
            }
            Entry::Versions(versions) => self.record.versions.extend(versions),
            Entry::Variables { set, note } => {
                self.record.variables.extend(set.clone());
                self.record.own_variables.extend(set);
                if !self.record.notes.contains(&note) {
                    self.record.notes.push(note);
                }
            }
            Entry::Seconds { suite: Some(suite), seconds } => *self.record.seconds.entry(suite).or_default() += seconds,
            Entry::Seconds { suite: None, seconds } => self.record.start_up_seconds += seconds,
            Entry::Telemetry(batch) => self.record.telemetry.absorb(&batch),
            Entry::Soaked(seconds) => self.soaked = seconds,
            Entry::Finished => self.finished = true,
        }
    }

    fn file_away(&mut self, measurement: Measurement) {
        let measurements = &mut self.record.measurements;
        let index = *self.by_key.entry(measurement.key()).or_insert(measurements.len());
        match measurements.get_mut(index) {
            Some(earlier) => *earlier = measurement,
            None => measurements.push(measurement),
        }
    }

    fn complete(&mut self, slot: usize) {
        let Some(step) = self.in_flight.remove(&slot) else { return };
        let workaround = step.suite.and_then(|suite| self.record.workaround_in_force(suite));
        let earlier =
            self.record.incidents.iter_mut().filter(|incident| incident.step == step.name && !incident.completed_later);
        for incident in earlier.filter(|incident| incident.kind != IncidentKind::Error) {
            (incident.completed_later, incident.workaround) = (true, workaround.clone());
        }
    }

    fn cut_short(&self) -> Vec<Incident> {
        let steps = self.in_flight.values();
        steps
            .map(|step| step.incident(IncidentKind::Interrupted, Vec::new(), vec![UNEXPLAINED_END.to_owned()]))
            .collect()
    }

    /// The record as it stands, without what [`Self::snapshot`] adds.
    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &InFlight> {
        self.in_flight.values()
    }

    pub fn ends_in_incident(&self) -> bool {
        self.ends_in_incident
    }

    pub fn soaked_seconds(&self) -> f64 {
        self.soaked
    }

    pub fn find(&self, key: &str) -> Option<&Measurement> {
        self.by_key.get(key).map(|index| &self.record.measurements[*index])
    }

    /// The record as if the run ended now: with the steps in flight, and all that is missing.
    pub fn snapshot(&self) -> Record {
        let mut record = self.record.clone();
        record.incidents.extend(self.cut_short());
        for (suite, planned) in &self.planned {
            let done = self.record.suite(*suite).filter(|measurement| measurement.status != Status::Timeout).count();
            if done < *planned {
                record.missing.push(format!("{suite}: {} of {planned} measurements", planned - done));
            }
        }
        if self.soaked > 0.0 {
            let cycles = record.measurements.iter().filter_map(|entry| Some(entry.history.as_ref()?.cycles)).max();
            record.notes.push(format!("Soaked for {:.0} s, in {} cycles.", self.soaked, cycles.unwrap_or(1)));
        }
        if !self.finished && record.missing.is_empty() {
            record.missing.push("the end of the run".to_owned());
        }
        record
    }
}
