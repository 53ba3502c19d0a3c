//! Software stacks with a known problem.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;

use crate::record::{Finding, Kind, Record, Severity};

/// The RCCL versions whose LL protocol deadlocks on gfx12.
const DEADLOCKING_RCCL: Range<[u32; 3]> = [2, 27, 7]..[2, 28, 3];

/// The known problems of a run's stack. For information only: a run shows by itself whether a problem strikes.
pub fn findings(record: &Record) -> Vec<Finding> {
    let architectures = record.devices.iter().filter_map(|device| device.details.architecture.as_deref()).collect_vec();
    let problems = known_problems(&architectures, &record.versions, &record.variables);
    problems.into_iter().map(|finding| Finding { severity: Severity::Info, ..finding }).collect()
}

/// The known problems of a stack. `versions` has RCCL's version under `rccl`, the ROCm release under `rocm` or HIP's
/// under `hip`; `variables` is the environment.
pub fn known_problems(
    architectures: &[&str],
    versions: &BTreeMap<String, String>,
    variables: &BTreeMap<String, String>,
) -> Vec<Finding> {
    let Some(architecture) = architectures.iter().find(|name| name.starts_with("gfx12")) else { return Vec::new() };
    let mut findings = Vec::new();
    if let Some(library) = deadlocking_library(versions) {
        findings.push(deadlock(&library, architecture, variables.get("NCCL_PROTO")));
    }
    if variables.get("HSA_ENABLE_IPC_MODE_LEGACY").is_some_and(|value| value == "1") {
        findings.push(Finding {
            evidence: vec![
                format!("HSA_ENABLE_IPC_MODE_LEGACY=1 on {architecture}"),
                "Reported in https://github.com/ROCm/rocm-systems/issues/2209".to_owned(),
            ],
            advice: "Run `unset HSA_ENABLE_IPC_MODE_LEGACY`.".to_owned(),
            ..Finding::new(Kind::KnownProblem, Severity::Warn, "Legacy IPC mode can stop processes sharing GPU memory")
        });
    }
    findings
}

/// The name and version that show RCCL to be one that deadlocks. Where its own is unknown, the ROCm release decides.
fn deadlocking_library(versions: &BTreeMap<String, String>) -> Option<String> {
    let entry = |name: &str| versions.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
    let (name, version) = entry("rccl").or_else(|| entry("hip")).or_else(|| entry("rocm"))?;
    let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse().ok());
    let numbers: [u32; 3] = std::array::from_fn(|_| numbers.next().unwrap_or(0));
    let deadlocks =
        if name.eq_ignore_ascii_case("rccl") { DEADLOCKING_RCCL.contains(&numbers) } else { numbers[..2] == [7, 2] };
    deadlocks.then(|| format!("{name} {version}"))
}

/// `protocol` is the value of `NCCL_PROTO`.
fn deadlock(library: &str, architecture: &str, protocol: Option<&String>) -> Finding {
    let (severity, advice) = match protocol {
        Some(value) if value.eq_ignore_ascii_case("Simple") => (
            Severity::Info,
            "NCCL_PROTO=Simple is in force here, which avoids it. Your real workloads need that setting too.".to_owned(),
        ),
        Some(value) => (
            Severity::Warn,
            format!(
                "NCCL_PROTO={value} is set, and collbench keeps your value. If it allows the LL protocol, small \
                 all-reduces can hang. Set NCCL_PROTO=Simple, here and for your real workloads."
            ),
        ),
        None => (
            Severity::Warn,
            "Set NCCL_PROTO=Simple for your real workloads, which avoids it. collbench sets it for its own collectives \
             unless you have set another value."
                .to_owned(),
        ),
    };
    Finding {
        evidence: vec![
            format!("{library} on {architecture}"),
            "Reported in https://github.com/ROCm/rocm-systems/issues/5480".to_owned(),
        ],
        advice,
        ..Finding::new(Kind::KnownProblem, severity, "This version of RCCL can deadlock on small messages on gfx12")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problems(architecture: &str, versions: &[(&str, &str)], variables: &[(&str, &str)]) -> Vec<Finding> {
        let map =
            |pairs: &[(&str, &str)]| pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
        known_problems(&[architecture], &map(versions), &map(variables))
    }

    #[test]
    fn the_version_of_rccl_outranks_the_rocm_release() {
        for (version, count) in [("2.27.6", 0), ("2.27.7", 1), ("2.27.10", 1), ("2.28.2", 1), ("2.28.3", 0)] {
            for hip in ["7.1.0", "7.2.0"] {
                assert_eq!(problems("gfx1201", &[("rccl", version), ("hip", hip)], &[]).len(), count, "{version}");
            }
        }
        assert_eq!(problems("gfx1201", &[("rocm", "7.2.4-93")], &[]).len(), 1);
        assert_eq!(problems("gfx1201", &[("rocm", "7.20")], &[]), []);
        assert_eq!(problems("gfx942", &[("rccl", "2.27.7")], &[]), []);
    }

    #[test]
    fn the_advice_fits_the_protocol_in_force() {
        for (variables, severity, advice) in [
            (&[][..], Severity::Warn, "collbench sets it for its own"),
            (&[("NCCL_PROTO", "simple")], Severity::Info, "real workloads need that setting too"),
            (&[("NCCL_PROTO", "LL")], Severity::Warn, "NCCL_PROTO=LL is set, and collbench keeps your value"),
        ] {
            let finding = problems("gfx1201", &[("rccl", "2.27.7")], variables).remove(0);
            assert!(finding.severity == severity && finding.advice.contains(advice), "{finding:?}");
        }
    }
}
