//! A temporary copy of the makefiles and scripts, with stand-ins for cargo and MPI.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

const COPIED: &str = "Makefile Makefile.common Makefile.flags.mk systems scripts";
/// All that the copy sees of this machine, so that no real cargo, MPI or apt is within reach.
const TOOLS: &str = "make sh bash env awk cat cksum cp dirname find grep ln mkdir mktemp nice nproc \
                     printf echo realpath rm sed sort tr true xargs";
pub const INCLUDES: &str = "include Makefile.flags.mk\ninclude Makefile.common\n";

const CARGO: &str = r#"echo "$*" >> "$HOME/cargo.log"
[ "$1" = build ] || exit 0
env > "$HOME/cargo.env"
mkdir -p "$CARGO_TARGET_DIR/release"
for name in dp fsdp hybrid_2d hybrid_3d hybrid_3d_moe netcheck replay skewbench; do
  cp "$HOME/product" "$CARGO_TARGET_DIR/release/$name"
done"#;

/// One test at a time: a script cannot run while another thread's child holds it open to write.
static TURN: Mutex<()> = Mutex::new(());

pub struct Checkout {
    folder: tempfile::TempDir,
    _turn: std::sync::MutexGuard<'static, ()>,
}

impl Checkout {
    pub fn new() -> Self {
        let this = Self {
            _turn: TURN.lock().unwrap_or_else(|poisoned| poisoned.into_inner()),
            folder: tempfile::Builder::new().prefix("a checkout ").tempdir().unwrap(),
        };
        let mut copy = Command::new("cp");
        copy.current_dir(env!("CARGO_MANIFEST_DIR")).arg("-R").args(COPIED.split(' '));
        assert!(copy.arg(this.path("")).status().unwrap().success());
        this.script("tools/cargo", CARGO);
        let search = std::env::var_os("PATH").unwrap();
        for tool in TOOLS.split_whitespace() {
            let real = std::env::split_paths(&search).map(|dir| dir.join(tool)).find(|p| p.is_file());
            symlink(real.expect(tool), this.path("tools").join(tool)).unwrap();
        }
        this.script("tools/cc", "");
        this.script("tools/pkg-config", "");
        this.script("product", r#"cat "$2.json""#);
        this.write("clang/libclang.so", "");
        this.mpi("system", "");
        this
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn script(&self, name: &str, body: &str) {
        self.write(name, &format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn mpi(&self, home: &str, suffix: &str) {
        let top = self.text(home);
        let show = format!(r#"echo 'gcc -I"{top}/include" -L"{top}/lib" -lmpi'"#);
        self.script(&format!("{home}/bin/mpicc{suffix}"), &show);
        self.script(&format!("{home}/bin/mpicxx{suffix}"), &show);
        self.write(&format!("{home}/include/mpi.h"), home);
        self.write(&format!("{home}/lib/libmpi.so"), "");
    }

    /// A launcher whose runs are judged `slowed` with `--inject`, and `healthy` without.
    pub fn launcher(&self, version: &str, slowed: &str, healthy: &str) {
        self.write("slowed.json", slowed);
        self.write("healthy.json", healthy);
        let body = format!(
            r#"[ "$1" != --version ] || exec echo '{version}'
echo "root=$OMPI_ALLOW_RUN_AS_ROOT $*" >> mpirun.log
for out; do :; done
mkdir "$out" || exit
case "$*" in *--inject*) cp slowed.json "$out.json" ;; *) cp healthy.json "$out.json" ;; esac"#
        );
        self.script("system/bin/mpirun", &body);
    }

    pub fn system(&self, declarations: &str) {
        self.write("Makefile.MINE", &format!("{declarations}\n{INCLUDES}"));
    }

    pub fn make(&self, arguments: &[&str], succeeds: bool) -> String {
        let output = Command::new(self.path("tools/make"))
            .args(arguments)
            .current_dir(self.path(""))
            .env_clear()
            .env("HOME", self.path(""))
            .env("LIBCLANG_PATH", self.path("clang"))
            .env("SKEWBENCH_SYSTEM_ROOT", self.path("root"))
            .env("PATH", format!("{}:{}", self.text("tools"), self.text("system/bin")))
            .output()
            .unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.success(), succeeds, "make {arguments:?}:\n{said}");
        said
    }

    pub fn cargo_saw(&self, variable: &str) -> Option<String> {
        let prefix = format!("{variable}=");
        self.read("cargo.env").lines().find_map(|line| Some(line.strip_prefix(&prefix)?.to_owned()))
    }
}

pub fn names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> = entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// The plain files in `folder`.
pub fn binaries(folder: &Path) -> Vec<String> {
    names(folder).into_iter().filter(|name| folder.join(name).symlink_metadata().unwrap().is_file()).collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}
