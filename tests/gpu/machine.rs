//! What this machine offers the tests: its GPUs, and the namespaces that let ranks pass for separate hosts.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use crate::job::BINARY;
use crate::support::Outcome;

/// The GPUs that the first backend with any can use.
pub struct Gpus {
    pub backend: &'static str,
    pub bus_ids: Vec<String>,
    is_test_double: bool,
}

pub static GPUS: LazyLock<Gpus> = LazyLock::new(|| {
    let mut reasons = Vec::new();
    for backend in ["rocm", "cuda"] {
        let outcome = Outcome::of(Command::new(&*BINARY).args(["p2p", "--dry-run", "--json", "--backend", backend]));
        if outcome.code == Some(0) {
            let plan = outcome.json();
            let bus_id = |device: &Value| device["bus_id"].as_str().unwrap().to_owned();
            let bus_ids = plan["devices"].as_array().unwrap().iter().map(bus_id).collect();
            return Gpus { backend, bus_ids, is_test_double: plan["origin"] == "simulated" };
        }
        reasons.push(format!("{backend} (exit {:?}): {}", outcome.code, outcome.stderr.trim().replace('\n', " ")));
    }
    panic!("no backend starts: {}", reasons.join("; "))
});

impl Gpus {
    /// Chooses between a job's options for real cards, and the smaller ones that the test double has time for.
    pub fn sized<'a>(&self, real: &'a str, small: &'a str) -> &'a str {
        if self.is_test_double { small } else { real }
    }

    /// The setting that hides all GPUs but the runtime's first. HIP reads CUDA's variable if its own is unset.
    pub fn only_first(&self) -> String {
        let is_for_hip = self.backend == "rocm" && std::env::var("HIP_VISIBLE_DEVICES").is_ok();
        let variable = if is_for_hip { "HIP_VISIBLE_DEVICES" } else { "CUDA_VISIBLE_DEVICES" };
        let visible = std::env::var(variable).unwrap_or_else(|_| "0".to_owned());
        format!("{variable}={}", visible.split(',').next().unwrap())
    }
}

/// The words to put before mpirun so that its ranks may rename their host, or why they cannot.
///
/// Without root the whole job shares one user namespace, since MPI's processes check each other's user ids.
pub static HOST_NAMESPACES: LazyLock<Result<&[&str], String>> = LazyLock::new(|| {
    const RENAME: &str = "exec unshare -u sh -c 'hostname probe && cat /proc/sys/kernel/hostname'";
    let mut refusal = String::new();
    for prefix in [&["env"][..], &["unshare", "-Ur"]] {
        let outcome = Outcome::of(Command::new("env").args(prefix).args(["sh", "-c", RENAME]));
        if outcome.stdout == "probe\n" {
            return Ok(prefix);
        }
        refusal = outcome.stderr + &outcome.stdout;
    }
    Err(format!("ranks cannot take host names of their own ({})", refusal.trim().replace('\n', " ")))
});
