//! One launch of collbench, in a folder that keeps its command line, its output and its run.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

use crate::machine::{GPUS, HOST_NAMESPACES};
use crate::support::{self, mpirun_words};

/// The command under test: `COLLBENCH`, or else the one that was built with the tests.
pub static BINARY: LazyLock<String> =
    LazyLock::new(|| std::env::var("COLLBENCH").unwrap_or_else(|_| support::BINARY.to_owned()));

/// Where the jobs' folders go.
static OUT: LazyLock<PathBuf> = LazyLock::new(|| {
    let default = || Path::new(env!("CARGO_TARGET_TMPDIR")).join("gpu");
    std::env::var_os("COLLBENCH_TEST_OUT").map_or_else(default, PathBuf::from)
});

/// Keeps NCCL on plain sockets over loopback, whatever adapters and plugins the machine has.
const NCCL_ON_LOOPBACK: [&str; 7] = [
    "NCCL_SOCKET_IFNAME=lo",
    "NCCL_NET=Socket",
    "NCCL_NET_PLUGIN=none",
    "NCCL_IB_DISABLE=1",
    // Ranks on one card would be taken for one NVLink domain.
    "NCCL_MNNVL_ENABLE=0",
    "NCCL_NVLS_ENABLE=0",
    // Each host's status service would ask for the same port.
    "NCCL_RAS_ENABLE=0",
];

/// How a job's ranks are started, and which cards they drive.
#[derive(Clone, Copy)]
pub enum Ranks {
    /// No launcher.
    OneProcess,
    /// So many processes, each with a card of its own.
    OnePerCard(usize),
    /// So many processes on the first card. They can copy through IPC, but NCCL refuses them.
    SharingACard(usize),
    /// So many processes on the first card, each under a host name of its own, which NCCL accepts.
    AsHosts(usize),
}

impl Ranks {
    /// The words of the command line before collbench's own.
    fn launcher(self) -> Vec<String> {
        let mut words = vec!["env".to_owned()];
        words.extend(NCCL_ON_LOOPBACK.map(str::to_owned));
        let (count, start) = match self {
            Self::OneProcess => return words,
            Self::OnePerCard(count) => (count, r#"exec "$@""#),
            Self::SharingACard(count) => {
                words.extend([GPUS.only_first(), format!("COLLBENCH_RANKS_PER_GPU={count}")]);
                (count, r#"exec "$@""#)
            }
            Self::AsHosts(count) => {
                words.push(GPUS.only_first());
                words.extend(HOST_NAMESPACES.as_ref().unwrap().iter().map(|word| word.to_string()));
                // NCCL hashes the host name, unless a site has set this variable for the whole machine.
                let rename = r#"export NCCL_HOSTID=host$OMPI_COMM_WORLD_RANK
                    exec unshare -u sh -c 'hostname $NCCL_HOSTID && exec "$@"' sh "$@""#;
                (count, rename)
            }
        };
        words.extend(mpirun_words(count, &format!("echo $$ >\"$TMPDIR/rank$OMPI_COMM_WORLD_RANK.pid\"; {start}")));
        words
    }
}

/// A running or finished launch. Dropping it ends the launch.
pub struct Job {
    name: String,
    process: Child,
    started: Instant,
    /// Open MPI's session folder and the ranks' process ids.
    temporary: TempDir,
}

impl Job {
    /// Starts a measurement on the GPU backend, into the run folder `run`.
    pub fn measure(name: &str, ranks: Ranks, arguments: &str) -> Self {
        Self::start(name, ranks, &format!("{arguments} --backend {} --out run", GPUS.backend))
    }

    /// Starts `collbench` with these space-separated arguments. `name` must be unique among all tests.
    pub fn start(name: &str, ranks: Ranks, arguments: &str) -> Self {
        let mut words = ranks.launcher();
        words.push(BINARY.clone());
        words.extend(arguments.split_whitespace().chain(["-v"]).map(str::to_owned));

        let (folder, temporary) = (OUT.join(name), tempfile::tempdir().unwrap());
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("command.txt"), format!("{words:#?}\n")).unwrap();
        let log = |file: &str| File::create(folder.join(file)).unwrap();

        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&folder).env("TMPDIR", temporary.path());
        // A rank that is bound to one core shares it with NCCL's proxy thread.
        command.env("OMPI_MCA_hwloc_base_binding_policy", "none");
        command.env("NCCL_DEBUG", std::env::var("NCCL_DEBUG").as_deref().unwrap_or("INFO"));
        command.stdin(Stdio::null()).stdout(log("stdout.log")).stderr(log("stderr.log"));
        println!("{name}: collbench {arguments}");
        Self { name: name.to_owned(), process: command.spawn().unwrap(), started: Instant::now(), temporary }
    }

    /// A file of the job's folder, or nothing while there is none.
    pub fn read(&self, file: &str) -> String {
        String::from_utf8_lossy(&fs::read(OUT.join(&self.name).join(file)).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn json(&self, file: &str) -> Value {
        serde_json::from_str(&self.read(file)).unwrap_or_else(|error| panic!("{}/{file}: {error}", self.name))
    }

    /// Waits for the end, which must come with one of these exit codes.
    #[track_caller]
    pub fn exits(mut self, codes: &[i32]) -> Self {
        let status = self.process.wait().unwrap();
        println!("{}: {status} after {:.1} s", self.name, self.started.elapsed().as_secs_f64());
        let is_expected = status.code().is_some_and(|code| codes.contains(&code));
        assert!(is_expected, "{} ended with {status}\n{}", self.name, self.end_of_stderr());
        self
    }

    /// Waits until the journal has its first measurement.
    #[track_caller]
    pub fn await_first_measurement(&mut self) {
        while !self.read("run/journal.jsonl").contains("{\"measured\"") {
            let status = self.process.try_wait().unwrap();
            assert!(status.is_none(), "{} ended before it measured anything\n{}", self.name, self.end_of_stderr());
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn pid_of(&self, rank: usize) -> u32 {
        fs::read_to_string(self.temporary.path().join(format!("rank{rank}.pid"))).unwrap().trim().parse().unwrap()
    }

    fn end_of_stderr(&self) -> String {
        const MAX_LINES: usize = 30;
        let stderr = self.read("stderr.log");
        let lines: Vec<&str> = stderr.lines().collect();
        lines[lines.len().saturating_sub(MAX_LINES)..].join("\n")
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        if matches!(self.process.try_wait(), Ok(None)) {
            // SIGTERM lets mpirun end its ranks.
            signal(self.process.id(), libc::SIGTERM);
            let _ = self.process.wait();
        }
    }
}

/// Sends a signal, and says whether the process was there.
pub fn signal(pid: u32, signal: i32) -> bool {
    // SAFETY: kill takes any numbers, and touches none of our memory.
    unsafe { libc::kill(pid as libc::pid_t, signal) == 0 }
}
