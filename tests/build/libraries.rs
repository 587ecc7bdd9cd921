//! Which vendor libraries a config is told of, and the files in systems/.

use std::fs;
use std::os::unix::fs::symlink;

use crate::checkout::{Checkout, assert_has, names};

/// Builds the config named after `backend`, and says what make printed.
fn build(checkout: &Checkout, backend: &str, declarations: &str, variables: &[&str]) -> String {
    checkout.system(&format!("CONFIGS += {backend}\n{declarations}"));
    checkout.make(&[&["-f", "Makefile.MINE"], variables].concat(), true)
}

#[track_caller]
fn assert_home(checkout: &Checkout, name: &str, home: Option<&str>) {
    assert_eq!(checkout.cargo_saw(&format!("SKEWBENCH_{name}_HOME")), home.map(|home| checkout.text(home)), "{name}");
}

/// Folders are relative to the checkout.
fn run_path(checkout: &Checkout) -> Vec<String> {
    let (flags, start) = (checkout.cargo_saw("CARGO_ENCODED_RUSTFLAGS").unwrap(), "-Clink-arg=-Wl,-rpath,");
    let folders = flags.split('\x1f').filter_map(|flag| flag.strip_prefix(start));
    folders.map(|folder| folder.replace(&checkout.text(""), "")).collect()
}

#[test]
fn cuda_comes_from_nvcc_and_nccl_from_cuda_or_else_from_usr() {
    let checkout = Checkout::new();
    assert_has(&build(&checkout, "nccl", "", &["SKEWBENCH_NCCL_HOME=/stale"]), "NCCL:     not found");
    assert_home(&checkout, "CUDA", None);
    assert_home(&checkout, "NCCL", None);

    checkout.script("cuda/bin/nvcc", "");
    symlink(checkout.path("cuda/bin/nvcc"), checkout.path("tools/nvcc")).unwrap();
    for file in ["cuda/lib64/libcudart.so.12", "root/usr/include/nccl.h", "root/usr/lib/x86_64-linux-gnu/libnccl.so.2"]
    {
        checkout.write(file, "");
    }
    let said = build(&checkout, "nccl", "", &[]);
    assert_has(&said, &format!("CUDA:     {0} (from {0}/bin/nvcc)", checkout.text("cuda")));
    assert!(!said.contains("warning"), "{said}");
    assert_home(&checkout, "NCCL", Some("root/usr"));
    assert_eq!(run_path(&checkout), ["system/lib", "cuda/lib64"]);

    checkout.write("cuda/include/nccl.h", "");
    build(&checkout, "nccl", "", &[]);
    assert_home(&checkout, "NCCL", Some("cuda"));

    checkout.write("my nccl/lib/libnccl.so.2", "");
    build(&checkout, "nccl", "NCCL_HOME := ~/my nccl/  \r", &[]);
    assert_home(&checkout, "NCCL", Some("my nccl"));
    assert_eq!(run_path(&checkout), ["system/lib", "cuda/lib64", "my nccl/lib"]);

    build(&checkout, "mpi_gpu_cuda", "", &[]);
    assert_home(&checkout, "CUDA", Some("cuda"));
    assert_home(&checkout, "NCCL", None);
    build(&checkout, "mpi_cpu", "", &[]);
    assert_home(&checkout, "CUDA", None);
}

#[test]
fn a_home_without_its_library_is_used_with_a_warning() {
    let checkout = Checkout::new();
    assert_has(&build(&checkout, "nccl", "NCCL_HOME := elsewhere", &[]), "elsewhere holds no libnccl.so on this host");
    assert_home(&checkout, "NCCL", Some("elsewhere"));
}

#[test]
fn each_source_of_rocm_outranks_the_one_before_and_rccl_follows() {
    let checkout = Checkout::new();
    let finds = |variables: &[&str], home| {
        build(&checkout, "rccl", "", variables);
        assert_home(&checkout, "ROCM", home);
        assert_home(&checkout, "RCCL", home);
    };
    finds(&[], None);
    checkout.write("root/opt/rocm/lib/librccl.so.1", "");
    finds(&[], Some("root/opt/rocm"));
    for version in ["6.9.1", "6.10.0", "6.10", "5.7.1"] {
        checkout.write(&format!("root/opt/rocm-{version}/lib/librccl.so.1"), "");
        checkout.write(&format!("root/opt/rocm-{version}/lib/libamdhip64.so.6"), "");
    }
    checkout.write("root/opt/rocm-7.0.tar", "");
    finds(&[], Some("root/opt/rocm-6.10.0"));
    assert_eq!(run_path(&checkout), ["system/lib", "root/opt/rocm-6.10.0/lib"]);
    finds(&["EBROOTROCM=easy"], Some("easy"));
    finds(&["EBROOTROCM=easy", "ROCM_PATH=module"], Some("module"));
    finds(&["ROCM_PATH=module", "ROCM_HOME=own"], Some("own"));
    build(&checkout, "rccl", "RCCL_HOME := newer", &[]);
    assert_home(&checkout, "RCCL", Some("newer"));
}

#[test]
fn oneccl_passes_its_folder_on_to_its_plug_ins() {
    let checkout = Checkout::new();
    for (variables, home) in [
        (&["ONECCL_ROOT=one"][..], "one"),
        (&["ONECCL_ROOT=one", "CCL_ROOT=two"], "two"),
        (&["CCL_ROOT=two", "ONECCL_HOME=three"], "three"),
    ] {
        checkout.write(&format!("{home}/lib/libccl.so.2"), "");
        build(&checkout, "oneccl", "", variables);
        assert_home(&checkout, "ONECCL", Some(home));
        assert_eq!(run_path(&checkout), ["system/lib".to_owned(), format!("{home}/lib")]);
        assert_has(&checkout.cargo_saw("CARGO_ENCODED_RUSTFLAGS").unwrap(), "--disable-new-dtags");
    }
}

#[test]
fn only_crays_mpi_gets_its_gpu_transport_library() {
    let checkout = Checkout::new();
    checkout.mpi("cray", "");
    checkout.script("tools/CC", "");
    let modules = "export CRAY_MPICH_DIR := cray\nexport PE_MPICH_GTL_DIR_amd_gfx90a := -L$(CURDIR)/gtl\n\
                   export PE_MPICH_GTL_DIR_nvidia90 := -L$(CURDIR)/gtl";
    assert_has(&build(&checkout, "mpi_gpu_hip", modules, &["CXX=CC"]), "without libmpi_gtl_hsa.so");
    checkout.write("gtl/libmpi_gtl_hsa.so", "");
    checkout.write("gtl/libmpi_gtl_cuda.so", "");
    for (backend, compiler, library) in [
        ("mpi_gpu_hip", "CXX=CC", Some("gtl/libmpi_gtl_hsa.so")),
        ("mpi_gpu_cuda", "CXX=CC", Some("gtl/libmpi_gtl_cuda.so")),
        ("mpi_gpu_cuda", "CXX=mpicxx", None),
        ("rccl", "CXX=CC", None),
    ] {
        build(&checkout, backend, modules, &[compiler]);
        assert_eq!(checkout.cargo_saw("SKEWBENCH_MPI_GPU_LIBRARY"), library.map(|file| checkout.text(file)));
        assert_eq!(run_path(&checkout).contains(&"gtl".to_owned()), library.is_some());
    }
    checkout.script("system/bin/mpicc", &format!(r#"echo 'cc -L"{}" -lmpi -lmpi_gtl_cuda'"#, checkout.text("gtl")));
    assert_has(&build(&checkout, "mpi_gpu_cuda", "", &[]), "gtl/libmpi_gtl_cuda.so");
}

#[test]
fn a_system_file_can_name_a_libclang() {
    let checkout = Checkout::new();
    let declarations = "LIBCLANG_PATH := /llvm/lib \nBINDGEN_EXTRA_CLANG_ARGS := -I/gcc";
    build(&checkout, "nccl", declarations, &[]);
    assert_eq!(checkout.cargo_saw("LIBCLANG_PATH").unwrap(), "/llvm/lib");
    assert_eq!(checkout.cargo_saw("BINDGEN_EXTRA_CLANG_ARGS").unwrap(), "-I/gcc");
}

#[test]
fn every_file_in_systems_asks_only_for_features_that_exist() {
    let checkout = Checkout::new();
    checkout.script("tools/CC", "echo -lmpi");
    for file in names(&checkout.path("systems")) {
        checkout.make(&["-f", &format!("systems/{file}")], true);
    }
    assert_eq!(names(&checkout.path("bin")), ["mpi_cpu", "mpi_gpu_cuda", "mpi_gpu_hip", "nccl", "rccl"]);
    let manifest = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml")).unwrap();
    let manifest: toml::Table = manifest.parse().unwrap();
    for line in checkout.read("cargo.log").lines() {
        for feature in line.rsplit(' ').next().unwrap().split(',') {
            assert!(manifest["features"].get(feature).is_some(), "Cargo.toml has no feature {feature}");
        }
    }
}
