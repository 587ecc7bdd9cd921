//! Who waits for whom in a job that hung. A job's own hang dump and the analyzer both come from here.

mod chain;
mod dumps;
mod mismatch;
mod progress;
mod states;
mod stuck;
mod thresholds;

use anyhow::Result;

pub use self::chain::{Blocker, blockers};
pub use self::states::{diagnose, unreachable_hosts};
use super::evidence::{CulpritFault, Evidence, Hang};
use super::finding::{Cause, Detector, Diagnosis, Explanation, Finding, SweptJob, Verdict};

pub struct HangDetector;

impl Detector for HangDetector {
    fn detect(self, &SweptJob { timeline, window, steps, .. }: &SweptJob<'_>, diagnosis: &mut Diagnosis) -> Result<()> {
        let hang = match &timeline.flight {
            Some(flight) => dumps::diagnose(flight),
            None if timeline.capabilities.hang_states => {
                timeline.job.world_size.and_then(|size| diagnose(size, &timeline.hang_states))
            }
            None => stuck::find(timeline, steps.median_duration(), window)?,
        };
        if let Some(hang) = hang {
            let subject = hang.culprits.iter().filter_map(|culprit| timeline.tracks.of_rank(culprit.rank)).collect();
            let finding = Finding::new(subject, Cause::Hang, explanation(&hang));
            diagnosis.findings.push(Finding {
                verdict: Some(Verdict::Hang),
                evidence: Evidence::Hang(hang),
                ..finding
            });
        }
        Ok(())
    }
}

fn explanation(hang: &Hang) -> Explanation {
    let quiet = hang.quiet();
    let (evidence, advice) = match &hang.culprits[..] {
        [] if hang.doubt.is_some() => {
            (hang.doubt.clone().unwrap_or_default(), "read the logs of those ranks and of their peers")
        }
        [] => (quiet, "give every rank's file; if all had arrived, suspect the library, or run `netcheck`"),
        [first, ..] if first.unreachable => (
            format!("{quiet}, and {} cannot be reached", hang.culprit_hosts()),
            "check that cable and its ports, and run `netcheck`",
        ),
        [first, ..] => (
            format!("{}; {quiet}", hang.faults()),
            match first.fault() {
                CulpritFault::NeverArrived => {
                    "take a stack dump there, as with py-spy or gdb, and read that host's logs"
                }
                CulpritFault::OtherCall => "look for a branch, a batch or a setting that differs on that rank",
                CulpritFault::DeviceStopped => "look for Xid or ECC errors of that GPU, in its host's kernel log",
            },
        ),
    };
    Explanation { evidence, advice: advice.to_owned() }
}
