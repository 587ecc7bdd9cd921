//! Checks the host names of several files. Containers may have one name on every machine, and ranks that are taken
//! to share a clock are never aligned.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};

use super::profile::Capture;
use crate::trace::Warning;

/// What one file says of its machine.
pub struct Machine<'a> {
    pub file: &'a Path,
    pub name: &'a mut Option<String>,
    /// The unique ids of its GPUs, in order, where they are recorded.
    pub gpu_ids: &'a [String],
    pub captures: Vec<&'a Capture>,
}

/// Takes a name from the files that share it if two of them claim the same GPU.
pub fn drop_false_names<'a>(machines: impl Iterator<Item = Machine<'a>>) -> Result<Vec<Warning>> {
    let mut by_name: BTreeMap<String, Vec<Machine<'_>>> = BTreeMap::new();
    for machine in machines {
        if let Some(name) = machine.name.clone() {
            by_name.entry(name).or_default().push(machine);
        }
    }
    let names_differ = by_name.len() > 1;
    let mut warnings = Vec::new();
    for (name, sharing) in by_name {
        let ids = sharing[0].gpu_ids;
        let is_one_machine = !ids.is_empty() && sharing.iter().all(|machine| machine.gpu_ids == ids);
        // Slurm shows each task its GPU as device 0. A name that other machines lack is then believed.
        let are_hidden = sharing.iter().flat_map(|machine| &machine.captures).all(|capture| capture.device == Some(0));
        let is_distinctive = names_differ && !name.starts_with("localhost");
        if claim_one_gpu(&sharing)? && !(is_one_machine || (are_hidden && is_distinctive)) {
            sharing.into_iter().for_each(|machine| *machine.name = None);
            warnings.push(Warning::SharedHostName(name));
        }
    }
    Ok(warnings)
}

/// When they do so is no evidence, since the clocks of two hosts may differ by more than a capture's length.
fn claim_one_gpu(machines: &[Machine<'_>]) -> Result<bool> {
    let mut claims = Vec::new();
    for machine in machines {
        for &capture in &machine.captures {
            // MPI calls have no GPU, so their process stands for it.
            let gpu = capture.device.ok_or(capture.process.as_ref().map(|process| process.pid));
            claims.push((gpu, machine.file, capture));
        }
    }
    claims.sort_by_key(|&(gpu, _, capture)| (gpu, capture.events.first().map(|event| event.span.start)));
    let mut found = false;
    for (&(gpu, file, capture), &(other_gpu, other_file, other)) in claims.iter().zip(claims.iter().skip(1)) {
        if gpu == other_gpu && file != other_file {
            // Recorded ranks get an error of their own.
            ensure!(
                capture.rank.is_some() || capture.events != other.events,
                "{} and {} hold the same capture; give only one of them",
                file.display(),
                other_file.display()
            );
            found = true;
        }
    }
    Ok(found)
}
