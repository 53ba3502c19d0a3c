//! Hangs, crashes and interruptions.

use itertools::Itertools;

use crate::record::{Finding, Incident, IncidentKind, Kind, Record, Severity};

pub fn findings(record: &Record) -> Vec<Finding> {
    // A step that hung in two attempts is one finding, told by its last attempt.
    let latest =
        record.incidents.iter().rev().unique_by(|incident| (incident.kind as u8, &incident.step)).collect_vec();
    let (errors, others): (Vec<_>, Vec<_>) =
        latest.into_iter().rev().partition(|incident| incident.kind == IncidentKind::Error);
    others.into_iter().map(|incident| finding(record, incident)).chain(other_errors(&errors)).collect()
}

fn finding(record: &Record, incident: &Incident) -> Finding {
    let step = &incident.step;
    let absent = incident.absent.iter().map(|rank| record.describe(*rank)).join(", ");
    let is_abandoned =
        record.incidents.iter().any(|other| other.kind == IncidentKind::Abandoned && other.step == *step);
    let retry = record
        .retry_command()
        .filter(|_| !record.missing.is_empty() && !is_abandoned)
        .map(|command| format!("Finish the run with `{command}`"));
    let (kind, severity, summary, advice) = match incident.kind {
        IncidentKind::Hang => {
            let who = if absent.is_empty() {
                "No single rank can be blamed".to_owned()
            } else {
                format!("Never arrived: {absent}")
            };
            let (severity, sequel) = match (incident.completed_later, &incident.workaround) {
                (true, Some(workaround)) => (Severity::Warn, format!(" It then completed with {workaround}.")),
                (true, None) => {
                    (Severity::Fail, " It completed when tried again, so the fault is intermittent.".to_owned())
                }
                (false, _) => (Severity::Fail, String::new()),
            };
            let hint = match (&incident.workaround, record.workaround_to_try()) {
                (Some(workaround), _) => {
                    format!("Set {workaround} for real workloads too, until the library is fixed.")
                }
                (None, Some(_)) => "A known workaround may fit; results measured under it are labelled.".to_owned(),
                (None, None) => {
                    "Look in `dmesg` for a reset or a bus error, or raise --timeout if the step is only slow."
                        .to_owned()
                }
            };
            (
                Kind::Hang,
                severity,
                format!("The run hung in {step}. {who}.{sequel}"),
                std::iter::once(hint).chain(retry).join(" "),
            )
        }
        IncidentKind::Abandoned if !incident.completed_later => {
            let advice = "Run that step alone, with `collbench monitor` and `dmesg -w` beside it, to see what it does to the machine.";
            (
                Kind::Interrupted,
                Severity::Warn,
                format!("Skipped {step}, which had ended the run twice."),
                advice.to_owned(),
            )
        }
        _ => {
            let died = if absent.is_empty() { String::new() } else { format!(" Dead or stopped: {absent}.") };
            let (is_whole, crashed) = (record.missing.is_empty(), incident.kind == IncidentKind::Crash);
            let severity = if is_whole && !crashed { Severity::Info } else { Severity::Warn };
            let what = if crashed { "crashed" } else { "was cut short" };
            let sequel = if is_whole { " It was resumed." } else { "" };
            (Kind::Interrupted, severity, format!("The run {what} in {step}.{died}{sequel}"), retry.unwrap_or_default())
        }
    };
    let pairs = match incident.group[..] {
        [a, b] if kind == Kind::Hang => vec![[a, b], [b, a]],
        _ => Vec::new(),
    };
    Finding {
        ranks: incident.absent.clone(),
        pairs,
        evidence: incident.evidence.clone(),
        advice,
        ..Finding::new(kind, severity, summary)
    }
}

fn other_errors(incidents: &[&Incident]) -> Option<Finding> {
    let more = if incidents.len() > 1 { format!(", and in {} more steps", incidents.len() - 1) } else { String::new() };
    let summary = format!("There was an error in {}{more}.", incidents.first()?.step);
    Some(Finding {
        evidence: incidents
            .iter()
            .flat_map(|incident| incident.evidence.clone())
            .unique()
            .take(super::MAX_EVIDENCE)
            .collect(),
        advice: "Look in `dmesg` for a reset or a bus error at that time.".to_owned(),
        ..Finding::new(Kind::Error, Severity::Fail, summary)
    })
}
