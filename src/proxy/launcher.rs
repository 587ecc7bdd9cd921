//! What can be told about the program that started the ranks.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;

use super::agreement::{Stopped, report};
use super::console;
use crate::backend::World;

/// The variables for the job's size and the rank. Slurm's come last, as an mpirun can run inside it.
const VARIABLES: [(&str, &str); 4] = [
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
];

/// What srun sets with `--mpi=pmix` or `--mpi=pmi2`, and what mpirun does.
const SERVICE_VARIABLES: [&str; 4] = ["PMIX_RANK", "PMI_RANK", "PMI_FD", "OMPI_COMM_WORLD_RANK"];

/// Open MPI then aborts in `MPI_Init` and runs no handler, so this is said before. A build with Slurm's own PMI goes on.
pub fn warn_of_plain_srun() {
    let is_set = |name: &str| std::env::var_os(name).is_some();
    let is_first_task = std::env::var("SLURM_PROCID").is_ok_and(|task| task == "0") && is_set("SLURM_STEP_NUM_TASKS");
    if is_first_task && !SERVICE_VARIABLES.into_iter().any(is_set) && World::library().contains("Open MPI") {
        console::warn(
            "srun started this with no PMIx, and Open MPI usually aborts then. If it does, use `srun --mpi=pmix`",
        );
    }
}

pub struct Launcher {
    /// Those of the size and the rank.
    variables: (&'static str, &'static str),
    size: u32,
    rank: u32,
}

impl Launcher {
    /// `None` also for a job of one, such as the shell of an interactive allocation.
    pub fn detect() -> Option<Self> {
        let number = |name: &str| std::env::var(name).ok()?.parse().ok();
        VARIABLES
            .iter()
            .find_map(|&variables @ (size, rank)| Some(Self { variables, size: number(size)?, rank: number(rank)? }))
            .filter(|launcher| launcher.size > 1)
    }

    /// Whether this is rank 0, or alone. It needs no MPI.
    pub fn is_first() -> bool {
        Self::detect().is_none_or(|launcher| launcher.rank == 0)
    }

    /// Whether it started this program itself, and as a rank of MPI. A program that a rank's script runs has the same
    /// variables, but the other ranks need not run it, and this rank may have had its one turn at MPI.
    pub fn started_this_program(&self) -> bool {
        let own = |name: &str| std::env::var_os(name);
        let parents = std::fs::read(format!("/proc/{}/environ", std::os::unix::process::parent_id()));
        let rank = format!("{}={}", self.variables.1, self.rank);
        let is_inherited = parents.is_ok_and(|all| all.split(|&byte| byte == 0).any(|one| one == rank.as_bytes()));
        // A shell becomes its last command. Open MPI tells what it started, and the kernel what else that ran.
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let is_another = own("OMPI_COMMAND").is_some_and(|name| !program.ends_with(name));
        let is_one_of_several = own("OMPI_NUM_APP_CTX").is_some_and(|count| count != "1");
        SERVICE_VARIABLES.into_iter().any(|name| own(name).is_some())
            && !(is_inherited || is_another || is_one_of_several || has_run_a_program())
    }

    /// Under another MPI's launcher, every rank starts as a job of one.
    pub fn check(&self, world: &World) -> Result<(), Stopped> {
        if world.size() > 1 {
            return Ok(());
        }
        Self::let_first_speak();
        Err(if self.rank > 0 { Stopped(1) } else { report(&self.mismatch(), None) })
    }

    /// Before a failure of all ranks. The first exit makes the launcher kill the rest, so the others wait for rank 0.
    pub fn let_first_speak() {
        if !Self::is_first() {
            std::thread::sleep(Duration::from_secs(2));
        }
    }

    /// What to say when MPI has started with a world of one.
    pub fn mismatch(&self) -> anyhow::Error {
        let (Self { variables: (variable, _), size, .. }, library) = (self, World::library());
        anyhow!(
            "the launcher started {size} ranks ({variable}={size}), but each sees a world of 1, so it belongs to another MPI. Use the mpirun of {library}, with which this was built, or give srun the matching --mpi"
        )
    }
}

/// By the page faults of the children that this process has waited for, whose count outlasts an `exec`.
fn has_run_a_program() -> bool {
    /// `cminflt`, among the fields that follow the program's name.
    const CHILDRENS_FAULTS: usize = 8;
    let status = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let fields = status.rsplit(')').next().unwrap_or_default();
    fields.split_whitespace().nth(CHILDRENS_FAULTS).is_some_and(|faults| faults != "0")
}
