//! A host whose GPU libraries are the stand-ins.

use std::path::Path;
use std::process::Command;

use crate::common::trace::Trace;
use crate::common::{Finished, Scratch, run};

pub const COLLECTIVE_LIBRARIES: [&str; 2] = ["nccl", "rccl"];
pub const AWARE_MPIS: [&str; 2] = ["mpi_gpu_cuda", "mpi_gpu_hip"];
pub const BACKENDS: [&str; 4] = ["nccl", "rccl", "mpi_gpu_cuda", "mpi_gpu_hip"];

/// Only the names that run-time packages have.
const NVIDIA: [&str; 4] = ["libcuda.so.1", "libcublas.so.12", "libnccl.so.2", "libnvidia-ml.so.1"];
const AMD: [&str; 4] = ["libamdhip64.so", "libhipblas.so", "librccl.so.1", "libhiprtc.so"];

pub struct Host {
    pub scratch: Scratch,
    backend: &'static str,
    /// Shell words `NAME=value` for each rank, in which `$RANK` is its number.
    variables: String,
}

impl Host {
    pub fn new(backend: &'static str) -> Self {
        let host = Self { scratch: Scratch::new(), backend, variables: String::new() };
        let built = std::env::current_exe().unwrap().with_file_name("libstandins.so");
        std::fs::create_dir(host.scratch.path("lib")).unwrap();
        for name in (if host.is_nvidia() { NVIDIA } else { AMD }).into_iter().chain(["standins.so"]) {
            std::os::unix::fs::symlink(&built, host.scratch.path("lib").join(name)).unwrap();
        }
        if AWARE_MPIS.contains(&backend) { host.with("LD_PRELOAD=standins.so") } else { host }
    }

    pub fn is_nvidia(&self) -> bool {
        matches!(self.backend, "nccl" | "mpi_gpu_cuda")
    }

    pub fn with(mut self, variables: &str) -> Self {
        self.variables += &format!(" {variables}");
        self
    }

    /// Shows each rank only these GPUs, as a scheduler does.
    pub fn showing(self, gpus: &str) -> Self {
        let vendor = if self.is_nvidia() { "CUDA" } else { "ROCR" };
        self.with(&format!("{vendor}_VISIBLE_DEVICES={gpus}"))
    }

    pub fn without(self, library: &str) -> Self {
        std::fs::remove_file(self.scratch.path("lib").join(library)).unwrap();
        self
    }

    fn job(&self, mode: &str, ranks: u32, flags: &str) -> Command {
        let Self { scratch, backend, variables } = self;
        let workload =
            if matches!(mode, "netcheck" | "replay") { "" } else { "--model experts.toml --forward-ms 2 -w 1 -r 2" };
        let flags = format!("--backend {backend} {workload} --out run {flags}");
        let mut command = scratch.mpirun("sh", &[(ranks, "-c")]);
        command.arg(format!("RANK=${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}}; exec env {variables} \"$0\" {flags}"));
        command.arg(Path::new(env!("CARGO_BIN_EXE_dp")).with_file_name(mode));
        command.env("LD_LIBRARY_PATH", library_path(&scratch.path("lib"))).env("STANDIN_FOLDER", scratch.path(""));
        for vendor in ["CUDA", "ROCR", "HIP"] {
            command.env_remove(format!("{vendor}_VISIBLE_DEVICES"));
        }
        command
    }

    /// However the job ends, it must have broken none of the stand-ins' rules.
    #[track_caller]
    pub fn run(&self, mode: &str, ranks: u32, flags: &str) -> Finished {
        let finished = run(&mut self.job(mode, ranks, flags));
        assert!(!finished.stderr.contains("stand-in fault"), "{} {mode} {flags}: {finished:#?}", self.backend);
        finished
    }

    pub fn trace(&self, rank: u32) -> Trace {
        Trace::read(&self.scratch.path(&format!("run/rank-{rank}.trace")))
    }

    /// The rest of each line that starts with `word` in a rank's journal.
    pub fn journal(&self, rank: u32, word: &str) -> Vec<String> {
        let path = self.scratch.path(&format!("journal-{}", self.trace(rank).header["pid"]));
        let journal = std::fs::read_to_string(path).unwrap();
        journal.lines().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
    }

    pub fn warns(&self, kind: &str) -> bool {
        self.scratch.summary("run")["warnings"].as_array().unwrap().iter().any(|warning| warning["kind"] == kind)
    }
}

/// The MPI may need what is on the path already.
fn library_path(first: &Path) -> std::ffi::OsString {
    let rest = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    std::env::join_paths([first.to_owned()].into_iter().chain(std::env::split_paths(&rest))).unwrap()
}
