//! Every mode gives right values, and a trace that the analyzer can use.

use serde_json::{Value, json};

use crate::common::{AXES, PROXIES};
use crate::host::{AWARE_MPIS, BACKENDS, COLLECTIVE_LIBRARIES, Host};

/// A GPU here runs one kernel at a time, so any cycle in the ranks' launch orders would stop the job.
#[track_caller]
fn verifies(backends: &[&'static str], mode: &str, ranks: u32, flags: &str) {
    for backend in backends {
        let host = Host::new(backend).with("STANDIN_ONE_QUEUE=1");
        let finished = host.run(mode, ranks, &format!("{flags} --verify")).succeeded();
        assert!(finished.stdout.contains("Verified:"), "{}", finished.stdout);
        let summary = host.scratch.summary("run");
        assert_eq!((&summary["backend"], &summary["complete"]), (&json!(backend), &json!(true)));
        host.scratch.assert_matched_whole("run");
    }
}

/// MPI sums only f32 on a GPU.
fn summable(backend: &str) -> &'static str {
    if AWARE_MPIS.contains(&backend) { "--dtype f32" } else { "" }
}

#[test]
fn dp_and_fsdp() {
    verifies(&BACKENDS, "dp", 3, "--bucket-mb 0.1");
    verifies(&COLLECTIVE_LIBRARIES, "dp", 2, "--buckets 7 --dtype bf16 --no-overlap");
    verifies(&["nccl"], "dp", 2, "--buckets 300");
    verifies(&BACKENDS, "fsdp", 5, "--dtype bf16 --reduce-dtype f32");
    verifies(&COLLECTIVE_LIBRARIES, "fsdp", 6, "--shard 3 --units 3 --dtype f16");
}

#[test]
fn pipelines_of_every_schedule() {
    verifies(&BACKENDS, "hybrid_2d", 6, "--pp 3 --microbatches 2");
    verifies(&["nccl", "mpi_gpu_hip"], "hybrid_2d", 3, "--schedule interleaved --microbatches 7");
    verifies(&["rccl"], "hybrid_2d", 5, "--schedule gpipe --microbatches 2 --dtype f16");
    verifies(&["nccl"], "hybrid_2d", 4, "--model tiny.toml --pp 2 --shard 2 --dtype bf16");
}

#[test]
fn tensor_parallelism() {
    verifies(&BACKENDS, "hybrid_3d", 8, "--model tiny.toml --microbatches 2");
    verifies(&COLLECTIVE_LIBRARIES, "hybrid_3d", 9, "--sequence-parallel --microbatches 3 --dtype bf16");
}

#[test]
fn experts_even_and_uneven() {
    verifies(&BACKENDS, "hybrid_3d_moe", 4, "--microbatches 2");
    verifies(&COLLECTIVE_LIBRARIES, "hybrid_3d_moe", 3, "--imbalance 6 --dtype bf16 --microbatches 1");
    verifies(&["nccl"], "hybrid_3d_moe", 6, "--pp 1 --ep 3 --shard 6 --imbalance 2.5 --microbatches 1");
    verifies(&AWARE_MPIS, "hybrid_3d_moe", 3, "--pp 1 --ep 3 --imbalance 2.5 --microbatches 1");
}

#[test]
fn every_axis_and_schedule() {
    for ((mode, ranks, flags), backend) in AXES.into_iter().zip(BACKENDS.into_iter().cycle()) {
        verifies(&[backend], mode, ranks, &format!("--model latent.toml {flags} {} -w 0", summable(backend)));
    }
}

#[test]
fn messages_in_pieces() {
    verifies(&["nccl", "mpi_gpu_hip"], "hybrid_2d", 2, "--batch-size 501 --microbatches 1 --buffer-mb 1");
}

#[test]
fn a_slowed_rank_is_named() {
    let plain = PROXIES.map(|mode| (mode, 4, "--model experts.toml --batch-size 2"));
    for ((mode, ranks, job), backend) in plain.into_iter().chain(AXES).zip(BACKENDS.into_iter().cycle()) {
        let host = Host::new(backend);
        host.run(
            mode,
            ranks,
            &format!("--model latent.toml {job} {} --forward-ms 200 -w 0 --inject rank=2,slow=2", summable(backend)),
        )
        .succeeded();
        let found = host.scratch.analysis("run");
        let named: Value = found["stragglers"].as_array().unwrap().iter().map(|one| one["rank"].clone()).collect();
        assert_eq!(named, json!([2]), "{mode} {job} on {backend}: {found}");
    }
}

#[test]
fn a_profiler_is_told_of_iterations_and_groups() {
    for backend in ["nccl", "mpi_gpu_cuda"] {
        let host = Host::new(backend).with("NVTX_INJECTION64_PATH=$PWD/lib/standins.so");
        host.run("dp", 2, "--buckets 2").succeeded();
        let names = ["warm-up", "iteration 0", "iteration 1"].map(|name| [name, "all_reduce dp", "all_reduce dp"]);
        assert_eq!(host.journal(1, "push"), names.as_flattened());
        assert_eq!(host.journal(1, "pop").len(), 9);
    }
}

#[cfg(feature = "netcheck")]
#[test]
fn netcheck_runs_on_every_backend() {
    for backend in BACKENDS {
        let host = Host::new(backend);
        host.run("netcheck", 2, "--ranks-per-node 1 --seconds 0.01 -e 4K --expect-gb-s 0");
        let summary = host.scratch.summary("run");
        let counts = ["pairs", "sweep"].map(|list| summary[list].as_array().unwrap().len());
        assert_eq!((&summary["complete"], counts), (&json!(true), [2, 12]), "{backend}");
        assert!(summary["sweep"].as_array().unwrap().iter().all(|row| row["wrong"] == 0), "{summary}");
    }
}

#[cfg(feature = "replay")]
#[test]
fn a_replay_runs_on_nccl() {
    let host = Host::new("nccl");
    let job = "simulate hybrid_2d -n 4 --pp 2 --shard 2 --microbatches 2 --model tiny.toml --forward-ms 2 --out job";
    crate::common::run(&mut host.scratch.alone(env!("CARGO_BIN_EXE_skewbench"), job)).succeeded();
    host.run("replay", 4, "--profile job --verify -w 0 -r 2").succeeded();
    host.scratch.assert_matched_whole("run");
}
