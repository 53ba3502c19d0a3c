//! Measurements that gave no number: wrong data, errors and missing peer access.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::{MAX_EVIDENCE, pairs_of, rank_in_all};
use crate::known_causes;
use crate::record::{Cause, Finding, Kind, Measurement, Origin, Record, Severity, Status};
use crate::units::{Rank, counted, named_ranks, rank_list};

pub fn findings(record: &Record) -> Vec<Finding> {
    let with =
        |status, cause| record.measurements.iter().filter(|m| m.status == status && m.cause == cause).collect_vec();
    let wrong_data = "Do not use this machine until the cause is found. Check the IOMMU and ACS settings with `collbench doctor`, \
                      look in `dmesg` for bus and memory errors, and swap any card that is named.";
    let error = "Read the first error, since later ones may follow from it, and look in `dmesg` for a reset.";
    let (ipc_errors, other_errors): (Vec<_>, Vec<_>) = record
        .measurements
        .iter()
        .filter(|measurement| measurement.status == Status::Error)
        .partition(|measurement| measurement.cause == Some(Cause::Ipc) || names_ipc(measurement));
    [
        failure(record, &with(Status::WrongData, None), Kind::WrongData, "Wrong data", wrong_data),
        failure(record, &other_errors, Kind::Error, "An error", error),
        failure(record, &ipc_errors, Kind::IpcFailure, "An IPC failure", known_causes::IPC.advice),
        no_peer_access(record, &with(Status::Unsupported, Some(Cause::NoPeerAccess))),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn names_ipc(measurement: &Measurement) -> bool {
    let cause = measurement.error.as_deref().and_then(known_causes::find);
    cause.is_some_and(|(_, cause)| cause.kind == Kind::IpcFailure)
}

fn failure(record: &Record, failed: &[&Measurement], kind: Kind, what: &str, advice: &str) -> Option<Finding> {
    failed.first()?;
    let suites = failed.iter().map(|measurement| measurement.suite).sorted().dedup().join(", ");
    let ranks = culprits(record, failed);
    let who = match ranks[..] {
        [] => String::new(),
        [rank] => format!(", all with {}", record.describe(rank)),
        _ => format!(", on {}", named_ranks(&ranks)),
    };
    let line = |measurement: &&Measurement| {
        let at = match &measurement.gemm {
            Some(spec) => format!(", {spec}"),
            None if measurement.bytes.0 > 0 => format!(" at {}", measurement.bytes),
            None => String::new(),
        };
        let cause = measurement.error.as_deref().unwrap_or("no detail");
        format!("{} on {}{at}: {cause}", measurement.suite, rank_list(&measurement.ranks))
    };
    let count = counted(failed.len(), "measurement");
    Some(Finding {
        ranks,
        pairs: pairs_of(failed),
        evidence: failed.iter().take(MAX_EVIDENCE).map(line).collect(),
        advice: advice.to_owned(),
        suite: Some(failed[0].suite),
        ..Finding::new(kind, Severity::Fail, format!("{what} in {count} of {suites}{who}."))
    })
}

/// The ranks that failed on their own; else the one that was in every failure; else those that never succeeded in
/// these suites while others did, if every failure has one of them.
fn culprits(record: &Record, failed: &[&Measurement]) -> Vec<Rank> {
    let alone =
        failed.iter().filter(|measurement| measurement.ranks.len() == 1).map(|measurement| measurement.ranks[0]);
    let alone: BTreeSet<Rank> = alone.collect();
    if !alone.is_empty() {
        return alone.into_iter().collect();
    }
    if let Some(rank) = rank_in_all(failed) {
        return vec![rank];
    }
    let suites = failed.iter().map(|measurement| measurement.suite).unique();
    let succeeded = suites.flat_map(|suite| record.suite(suite)).filter(|measurement| measurement.status == Status::Ok);
    let sound: BTreeSet<Rank> = succeeded.flat_map(|measurement| measurement.ranks.iter().copied()).collect();
    let unsound = |measurement: &Measurement| {
        measurement.ranks.iter().copied().filter(|rank| !sound.contains(rank)).collect_vec()
    };
    let suspects = failed.iter().map(|measurement| unsound(measurement)).collect_vec();
    if suspects.iter().any(Vec::is_empty) {
        return Vec::new();
    }
    // Only one that has failed with sound cards alone, which leaves no doubt.
    suspects.into_iter().filter(|ranks| ranks.len() == 1).flatten().sorted().dedup().collect()
}

fn no_peer_access(record: &Record, refused: &[&Measurement]) -> Option<Finding> {
    // A pull or a two-way copy is refused for either direction's sake, so the first suite speaks for all.
    let suite = refused.iter().map(|measurement| measurement.suite).min()?;
    let refused = refused.iter().copied().filter(|measurement| measurement.suite == suite).collect_vec();
    let pairs = pairs_of(&refused);
    let working: BTreeSet<[Rank; 2]> =
        record.suite(suite).filter(|cell| cell.value.is_some()).filter_map(Measurement::pair).collect();
    let one_way = pairs.iter().filter(|[from, to]| suite.is_directed() && working.contains(&[*to, *from])).count();
    let connected: BTreeSet<Rank> = working.iter().flatten().copied().collect();
    let cut_off =
        pairs.iter().flatten().copied().filter(|rank| !connected.contains(rank)).sorted().dedup().collect_vec();
    let refusals = pairs.iter().flatten().counts();
    let is_by_design = one_way == 0
        && cut_off.is_empty()
        && refusals.len() == record.devices_in_use()
        && refusals.values().all_equal();

    let (severity, summary) = match cut_off[..] {
        _ if working.is_empty() => {
            (Severity::Fail, "No pair has peer access, so every copy between cards goes through the host.".to_owned())
        }
        [rank] => (Severity::Fail, format!("There is no peer access to or from {}.", record.describe(rank))),
        // Many machines join their cards in islands, and a log does not say whether this one should.
        _ if is_by_design => {
            let severity = if record.origin == Origin::Imported { Severity::Info } else { Severity::Warn };
            (
                severity,
                format!(
                    "Peer access works only within groups of cards; {} directions between them lack it.",
                    pairs.len()
                ),
            )
        }
        _ => (
            Severity::Fail,
            format!("{} directions lack peer access, and for {one_way} of them the way back has it.", pairs.len()),
        ),
    };
    Some(Finding {
        ranks: if working.is_empty() { Vec::new() } else { cut_off },
        pairs,
        evidence: refused.iter().filter_map(|measurement| measurement.error.clone()).unique().take(MAX_EVIDENCE).collect(),
        advice: "Run `collbench doctor` as root. The usual causes are a small BAR, ACS redirect, the IOMMU mode, and a kernel or \
                 card without P2P support. `collbench p2p-staged` shows what such pairs get instead."
            .to_owned(),
        suite: Some(suite),
        ..Finding::new(Kind::NoPeerAccess, severity, summary)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::BackendKind;
    use crate::record::{Suite, Unit};
    use crate::units::Bytes;

    const REFUSED: &str = "ncclAllReduce returned ncclUnhandledCudaError, \"HIP failure 'the operation cannot be performed \
                           in the present state'\" (status 1)";

    fn finding_for(error: &str, platform: Vec<Finding>) -> Finding {
        let mut record =
            Record { platform, ..Record::new(Origin::Measured, BackendKind::Rocm, String::new(), Vec::new()) };
        let measured = Measurement::measured(Suite::Pairs, vec![0, 1], Bytes(0), 0.0, Unit::GigabytesPerSecond);
        record.measurements.push(Measurement {
            status: Status::Error,
            value: None,
            error: Some(error.into()),
            ..measured
        });
        let mut findings = findings(&record);
        crate::diagnose::messages::explain(&record, &mut findings);
        findings.into_iter().exactly_one().unwrap()
    }

    #[test]
    fn a_refused_kernel_points_to_atomics() {
        let check = |severity| Finding {
            advice: "Move the card.".into(),
            ..Finding::new(Kind::NoAtomics, severity, "No atomics from GPU 1")
        };
        let confirmed = finding_for(REFUSED, vec![check(Severity::Warn)]);
        assert!(confirmed.advice.ends_with("The platform check found that too. Move the card."), "{confirmed:?}");
        assert_eq!(confirmed.evidence.last().unwrap(), "Platform check: No atomics from GPU 1");

        // The check is only `info` for a card that the run does not use.
        let unconfirmed = finding_for(REFUSED, vec![check(Severity::Info)]);
        assert!(unconfirmed.advice.contains("PCIe atomics") && unconfirmed.advice.contains("collbench doctor"));
        assert_eq!(unconfirmed.evidence.len(), 1);

        assert!(!finding_for("out of memory", vec![check(Severity::Warn)]).advice.contains("atomics"));
    }

    #[test]
    fn a_collective_that_cannot_export_memory_is_an_ipc_failure() {
        let finding =
            finding_for("ncclSend returned ncclUnhandledCudaError, \"hipIpcGetMemHandle failed\"", Vec::new());
        assert_eq!(finding.kind, Kind::IpcFailure);
        assert!(finding.advice.contains("does not mend RCCL's collectives"), "{finding:?}");
    }
}
