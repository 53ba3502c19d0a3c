//! The words with which this job was launched, so that a command that resumes or repeats it has the same options.

use std::path::Path;

use itertools::Itertools;

use super::Launcher;
use crate::backend::gpu::is_secret;
use crate::os;
use crate::text::shell_word;

const MPI_LAUNCHERS: [&str; 5] = ["mpirun", "mpiexec", "orterun", "prterun", "srun"];
/// Wrappers and a launcher's own helpers can stand between it and a rank.
const MAX_ANCESTORS: usize = 6;
/// What srun tells its tasks of its options.
const SRUN_OPTIONS: [(&str, &str); 4] = [
    ("SLURM_STEP_NUM_NODES", "--nodes"),
    ("SLURM_GPUS_PER_NODE", "--gpus-per-node"),
    ("SLURM_GPU_BIND", "--gpu-bind"),
    ("SLURM_CPUS_PER_TASK", "--cpus-per-task"),
];

pub struct LaunchCommand {
    /// The launcher with its options and any wrapper, quoted for a shell, with a space after it. Empty without one.
    pub launcher: String,
    /// This program as it was called, quoted for a shell.
    pub program: String,
}

impl LaunchCommand {
    pub fn of_this_process(launcher: Option<Launcher>) -> Self {
        let own = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect_vec();
        let (program, arguments) = own.split_first().map_or(("collbench", &[][..]), |(first, rest)| (first, rest));
        let Some(launcher) = launcher else { return Self { launcher: String::new(), program: shell_word(program) } };
        let ancestors = os::command_lines_of_ancestors(MAX_ANCESTORS);
        let found = ancestors.iter().find_map(|words| split_launch(words, arguments));
        let (words, program) = found.unwrap_or_else(|| (from_variables(&launcher), program));
        Self { launcher: words.iter().map(|word| shell_word(word) + " ").join(""), program: shell_word(program) }
    }
}

/// What comes before the program in a launcher's command line that ends with our own arguments, and the program.
fn split_launch<'a>(words: &'a [String], arguments: &[String]) -> Option<(Vec<String>, &'a str)> {
    let name = Path::new(words.first()?).file_name()?.to_str()?;
    MPI_LAUNCHERS.iter().find(|launcher| name.starts_with(*launcher))?;
    let (program, launcher) = words.strip_suffix(arguments)?.split_last()?;
    let without_secret = |word: &String| match word.split_once('=') {
        Some((name, _)) if is_secret(name) => format!("{name}=..."),
        _ => word.clone(),
    };
    Some((launcher.iter().map(without_secret).collect(), program))
}

/// srun is no ancestor of its tasks, and an mpirun may be on another host.
fn from_variables(launcher: &Launcher) -> Vec<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let mut words = vec![if launcher.is_srun() { "srun" } else { "mpirun" }.to_owned()];
    if launcher.is_srun() {
        let usual = if variable("PMIX_RANK").is_some() { "pmix" } else { "pmi2" };
        words.push(format!("--mpi={}", variable("SLURM_MPI_TYPE").unwrap_or(usual.to_owned())));
        words.extend(SRUN_OPTIONS.iter().filter_map(|(name, option)| Some(format!("{option}={}", variable(name)?))));
        if variable("SLURM_CPU_BIND_TYPE").is_some_and(|binding| binding == "none") {
            words.push("--cpu-bind=none".to_owned());
        }
    }
    words.extend(["-n".to_owned(), launcher.size.to_string()]);
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<String> {
        line.split(' ').map(str::to_owned).collect()
    }

    #[test]
    fn the_launchers_options_and_wrappers_are_kept_and_secrets_are_not() {
        let line = words("/usr/bin/mpirun.openmpi -n 4 --hostfile h -x NCCL_AUTH_TOKEN=hush env A=1 ./cb p2p --out r");
        let launch = words("/usr/bin/mpirun.openmpi -n 4 --hostfile h -x NCCL_AUTH_TOKEN=... env A=1");
        assert_eq!(split_launch(&line, &words("p2p --out r")), Some((launch, "./cb")));
        assert_eq!(split_launch(&line, &words("pairs")), None);
        assert_eq!(split_launch(&words("bash job.sh p2p"), &words("p2p")), None);
    }
}
