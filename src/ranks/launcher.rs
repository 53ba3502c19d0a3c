//! What the environment says about the launcher that started this process.

use crate::units::Rank;

/// The variables for a rank, the job's size and the rank on its host. An mpirun inside a Slurm job sets both
/// kinds, so Slurm's come last.
const FAMILIES: [(Family, [&str; 3]); 3] = [
    (Family::OpenMpi, ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"]),
    (Family::Mpich, ["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"]),
    (Family::Slurm, ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"]),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
enum Family {
    #[strum(serialize = "Open MPI's mpirun")]
    OpenMpi,
    #[strum(serialize = "an MPICH-style launcher")]
    Mpich,
    #[strum(serialize = "srun")]
    Slurm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launcher {
    family: Family,
    pub rank: Rank,
    pub size: usize,
    pub is_first_on_host: bool,
}

impl Launcher {
    pub fn detect() -> Option<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let number = |name: &str| variable(name)?.parse::<usize>().ok();
        let launcher = FAMILIES.iter().find_map(|&(family, [rank, size, local_rank])| {
            let (rank, size) = (number(rank)?, number(size)?);
            let is_first_on_host = number(local_rank).or(number("SLURM_LOCALID")).unwrap_or(rank) == 0;
            Some(Self { family, rank, size, is_first_on_host })
        });
        // A shell opened with `srun --pty` is a step of one task too, and what it starts should drive every GPU.
        launcher.filter(|launcher| launcher.family != Family::Slurm || launcher.size > 1)
    }

    pub fn is_srun(&self) -> bool {
        self.family == Family::Slurm
    }

    /// False where `library` is sure not to find the other ranks, and might abort in each of them while it tries.
    pub fn can_start(&self, library: &str) -> bool {
        let has_pmi = ["PMIX_RANK", "PMI_RANK"].iter().any(|name| std::env::var_os(name).is_some());
        match self.family {
            Family::Mpich => !library.contains("Open MPI") || std::env::var_os("PMIX_RANK").is_some() || self.size == 1,
            Family::Slurm => has_pmi,
            Family::OpenMpi => !library.contains("MPICH"),
        }
    }

    /// Explains a world of `found` ranks where this launcher started more.
    pub fn mismatch(&self, found: usize, library: &str) -> String {
        let fix = match self.family {
            Family::Slurm => "add `--mpi=pmix` (or `--mpi=pmi2` for MPICH) to srun, or use that MPI's mpirun",
            _ => "use that MPI's own mpirun, or rebuild collbench with MPICC set to the launcher's mpicc",
        };
        format!(
            "{} started {} ranks, but MPI sees {found}: the launcher does not match {library}, which collbench was \
             built with; {fix}",
            self.family, self.size
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launcher(variables: &[(&str, &str)]) -> Option<(Rank, usize)> {
        let lookup = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
        Launcher::from_variables(lookup).map(|launcher| (launcher.rank, launcher.size))
    }

    #[test]
    fn a_lone_process_in_a_slurm_job_has_no_launcher() {
        assert_eq!(launcher(&[("SLURM_PROCID", "0"), ("SLURM_NTASKS", "16")]), None);
        assert_eq!(launcher(&[("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "1")]), None);
    }

    #[test]
    fn mpirun_inside_slurm_is_the_launcher() {
        let slurm = [("SLURM_PROCID", "1"), ("SLURM_STEP_NUM_TASKS", "2")];
        let mpirun = [("OMPI_COMM_WORLD_RANK", "9"), ("OMPI_COMM_WORLD_SIZE", "16")];
        assert_eq!(launcher(&slurm), Some((1, 2)));
        assert_eq!(launcher(&[slurm, mpirun].concat()), Some((9, 16)));
    }
}
