//! `--compute gemm` on cuBLAS and hipBLAS.

use serde_json::json;

use crate::common::PROXIES;
use crate::host::{BACKENDS, COLLECTIVE_LIBRARIES, Host};

#[test]
fn every_mode_multiplies_rightly_in_every_type() {
    for (backend, blas) in COLLECTIVE_LIBRARIES.into_iter().zip(["cuBLAS 12.4.5", "hipBLAS 2"]) {
        for (mode, dtype) in PROXIES.into_iter().zip(["f32", "bf16", "f16"].into_iter().cycle()) {
            let host = Host::new(backend).with("STANDIN_ONE_QUEUE=1 STANDIN_MFLOPS=500");
            let flags = format!("--compute gemm --verify --batch-size 2 --dtype {dtype}");
            let said = host.run(mode, 4, &flags).succeeded().stdout;
            assert!(said.contains("matrix products, with the right values on every rank"), "{said}");
            let summary = host.scratch.summary("run");
            assert_eq!([&summary["versions"]["blas"], &summary["gemm"]["dtype"]], [blas, dtype]);
            host.scratch.assert_matched_whole("run");
        }
    }
}

/// The first product that a stand-in computes is of the random numbers that are timed.
#[test]
fn a_gpu_with_one_wrong_element_is_named() {
    for (backend, product) in BACKENDS.into_iter().zip(2..) {
        let host = Host::new(backend).with(&format!("STANDIN_WRONG_PRODUCT=$((RANK == 2 ? {product} : 0))"));
        let failed = host.run("dp", 3, "--compute gemm --verify --batch-size 2");
        failed.refused(1, &["rank 2 on", "its device computes wrongly"]);
    }
}

/// Its products are long enough for the host to keep ahead, so their times follow from their sizes.
fn run_at(backend: &'static str, mflops: &str, flags: &str) -> Host {
    let host = Host::new(backend).with(&format!("STANDIN_MFLOPS={mflops} STANDIN_TIMES=1"));
    host.run("dp", 3, &format!("--compute gemm --batch-size 2 --buckets 2 -r 6 {flags}")).succeeded();
    host
}

#[test]
fn a_slow_gpu_does_the_same_work_and_is_named_with_its_speed() {
    for backend in COLLECTIVE_LIBRARIES {
        let host = run_at(backend, "$((RANK == 1 ? 8 : 10))", "--forward-ms 100");
        let launched = [0, 1, 2].map(|rank| host.journal(rank, "ran").iter().filter(|l| l.contains("product")).count());
        assert!(launched[0] > 0 && launched == [launched[0]; 3], "{launched:?}");

        let (found, summary) = (host.scratch.analysis("run"), host.scratch.summary("run"));
        let (finding, straggler) = (&found["findings"][0], &found["stragglers"][0]);
        assert_eq!(json!([finding["cause"], finding["ranks"]]), json!(["slow_compute", [1]]), "{found:#}");
        assert!(finding["evidence"].as_str().unwrap().contains("TFLOP/s beside its peers'"), "{finding}");
        let speeds = &summary["gemm"]["tflops"];
        for (found, mflops) in
            [(&straggler["tflops"], 8.0), (&straggler["peer_tflops"], 10.0), (&speeds[1], 8.0), (&speeds[2], 10.0)]
        {
            assert!((found.as_f64().unwrap() * 1e6 / mflops - 1.0).abs() < 0.03, "{straggler} {speeds}");
        }
    }
}

#[test]
fn gpus_that_differ_as_healthy_ones_do_are_not_named() {
    let found = run_at("nccl", "$((RANK == 1 ? 49 : 50))", "--forward-ms 100").scratch.analysis("run");
    assert_eq!(found["stragglers"], json!([]), "{found:#}");
}

/// A step takes 300 ms, and 400 with its pause.
#[test]
fn pauses_on_all_ranks_are_not_taken_for_their_speed() {
    let host = run_at("nccl", "10", "--forward-ms 100 --inject rank=all,delay=100ms");
    let (found, summary) = (host.scratch.analysis("run"), host.scratch.summary("run"));
    assert!((summary["gemm"]["tflops"][0].as_f64().unwrap() * 1e5 - 1.0).abs() < 0.03, "{summary}");
    assert!((found["findings"][0]["saving"].as_f64().unwrap() - 0.25).abs() < 0.02, "{found:#}");
}

#[test]
fn steps_too_short_to_judge_a_gpu_get_a_warning() {
    for (flags, is_short) in [("--forward-ms 0.05", true), ("--forward-ms 5", false)] {
        assert_eq!(run_at("rccl", "1000", flags).warns("short_products"), is_short);
    }
}
