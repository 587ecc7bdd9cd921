//! What `cargo package` and `cargo install` need of the manifest.

use std::path::Path;
use std::process::Command;

fn sources(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path.display().to_string()] }).collect()
}

/// Cargo leaves out any folder that has a manifest of its own, and refuses a dependency that is only a path.
#[test]
fn the_package_holds_all_that_the_build_reads() {
    let arguments = ["package", "--list", "--allow-dirty", "--offline"];
    let listed = Command::new(env!("CARGO")).args(arguments).output().unwrap();
    assert!(listed.status.success(), "{}", String::from_utf8_lossy(&listed.stderr));
    let listed = String::from_utf8(listed.stdout).unwrap();
    for file in ["src", "recorder", "configs"].into_iter().flat_map(|folder| sources(Path::new(folder))) {
        assert!(listed.lines().any(|line| line == file), "the package lacks {file}");
    }

    let manifest: toml::Table = toml::from_str(&std::fs::read_to_string("Cargo.toml").unwrap()).unwrap();
    for table in ["dependencies", "build-dependencies"] {
        for (name, dependency) in manifest[table].as_table().unwrap() {
            assert!(dependency.get("path").is_none(), "{name} would have to be published first");
        }
    }
}
