//! `make setup`, `make demo` and `make vendor`.

use std::fs;

use crate::checkout::{Checkout, assert_has};

fn report(verdict: &str, stragglers: &[u32]) -> String {
    let stragglers: Vec<_> = stragglers.iter().map(|rank| serde_json::json!({"rank": rank})).collect();
    let ranks = serde_json::json!([{"rank": 5}]);
    let report = serde_json::json!({"verdict": verdict, "ranks": ranks, "stragglers": stragglers, "later": ranks});
    format!("{report:#}\n")
}

#[test]
fn ignored_tests_run_where_their_needs_are_met() {
    let checkout = Checkout::new();
    let cargo = |second_need: &str, second_run: &str| {
        let ignored =
            format!("echo 'test a::one ... ignored, needs zsh'; echo 'test two ... ignored, needs {second_need}'");
        checkout.script("tools/cargo", &format!(r#"case "$*" in *--ignored*) {second_run} ;; *) {ignored} ;; esac"#));
    };
    checkout.script("tools/zsh", "");
    cargo("fish", r#"echo "$*" > cargo.log"#);
    assert_has(&checkout.make(&["test"], true), "ignored: two, which needs fish\n");
    assert!(checkout.read("cargo.log").ends_with(" -- --ignored --exact a::one\n"));

    cargo("fish", "exit 1");
    checkout.make(&["test"], false);
    cargo("a pony", "true");
    assert_has(&checkout.make(&["test"], false), "error: a test needs \"a pony\"");
}

#[test]
fn setup_installs_only_what_is_missing_or_says_what_that_is() {
    let checkout = Checkout::new();
    checkout.script("tools/id", "echo 1000");
    checkout.script("tools/sudo", "exit 1");
    let apt = r#"echo "$*" >> apt.log; case "$*" in *install*) cp -R packaged/bin system/ ;; esac"#;
    checkout.script("tools/apt-get", apt);
    checkout.make(&["test"], true);
    assert_eq!(
        checkout.read("cargo.log"),
        "test --locked --no-fail-fast --workspace --features mpi_cpu nccl mpi_gpu_cuda rccl mpi_gpu_hip oneccl nvml otf2\n"
    );

    checkout.mpi("packaged", "");
    let remove_mpi = || fs::remove_dir_all(checkout.path("system/bin")).unwrap();
    remove_mpi();
    checkout.make(&["setup", "MPI_HOME=packaged"], true);
    assert_has(&checkout.make(&["setup", "MPI_HOME=/no/mpi"], false), "MPI_HOME is /no/mpi");
    assert_has(&checkout.make(&["test"], false), "apt-get install libopenmpi-dev openmpi-bin\n");
    assert_eq!(checkout.read("apt.log"), "");

    for (user, sudo) in [("echo 0", "exit 1"), ("echo 1000", r#"shift; exec "$@""#)] {
        checkout.script("tools/id", user);
        checkout.script("tools/sudo", sudo);
        checkout.write("apt.log", "");
        checkout.make(&["setup"], true);
        assert!(checkout.read("apt.log").ends_with("recommends libopenmpi-dev openmpi-bin\n"));
        remove_mpi();
    }
    checkout.script("tools/apt-get", "exit 100");
    assert_has(&checkout.make(&["setup"], false), "apt-get failed");
}

#[test]
fn the_demo_runs_twice_and_suits_the_launcher() {
    let checkout = Checkout::new();
    for (version, start) in [
        ("mpirun (Open MPI) 4.1.4", "root=1 --oversubscribe --bind-to none -n 8"),
        ("HYDRA build details:", "root= -n 8"),
    ] {
        checkout.launcher(version, &report("straggler", &[5, 2]), &report("healthy", &[]));
        checkout.write("mpirun.log", "");
        assert_has(&checkout.make(&["demo"], true), "named rank 5");
        let log = checkout.read("mpirun.log");
        assert_has(&log, &format!("{start} bin/mpi_cpu/dp --model gpt --inject rank=5,slow=1.5 --forward-ms"));
        assert_has(&log, &format!("{start} bin/mpi_cpu/dp --model gpt --forward-ms"));
    }
}

#[test]
fn the_demo_fails_on_a_wrong_verdict() {
    let checkout = Checkout::new();
    let (slowed, healthy) = (report("straggler", &[5]), report("healthy", &[]));
    for (first, second, found) in [
        (&healthy, &healthy, "is 'healthy', where"),
        (&report("straggler", &[2, 5]), &healthy, "is 'straggler, rank 2', where"),
        (&report("straggler", &[]), &healthy, "is 'straggler', where"),
        (&slowed, &slowed, "where 'healthy' was expected"),
        (&slowed, &report("undecided", &[]), "is 'undecided', where"),
    ] {
        checkout.launcher("HYDRA", first, second);
        assert_has(&checkout.make(&["demo"], false), found);
    }
}

#[test]
fn vendoring_points_cargo_at_the_copy_and_never_overwrites_other_settings() {
    let checkout = Checkout::new();
    checkout.script("tools/cargo", "exit 101");
    checkout.make(&["vendor"], false);
    assert!(!checkout.path(".cargo/config.toml").exists());

    checkout.script("tools/cargo", r#"[ ! -e .cargo/config.toml ] && echo "$*" > cargo.log"#);
    for file in ["Makefile", "systems/Makefile.lumi"] {
        checkout.make(&["-f", file, "vendor"], true);
        assert_has(&checkout.read("cargo.log"), "vendor --locked");
    }
    checkout.script("tools/cargo", "exit 101");
    checkout.make(&["vendor"], false);
    let settings: toml::Table = checkout.read(".cargo/config.toml").parse().unwrap();
    let source = settings["source"]["crates-io"]["replace-with"].as_str().unwrap();
    assert_eq!(settings["source"][source]["directory"].as_str(), Some("vendor"));

    checkout.write(".cargo/config.toml", "[build]\njobs = 4\n");
    assert_has(&checkout.make(&["vendor"], false), "settings of your own");
    assert_eq!(checkout.read(".cargo/config.toml"), "[build]\njobs = 4\n");
}
