//! Settings that are known to get a hung collective library going again.

use super::{IncidentKind, Record, Suite};

/// In the order in which to try them. RCCL's LL protocol deadlocks on gfx12 with ROCm 7.2, and broken peer access
/// hangs either vendor's library.
const WORKAROUNDS: [(&str, &str); 2] = [("NCCL_PROTO", "Simple"), ("NCCL_P2P_DISABLE", "1")];

impl Record {
    /// The workarounds that bear on a suite, as `NAME=VALUE`, each with whether it is in force.
    fn workarounds(&self, suite: Suite) -> impl Iterator<Item = (String, bool)> {
        let applies = suite.is_collective() && self.uses_gpu_libraries();
        WORKAROUNDS.iter().filter(move |_| applies).map(|(name, value)| {
            (format!("{name}={value}"), self.variables.get(*name).is_some_and(|set| set.eq_ignore_ascii_case(value)))
        })
    }

    pub fn workaround_in_force(&self, suite: Suite) -> Option<String> {
        let in_force: Vec<String> = self.workarounds(suite).filter_map(|(text, set)| set.then_some(text)).collect();
        (!in_force.is_empty()).then(|| in_force.join(" "))
    }

    /// What to resume with after the latest hang: the workarounds in force and the next one.
    pub fn workaround_to_try(&self) -> Option<Vec<String>> {
        let hang = self.incidents.iter().rfind(|incident| incident.kind == IncidentKind::Hang);
        let suite = hang.filter(|hang| !hang.completed_later)?.suite?;
        let (next, _) = self.workarounds(suite).find(|(_, set)| !set)?;
        Some(self.workarounds(suite).filter_map(|(text, set)| set.then_some(text)).chain([next]).collect())
    }

    /// The command that resumes the run, with the workaround to try. `env` reaches the ranks under every launcher.
    pub fn retry_command(&self) -> Option<String> {
        let command = self.resume_command.as_ref()?;
        Some(match self.workaround_to_try() {
            Some(settings) => command.replacen("collbench ", &format!("env {} collbench ", settings.join(" ")), 1),
            None => command.clone(),
        })
    }
}
