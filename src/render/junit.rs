//! A run as JUnit XML. A CI system shows it green exactly when the exit code is 0.

use itertools::Itertools;

use crate::record::{CheckResult, Record, Severity, Verdict};

#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Passed,
    Failure,
    /// Missing work, which must not look like a pass.
    Error,
    Skipped,
}

struct Case {
    class: &'static str,
    name: String,
    outcome: Outcome,
    detail: String,
}

pub fn xml(record: &Record) -> String {
    let cases = cases(record);
    let count = |outcome| cases.iter().filter(|case| case.outcome == outcome).count();
    let [failures, errors, skipped] = [Outcome::Failure, Outcome::Error, Outcome::Skipped].map(count);
    let counts = format!(r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}""#, cases.len());
    let mark = record.mark();
    let (name, started) = (escape(&record.machine_name()), escape(record.started.trim_end_matches('Z')));
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n\
         <testsuite name=\"collbench: {name}{mark}\" timestamp=\"{started}\" {counts}>\n{}\n</testsuite>\n</testsuites>\n",
        cases.iter().map(element).join("\n")
    )
}

fn cases(record: &Record) -> Vec<Case> {
    let case = |class, name: &str, outcome, detail| Case { class, name: name.to_owned(), outcome, detail };
    let overall = match record.verdict {
        Verdict::Pass | Verdict::Warn => Outcome::Passed,
        Verdict::Fail => Outcome::Failure,
        Verdict::Incomplete => Outcome::Error,
    };
    let mut cases = vec![case("run", "verdict", overall, record.verdict.to_string())];
    for (index, finding) in record.findings.iter().enumerate() {
        let outcome = if finding.severity == Severity::Fail { Outcome::Failure } else { Outcome::Passed };
        let detail = [&finding.summary].into_iter().chain(&finding.evidence).chain([&finding.advice]).join("\n");
        cases.push(case(
            "findings",
            &format!("{} {} ({})", index + 1, finding.kind, finding.severity),
            outcome,
            detail,
        ));
    }
    for check in &record.checklist {
        let outcome = match check.result {
            CheckResult::Pass => Outcome::Passed,
            CheckResult::Fail => Outcome::Failure,
            CheckResult::NotMeasured => Outcome::Error,
        };
        let detail =
            format!("required {}; measured {}", check.required, check.measured.as_deref().unwrap_or("nothing"));
        cases.push(case("acceptance", &check.requirement, outcome, detail));
    }
    cases.extend(record.missing.iter().map(|work| case("missing", work, Outcome::Error, work.clone())));
    cases.extend(record.skipped.iter().map(|work| case("skipped", work, Outcome::Skipped, work.clone())));
    cases
}

fn element(Case { class, name, outcome, detail }: &Case) -> String {
    let message = escape(detail.lines().next().unwrap_or(""));
    let (tag, attributes) = match outcome {
        Outcome::Passed => ("system-out", String::new()),
        Outcome::Failure => ("failure", format!(r#" message="{message}""#)),
        Outcome::Error => ("error", format!(r#" message="{message}""#)),
        Outcome::Skipped => ("skipped", String::new()),
    };
    let (name, detail) = (escape(name), escape(detail));
    format!(r#"  <testcase classname="collbench.{class}" name="{name}"><{tag}{attributes}>{detail}</{tag}></testcase>"#)
}

fn escape(text: &str) -> String {
    let forbidden = |c: char| (c.is_control() && c != '\n') || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace(forbidden, " ").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
