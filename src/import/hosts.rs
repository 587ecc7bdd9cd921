//! Checks the host names of several files. Containers may have one name on every machine, and ranks that are taken
//! to share a clock are never aligned.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::profile::{Capture, ClaimedTwice};
use crate::trace::Warning;

/// What one file says of its machine.
pub struct Machine<'a> {
    pub file: &'a Path,
    pub name: &'a mut Option<String>,
    /// The unique ids of its GPUs, in order, where they are recorded.
    pub gpu_ids: &'a [String],
    pub captures: Vec<&'a Capture>,
}

/// A capture of a GPU, and its file.
type Claim<'a> = (&'a Path, &'a Capture);

/// Takes a name from the files that share it if two of them claim the same GPU.
pub fn drop_false_names<'a>(machines: impl Iterator<Item = Machine<'a>>) -> Result<Vec<Warning>> {
    let mut by_name: BTreeMap<String, Vec<Machine<'_>>> = BTreeMap::new();
    for machine in machines {
        if let Some(name) = machine.name.clone() {
            by_name.entry(name).or_default().push(machine);
        }
    }
    let names_differ = by_name.len() > 1;
    let all_were_captured_twice = names_differ && by_name.values().all(|sharing| captured_twice(sharing).is_some());
    let mut warnings = Vec::new();
    for (name, sharing) in by_name {
        let ids = sharing[0].gpu_ids;
        let is_one_machine = !ids.is_empty() && sharing.iter().all(|machine| machine.gpu_ids == ids);
        // One machine's times compare. Elsewhere the clocks of containers may differ by more than a capture's length.
        if let Some(files) = captured_twice(&sharing).filter(|_| is_one_machine || all_were_captured_twice) {
            bail!(ClaimedTwice { what: "one GPU, at different times".to_owned(), files: files.map(Path::to_owned) });
        }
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

/// Two files that record one GPU at different times.
fn captured_twice<'a>(machines: &[Machine<'a>]) -> Option<[&'a Path; 2]> {
    let are_apart =
        |a: &Capture, b: &Capture| a.extent().zip(b.extent()).is_some_and(|(a, b)| a.end < b.start || b.end < a.start);
    rival_claims(machines).find(|[(_, a), (_, b)]| are_apart(a, b)).map(|claims| claims.map(|(file, _)| file))
}

fn claim_one_gpu(machines: &[Machine<'_>]) -> Result<bool> {
    for [(file, capture), (other_file, other)] in rival_claims(machines) {
        // Recorded ranks get an error of their own.
        ensure!(
            capture.rank.is_some() || capture.events != other.events,
            "{} and {} hold the same capture; give only one of them",
            file.display(),
            other_file.display()
        );
    }
    Ok(rival_claims(machines).next().is_some())
}

/// Claims of different files on one GPU, each with the next in time.
fn rival_claims<'a>(machines: &[Machine<'a>]) -> impl Iterator<Item = [Claim<'a>; 2]> + use<'a> {
    // MPI calls have no GPU, so their process stands for it.
    let gpu = |capture: &Capture| capture.device.ok_or(capture.process.as_ref().map(|process| process.pid));
    let claims = machines.iter().flat_map(|machine| machine.captures.iter().map(|&capture| (machine.file, capture)));
    let mut claims: Vec<Claim<'a>> = claims.collect();
    claims.sort_by_key(|&(_, capture)| (gpu(capture), capture.events.first().map(|event| event.span.start)));
    let neighbours = (1..claims.len()).map(move |next| [claims[next - 1], claims[next]]);
    neighbours.filter(move |[(file, capture), (other_file, other)]| gpu(capture) == gpu(other) && file != other_file)
}
