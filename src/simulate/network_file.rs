//! Reads a network file, and the files that it names.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::library::LibraryProfile;
use super::nccl_tests;
use super::network::Network;
use crate::workload::catalog::{self, Entry};

impl Entry for Network {
    const NOUN: &str = "network";
    const PAGE: &str = "docs/simulate.md";
    const BUILT_IN: &[&str] = catalog::NETWORKS;

    fn names(&self) -> Vec<&str> {
        vec![&self.name]
    }

    fn from_file(path: &Path, text: &str) -> Result<Self> {
        let mut network = checked(text)?;
        catalog::name_after_file(&mut network.name, path);
        if let Some(library) = network.library.take() {
            network.library = Some(with_named_files(library, &network, path.parent().unwrap_or(path))?);
        }
        Ok(network)
    }
}

fn checked(text: &str) -> Result<Network> {
    let network: Network = catalog::from_toml(text)?;
    network.check()?;
    Ok(network)
}

/// Paths start from `folder`.
fn with_named_files(mut library: LibraryProfile, network: &Network, folder: &Path) -> Result<LibraryProfile> {
    if let Some(path) = library.from.take().map(|path| folder.join(path)) {
        ensure!(
            library == LibraryProfile::default(),
            "`library.from` brings all of [library]; leave out its other keys"
        );
        return library_of(&path).with_context(|| format!("cannot use {} as `library.from`", path.display()));
    }
    for path in std::mem::take(&mut library.nccl_tests).into_iter().map(|path| folder.join(path)) {
        add_nccl_tests(&mut library, network, &path)
            .with_context(|| format!("cannot use {} as the output of nccl-tests", path.display()))?;
    }
    Ok(library)
}

fn library_of(path: &Path) -> Result<LibraryProfile> {
    let library = checked(&catalog::read_description(path)?)?.library.filter(|library| !library.efficiency.is_empty());
    let library = library.context("it lists no efficiency; give the network.toml of a netcheck with all its tests")?;
    Ok(LibraryProfile { by_netcheck: false, from: None, nccl_tests: Vec::new(), ..library })
}

fn add_nccl_tests(library: &mut LibraryProfile, network: &Network, path: &Path) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    for times in nccl_tests::read(&catalog::read_description(path)?, &name, network.ranks_per_node)? {
        let curve = times.efficiency(network, network.shape_of(&times.groups[0]));
        library.efficiency.retain(|known| !known.is_like(&curve));
        library.efficiency.push(curve);
    }
    if library.name.is_empty() {
        library.name = "nccl".to_owned();
    }
    library.by_netcheck = false;
    library.check().context("its times do not fit this file's links; give the links that it ran on")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_networks_pass_the_checks_and_cite_a_source() {
        for network in catalog::built_in::<Network>() {
            network.check().unwrap();
            assert!(!network.source.is_empty(), "{}", network.name);
        }
    }
}
