//! Links the libraries that no dependency brings.

const LIBRARY: &str = "SKEWBENCH_MPI_GPU_LIBRARY";

fn main() {
    link_mpi_gpu_library();
    #[cfg(feature = "otf2")]
    link_otf2();
    #[cfg(feature = "record")]
    compile_recorder();
}

/// `skewbench` carries the library within it, since `cargo install` installs nothing but binaries. It is optimised in
/// every profile, as its time is part of what it measures.
#[cfg(feature = "record")]
fn compile_recorder() {
    let variable = |name| std::env::var(name).expect("Cargo sets it");
    println!("cargo::rerun-if-changed=recorder");
    let mut rustc = std::process::Command::new(variable("RUSTC"));
    rustc.args(["recorder/lib.rs", "--crate-name=recorder", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["-Copt-level=3", "-Clto", "-Cforce-frame-pointers=yes", "-Cstrip=symbols"]);
    rustc.args(["--target", &variable("TARGET"), "--out-dir", &variable("OUT_DIR")]);
    rustc.args(std::env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if !rustc.status().is_ok_and(|status| status.success()) {
        println!("cargo::error=the library of `skewbench record` did not compile. Leave out the feature `record`");
    }
}

/// Version 3.0 changed the arguments of several functions that we call.
#[cfg(feature = "otf2")]
fn link_otf2() {
    // Naming the system's folder to the linker would put its MPI before the one that was chosen.
    match pkg_config::Config::new().print_system_libs(false).range_version("3.0".."4").probe("otf2") {
        Ok(library) => {
            // A module's library is often not on the loader's path.
            for folder in library.link_paths.iter().filter(|folder| !folder.starts_with("/usr/lib")) {
                println!("cargo::rustc-link-arg-bin=skewbench=-Wl,-rpath,{}", folder.display());
            }
        }
        Err(_) => println!(
            "cargo::error=the feature `otf2` needs OTF2 3, which pkg-config does not find. Install it (Debian: \
             libopen-trace-format2-dev), or add the folder of otf2.pc to PKG_CONFIG_PATH"
        ),
    }
}

/// What Cray MPICH needs for GPU buffers, where the makefiles found it.
///
/// Only the proxies get it. It needs the GPU's driver, and the analyzer must start without one.
fn link_mpi_gpu_library() {
    println!("cargo::rerun-if-env-changed={LIBRARY}");
    let Ok(library) = std::env::var(LIBRARY) else { return };
    for proxy in ["dp", "fsdp", "hybrid_2d", "hybrid_3d", "hybrid_3d_moe", "netcheck", "replay"] {
        // No proxy calls it, so the linker would drop it; and a login node may lack the driver.
        for argument in ["-Wl,--allow-shlib-undefined,--push-state,--no-as-needed", &library, "-Wl,--pop-state"] {
            println!("cargo::rustc-link-arg-bin={proxy}={argument}");
        }
    }
}
