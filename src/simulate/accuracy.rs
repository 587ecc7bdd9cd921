//! What is known of a simulation's error. docs/performance.md has the runs that the figures come from.

use super::cost::TransferTime;
use super::network::Network;
use crate::text::percent;
use crate::trace::summary::{Prediction, PredictionBasis};

/// The median and the worst error of an iteration's time, over those runs.
const WITH_NETCHECK: [f64; 2] = [0.0634, 0.2825];
const WITH_LINKS_ALONE: [f64; 2] = [0.2448, 0.6437];
/// The same for replays of jobs on Gloo, whose rings do reach the links' rate.
const OF_GLOO_REPLAYS: [f64; 2] = [0.0225, 0.0644];
/// Even if so much of the transfers took twice as long, that would add no more than a usual error.
const MAX_UNMEASURED_SHARE: f64 = 0.05;

/// Where the times of an iteration's transfers come from. Each counts as it would take alone.
#[derive(Clone, Copy, Debug, Default)]
pub struct TransferTotals {
    pub has_recorded: bool,
    modelled_ns: f64,
    /// The part of that in collectives whose kind, group or size has no efficiency of its own.
    unmeasured_ns: f64,
}

impl TransferTotals {
    pub fn add(&mut self, time: &TransferTime) {
        let whole = time.latency_ns + time.data_ns;
        self.modelled_ns += whole;
        self.unmeasured_ns += if time.is_measured { 0.0 } else { whole };
    }
}

pub fn prediction(network: &Network, totals: TransferTotals) -> Prediction {
    let library = network.library.clone().unwrap_or_default();
    let (name, unmeasured) = (&library.name, totals.unmeasured_ns / totals.modelled_ns.max(1.0));
    let (with_netcheck, with_links) = (was_off_by(WITH_NETCHECK), was_off_by(WITH_LINKS_ALONE));
    let (basis, errors, note) = if totals.has_recorded && totals.modelled_ns == 0.0 {
        (PredictionBasis::Recorded, None, "transfers take their recorded times, not a network's".to_owned())
    } else if library.replaced_by.as_deref() == Some("gloo") {
        let [median, worst] = OF_GLOO_REPLAYS.map(percent);
        let note = format!(
            "rings at the links' rates. Real jobs on Gloo were predicted to {median} at the median and {worst} at worst, \
             on links of up to 200 Mbit/s. On much faster ones, Gloo is held back by its cores"
        );
        (PredictionBasis::LinkRates, Some(OF_GLOO_REPLAYS), note)
    } else if let Some(used) = library.replaced_by.as_ref().filter(|_| !name.is_empty()) {
        let note = format!("rings at the links' rates, since the file is for {name} and not {used}. That {with_links}");
        (PredictionBasis::LinkRates, Some(WITH_LINKS_ALONE), note)
    } else if library.efficiency.is_empty() {
        let note = format!("rings at the links' rates, with no measured efficiency. That {with_links}");
        (PredictionBasis::LinkRates, Some(WITH_LINKS_ALONE), note)
    } else if unmeasured > MAX_UNMEASURED_SHARE {
        let note = format!(
            "not known, since {} of the transfers' time is in collectives, groups or sizes that were not measured with \
             {name}. A file of netcheck that has them all {with_netcheck}",
            percent(unmeasured)
        );
        (PredictionBasis::Extrapolated, None, note)
    } else if library.by_netcheck {
        let note = format!("netcheck measured these links with {name}. Such a file {with_netcheck}");
        (PredictionBasis::Netcheck, Some(WITH_NETCHECK), note)
    } else {
        let note = format!("not known for these efficiencies of {name}. A file of netcheck's own {with_netcheck}");
        (PredictionBasis::GivenEfficiency, None, note)
    };
    let [median_error, worst_error] = [0, 1].map(|which| errors.map(|both| both[which]));
    Prediction { basis, median_error, worst_error, note }
}

fn was_off_by(errors: [f64; 2]) -> String {
    let [median, worst] = errors.map(percent);
    format!(
        "was off by {median} at the median and {worst} at worst, in real runs of Open MPI over TCP. None was on GPUs"
    )
}
