//! The makefiles' targets, configs and variables, and what they put in bin/. Cargo and the MPI are stand-ins.

use std::collections::BTreeSet;
use std::path::Path;

use crate::Names;
use crate::checkout::{self, Checkout};

/// Each variable with a value, the backend of a config that it bears on, and what cargo is then given.
const VARIABLES: [(&str, &str, &str, &str); 19] = [
    ("BACKEND_<config>", "rccl", "mpi_cpu", "--features rccl,"),
    ("BINDGEN_EXTRA_CLANG_ARGS", "-I/mine", "mpi_cpu", "BINDGEN_EXTRA_CLANG_ARGS=-I/mine"),
    ("CARGO", "env MINE=1 cargo", "mpi_cpu", "MINE=1"),
    ("CARGO_TARGET_DIR", "mine", "mpi_cpu", "mine/configs/"),
    ("CONFIGS", "oneccl", "mpi_cpu", "--features oneccl,"),
    ("CUDA_HOME", "/mine", "nccl", "SKEWBENCH_CUDA_HOME=/mine"),
    ("CXX", "other/bin/mpicxx", "mpi_cpu", "other/bin/mpicc"),
    ("CXX_<config>", "other/bin/mpicxx", "mpi_cpu", "other/bin/mpicc"),
    ("LIBCLANG_PATH", "/mine", "mpi_cpu", "LIBCLANG_PATH=/mine"),
    ("MODES_<config>", "fsdp", "mpi_cpu", "mpi_cpu,fsdp,"),
    ("MPI_HOME", "other", "mpi_cpu", "other/bin/mpicc"),
    ("NCCL_HOME", "/mine", "nccl", "SKEWBENCH_NCCL_HOME=/mine"),
    ("ONECCL_HOME", "/mine", "oneccl", "SKEWBENCH_ONECCL_HOME=/mine"),
    ("RCCL_HOME", "/mine", "rccl", "SKEWBENCH_RCCL_HOME=/mine"),
    ("ROCM_HOME", "/mine", "rccl", "SKEWBENCH_ROCM_HOME=/mine"),
    ("WITH_ENERGY_PROFILER_<config>", "0", "mpi_cpu", "replay,parquet"),
    ("WITH_NVML_<config>", "1", "mpi_cpu", ",nvml"),
    ("WITH_OTF2_<config>", "1", "mpi_cpu", ",otf2"),
    ("WITH_PARQUET_<config>", "0", "mpi_cpu", ",energy\n"),
];

pub fn add_names(names: &mut Names, listed: &Names) {
    let checkout = Checkout::new();
    checkout.mpi("other", "");
    checkout.make(&[], true);
    add_files(names, &checkout.path("bin/mpi_cpu"), "");
    add_goals(names, &checkout, "Makefile");
    for system in checkout::names(&checkout.path("systems")) {
        add_goals(names, &checkout, &format!("systems/{system}"));
    }
    add_variables(names, &checkout);
    add_variables_of_targets(names, &checkout);
    for backend in choices(&checkout, "BACKEND_mpi_cpu", "one of: ") {
        if cargo_is_given(&checkout, "mpi_cpu", "BACKEND_<config>", &backend).contains(&format!("{backend},")) {
            names.add("make BACKEND_<config>", &backend);
        }
    }
    // A mode goes by its feature or by its binary, and the message has only the first.
    let modes = choices(&checkout, "MODES_mpi_cpu", "The modes are: ");
    let pairs = listed.of("make MODES_<config>");
    let listed_modes = pairs.iter().map(|pair| pair.split(':').next().unwrap());
    for mode in BTreeSet::from_iter(modes.iter().map(String::as_str).chain(listed_modes)) {
        checkout.make(&[&format!("MODES_mpi_cpu={mode}")], true);
        names.add("make MODES_<config>", &format!("{mode}:{}", checkout::binaries(&checkout.path("bin/mpi_cpu"))[0]));
    }
}

fn add_files(names: &mut Names, folder: &Path, prefix: &str) {
    for name in checkout::names(folder) {
        match folder.join(&name) {
            path if path.is_dir() => add_files(names, &path, &format!("{prefix}{name}/")),
            path if path.is_file() => names.add("make bin/<config>/", &format!("{prefix}{name}")),
            path => panic!("{} leads nowhere", path.display()),
        }
    }
}

/// The words of a message from `start` to the next full stop.
fn words_after(message: &str, start: &str) -> Vec<String> {
    let (_, rest) = message.split_once(start).unwrap_or_else(|| panic!("no `{start}` in: {message}"));
    rest.split('.').next().unwrap().split_whitespace().map(str::to_owned).collect()
}

fn choices(checkout: &Checkout, variable: &str, start: &str) -> Vec<String> {
    words_after(&checkout.make(&[&format!("{variable}=no-such-thing")], false), start)
}

/// Those that the makefile names when it is given another, and for which it has something to do.
fn add_goals(names: &mut Names, checkout: &Checkout, file: &str) {
    let refusal = checkout.make(&["-f", file, "no-such-goal"], false);
    for (kind, start) in [("configs", " has: "), ("targets", "Other targets: ")] {
        for goal in words_after(&refusal, start) {
            if !checkout.make(&["-f", file, "--dry-run", &goal], true).contains("Nothing to be done") {
                names.add(&format!("make {kind} of {file}"), &goal);
            }
        }
    }
}

/// Its arguments and its environment, where a system makefile has one config and sets one variable.
fn cargo_is_given(checkout: &Checkout, config: &str, variable: &str, value: &str) -> String {
    let variable = variable.replace("<config>", config);
    // Make would pass on a variable that came from its own environment, whether the makefiles know it or not.
    checkout.system(&format!("CONFIGS := {config}\n{variable} := {value}\nunexport {variable}"));
    checkout.write("cargo.log", "");
    checkout.make(&["-f", "Makefile.MINE"], true);
    checkout.read("cargo.log") + &checkout.read("cargo.env")
}

fn add_variables(names: &mut Names, checkout: &Checkout) {
    for (variable, value, config, effect) in VARIABLES {
        if cargo_is_given(checkout, config, variable, value).contains(effect) {
            names.add("make variables", variable);
        }
    }
    let tables = checkout.make(&["--eval", "tables: ; @echo '$(PATH_TABLE) $(stems:=_<config>)'", "tables"], true);
    for variable in tables.split_whitespace() {
        assert!(VARIABLES.iter().any(|(known, ..)| *known == variable), "give {variable} a row in VARIABLES");
    }
}

fn add_variables_of_targets(names: &mut Names, checkout: &Checkout) {
    if checkout.make(&["--dry-run", "bench", "PARTS=mine"], true).contains("-- mine") {
        names.add("make variables", "PARTS");
    }
    for variable in ["JOB", "JOBS", "OUT", "SEED", "SKEWBENCH"] {
        let flag = format!("--{} 'mine'", variable.to_lowercase());
        if checkout.make(&["--dry-run", "accuracy", &format!("{variable}=mine")], true).contains(&flag) {
            names.add("make variables", variable);
        }
    }
    checkout.script("tools/my-launcher", "echo launched; exit 1");
    if checkout.make(&["demo", "MPIRUN=my-launcher"], false).contains("launched") {
        names.add("make variables", "MPIRUN");
    }
}
