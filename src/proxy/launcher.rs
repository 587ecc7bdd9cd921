//! What can be told about the program that started the ranks.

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
    variable: &'static str,
    size: u32,
    rank: u32,
}

impl Launcher {
    /// `None` also for a job of one, such as the shell of an interactive allocation.
    pub fn detect() -> Option<Self> {
        let number = |name: &str| std::env::var(name).ok()?.parse().ok();
        VARIABLES
            .iter()
            .find_map(|&(variable, rank)| Some(Self { variable, size: number(variable)?, rank: number(rank)? }))
            .filter(|launcher| launcher.size > 1)
    }

    /// Whether this is rank 0, or alone. It needs no MPI.
    #[cfg(feature = "record")]
    pub fn is_first() -> bool {
        Self::detect().is_none_or(|launcher| launcher.rank == 0)
    }

    /// Under another MPI's launcher, every rank starts as a job of one.
    pub fn check(&self, world: &World) -> Result<(), Stopped> {
        let Self { variable, size, rank } = *self;
        if world.size() > 1 {
            return Ok(());
        }
        if rank > 0 {
            // The first exit makes the launcher kill the rest, so rank 0 gets time to speak.
            std::thread::sleep(Duration::from_secs(2));
            return Err(Stopped(1));
        }
        let library = World::library();
        let error = anyhow!(
            "the launcher started {size} ranks ({variable}={size}), but each sees a world of 1, so it belongs to another MPI. Use the mpirun of {library}, with which this was built, or give srun the matching --mpi"
        );
        Err(report(&error, None))
    }
}
