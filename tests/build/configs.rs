//! From a system makefile to cargo's features and the contents of bin/.

use std::fs;

use crate::checkout::{Checkout, INCLUDES, assert_has, binaries, names};

const PROXIES: [&str; 5] = ["dp", "fsdp", "hybrid_2d", "hybrid_3d", "hybrid_3d_moe"];
const EXAMPLE: &str = "CXX := mpicxx\nCUDA_HOME := /opt/cuda/12.4\nCONFIGS += nccl_nvml\n\
                       BACKEND_nccl_nvml := nccl\nWITH_NVML_nccl_nvml := 1\n";

#[test]
fn a_system_file_builds_wherever_it_lies_and_however_it_was_saved() {
    let clean = format!("{EXAMPLE}CCUTILS_INCLUDE := /x\nENERGY_PROFILER_HOME := /y\nWITH_MPI := 1\n{INCLUDES}");
    for (file, text) in [
        ("Makefile.MINE", clean.clone()),
        ("systems/Makefile.MINE", clean.clone()),
        ("Makefile.MINE", format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        ("Makefile.MINE", clean.replace('\n', " \t\r\n")),
        ("Makefile.MINE", clean.replace('\n', "  # why\n")),
    ] {
        let checkout = Checkout::new();
        checkout.write(file, &text);
        assert_has(&checkout.make(&["-f", file], true), "system/bin/mpicc (from CXX)");
        assert_eq!(
            checkout.read("cargo.log"),
            "build --release --locked --no-default-features --features nccl,dp,dp_pp,dp_pp_moe,dp_pp_tp,fsdp,netcheck,record,replay,nvml,energy,parquet\n"
        );
        assert_eq!(
            binaries(&checkout.path("bin/nccl_nvml")),
            [&PROXIES[..], &["netcheck", "replay", "skewbench"]].concat()
        );
    }
}

#[test]
fn configs_build_apart_and_clean_spares_results() {
    let checkout = Checkout::new();
    checkout.system("CONFIGS += cpu rccl\nBACKEND_cpu := mpi_cpu");
    checkout.make(&["-f", "Makefile.MINE", "cpu"], true);
    assert_eq!(names(&checkout.path("bin")), ["cpu"]);
    checkout.make(&["-f", "Makefile.MINE", "-j4"], true);
    assert_eq!(names(&checkout.path("bin")), ["cpu", "rccl"]);
    assert_eq!(names(&checkout.path("target/configs")), ["cpu", "rccl"]);

    checkout.write("bin/cpu/run/summary.json", "{}");
    checkout.make(&["-f", "Makefile.MINE", "clean"], true);
    assert_eq!(names(&checkout.path("bin")), ["cpu"]);
    assert_eq!(names(&checkout.path("bin/cpu")), ["run"]);
    assert!(!checkout.path("target/configs").exists());
}

#[test]
fn parquet_and_energy_can_be_turned_off_and_otf2_on() {
    let checkout = Checkout::new();
    checkout.make(
        &["MODES_mpi_cpu=dp", "WITH_PARQUET_mpi_cpu=0", "WITH_ENERGY_PROFILER_mpi_cpu=0", "WITH_OTF2_mpi_cpu=1"],
        true,
    );
    assert!(checkout.read("cargo.log").ends_with("--features mpi_cpu,dp,otf2\n"));
}

#[test]
fn narrowing_the_modes_removes_the_other_binaries() {
    let checkout = Checkout::new();
    checkout.make(&[], true);
    for modes in ["MODES_mpi_cpu=dp_pp", "MODES_mpi_cpu=hybrid_2d"] {
        checkout.make(&[modes], true);
        assert!(checkout.read("cargo.log").ends_with("--features mpi_cpu,dp_pp,energy,parquet\n"));
        assert_eq!(names(&checkout.path("bin/mpi_cpu")), ["cpp", "hybrid_2d", "hybrid_2d_loop", "skewbench"]);
        assert_eq!(names(&checkout.path("bin/mpi_cpu/cpp")), ["hybrid_parallel"]);
        assert_eq!(names(&checkout.path("bin/mpi_cpu/cpp/hybrid_parallel")), ["hybrid_2d", "hybrid_2d_loop"]);
    }
}

#[test]
fn loop_names_and_dlnetbench_paths_lead_to_the_proxies_wherever_the_folder_is_moved() {
    let checkout = Checkout::new();
    checkout.make(&[], true);
    let moved = checkout.path("bin/moved");
    fs::rename(checkout.path("bin/mpi_cpu"), &moved).unwrap();
    for (proxy, kind) in PROXIES.into_iter().zip(["data", "data", "hybrid", "hybrid", "hybrid"]) {
        let theirs = format!("cpp/{kind}_parallel/{proxy}");
        for link in [format!("{proxy}_loop"), format!("{theirs}_loop"), theirs] {
            assert_eq!(moved.join(&link).canonicalize().expect(&link), moved.join(proxy));
        }
    }
    checkout.write("bin/moved/cpp/data_parallel/run/summary.json", "{}");
    checkout.make(&["clean"], true);
    assert_eq!(names(&moved), ["cpp"]);
    assert_eq!(names(&moved.join("cpp")), ["data_parallel"]);
    assert_eq!(names(&moved.join("cpp/data_parallel")), ["run"]);
}

#[test]
fn wrong_declarations_are_named_before_cargo_runs() {
    let checkout = Checkout::new();
    for (declarations, goal, message) in [
        ("", "all", "no config is declared"),
        ("CONFIGS += gpu", "all", "Set BACKEND_gpu to one of: mpi_cpu nccl"),
        ("CONFIGS += gpu\nBACKEND_gpu := ncl", "all", "unknown backend 'ncl'"),
        ("CONFIGS += gpu\nBACKEND_gpu := nccl rccl", "all", "unknown backend 'nccl rccl'"),
        ("CONFIGS += nccl\nMODES_nccl := dp ddp", "all", "unknown mode 'ddp' in MODES_nccl"),
        ("CONFIGS += nccl\nWITH_NVML_nccl := yes", "all", "WITH_NVML_nccl is 'yes'"),
        ("CONFIGS += nccl", "rccl", "unknown config 'rccl'. Makefile.MINE has: nccl"),
        ("CONFIGS += clean", "all", "'clean' cannot name a config"),
        ("CONFIGS += nccl, rccl", "all", "'nccl,' cannot name a config"),
        ("CONFIGS += nccl\nMPI_HOME := /no/mpi", "all", "MPI_HOME is /no/mpi, which has neither"),
        ("CONFIGS += nccl\nCXX := mpiicpx", "all", "CXX names mpiicpx, which was not found"),
    ] {
        checkout.system(declarations);
        assert_has(&checkout.make(&["-f", "Makefile.MINE", goal], false), message);
    }
    assert_eq!(checkout.read("cargo.log"), "");
}

#[test]
fn a_mistyped_declaration_is_named_with_its_remedy_and_again_after_the_build() {
    let checkout = Checkout::new();
    for (name, remedy) in [
        ("WITH_NVML", "Add a config's name: WITH_NVML_nccl"),
        ("MODES_ncl", "End it with a name from CONFIGS: nccl"),
        ("MODE_nccl", "A config is declared by: BACKEND_<config> MODES_<config>"),
        ("WITH_NVLM", "A config is declared by"),
        ("CUDA_HOME_nccl", "A config is declared by"),
        ("CONFIG", "Declare configs in CONFIGS"),
    ] {
        checkout.system(&format!("CONFIGS += nccl\n{name} := 1"));
        let said = checkout.make(&["-f", "Makefile.MINE"], true);
        assert_has(&said, &format!("warning: {name} has no effect. {remedy}"));
        assert_has(&said, &format!("built without regard to {name};"));
    }
    assert_has(&checkout.make(&["MODES=dp"], true), "MODES has no effect. Add a config's name: MODES_mpi_cpu");
}

#[test]
fn variables_of_dlnetbench_the_environment_and_configs_set_aside_draw_no_warning() {
    let checkout = Checkout::new();
    let theirs = "CXXFLAGS := -O2\nEXTRA_CXXFLAGS_nccl := -O2\nWITH_MPI := 1\nWITH_MPI_nccl := 1\nMPICUDA_HOME := /x";
    checkout.system(&format!("CONFIGS += nccl cpu\nBACKEND_cpu := mpi_cpu\nCXX_cpu := mpicxx\n{theirs}"));
    checkout.script("tools/with-variables", r#"MODE=x WITH_NVML=1 BACKEND=nccl make "$@""#);
    checkout.write("Makefile.OUTER", "all:\n\t@with-variables -f Makefile.MINE\n");
    for arguments in [&["-f", "Makefile.OUTER"][..], &["-f", "Makefile.MINE", "CONFIGS=nccl"]] {
        let said = checkout.make(arguments, true);
        assert!(said.contains("Built:    bin/nccl/dp") && !said.contains("warning"), "{said}");
    }
    for system in names(&checkout.path("systems")) {
        assert!(!checkout.make(&["-f", &format!("systems/{system}"), "clean"], true).contains("warning"), "{system}");
    }
}

#[test]
fn a_path_may_stand_in_double_quotes() {
    let checkout = Checkout::new();
    checkout.mpi("other", "");
    checkout
        .system(&format!("CONFIGS += nccl\nMPI_HOME := \"{}\"\nCUDA_HOME := \"/opt/cuda\"", checkout.text("other")));
    checkout.make(&["-f", "Makefile.MINE"], true);
    assert_eq!(checkout.cargo_saw("MPICC"), Some(checkout.text("other/bin/mpicc")));
    assert_eq!(checkout.cargo_saw("SKEWBENCH_CUDA_HOME").as_deref(), Some("/opt/cuda"));
}

#[test]
fn a_failed_compile_fails_the_build() {
    let checkout = Checkout::new();
    checkout.make(&[], true);
    checkout.script("tools/cargo", "exit 101");
    assert!(!checkout.make(&[], false).contains("Built:"));
}
