//! The order of the measurements: pairs, suspects alone, load, and each uplink alone.

use rustc_hash::FxHashMap;

use super::flows::{Fabric, Flow, HostFlow, IN, OUT, SurveyRequest};
use super::pairs::RailPairs;
use super::rounds::{self, HostPairs};
use super::thresholds::{MAX_ALONE, TRIES};
use super::uplinks::{Uplinks, discover};
use super::verdict::{self, Surveyed};
use crate::ids::{HostId, ti_vec};
use crate::stats::median;
use crate::trace::Warning;
use crate::trace::network::NetworkSummary;

/// One that is stopped gives the pairs that it has, and no verdict.
pub fn survey(fabric: &mut dyn Fabric, request: &SurveyRequest) -> (NetworkSummary, Vec<Warning>) {
    let mut rails = Vec::new();
    to_the_end(fabric, request, &mut rails).unwrap_or_else(|| {
        (NetworkSummary { pairs: verdict::pair_speeds(request, &rails), ..NetworkSummary::default() }, Vec::new())
    })
}

fn to_the_end(
    fabric: &mut dyn Fabric,
    request: &SurveyRequest,
    rails: &mut Vec<RailPairs>,
) -> Option<(NetworkSummary, Vec<Warning>)> {
    let (count, mut rounds) = (request.hosts.len(), Vec::new());
    for number in 0..request.hosts.iter().map(|&(_, rails)| rails).max()? {
        let on_rail = Vec::from_iter(request.hosts.keys().filter(|&host| request.hosts[host].1 > number));
        rails.push(RailPairs::new(number, count));
        let rail = rails.last_mut()?;
        for round in if request.all_pairs { rounds::pairs(on_rail.len()) } else { rounds::neighbours(on_rail.len()) } {
            let round = Vec::from_iter(round.iter().map(|pair| pair.map(|place| on_rail[usize::from(place)])));
            let flows = rail.measure(fabric, &round)?;
            rounds.extend((number == 0).then_some(flows));
        }
        rail.measure_suspects_alone(fabric, request.expected_gb_s.unwrap_or(0.0))?;
    }
    rails.retain(|rail| !rail.pairs.is_empty());

    // What a host can do on all its rails at once is not their sum, since they may share a card.
    let on_all_rails = request.load && rails.len() > 1;
    let mut run =
        |round: &[[HostId; 2]]| between_hosts(fabric, request, round, if on_all_rails { u32::MAX } else { 1 });
    let mut run_all = |rounds: Vec<HostPairs>| rounds.iter().map(|round| run(round)).collect::<Option<Vec<_>>>();
    let load = run_all(if request.load { rounds::halves(count) } else { Vec::new() })?;
    let mut best = rails[0].best.clone();
    if on_all_rails {
        (rounds, best) = (run_all(rounds::neighbours(count))?, ti_vec![[0.0; 2]; count]);
    }
    rounds.extend_from_slice(&load);
    for flow in rounds.iter().flatten() {
        best[flow.from][OUT] = best[flow.from][OUT].max(flow.gb_s);
        best[flow.to][IN] = best[flow.to][IN].max(flow.gb_s);
    }

    let share = rails[0].standard().share;
    let sets = request.switches.clone().unwrap_or_else(|| discover(&rounds, &best, share));
    let mut uplinks = Uplinks::new(sets, rounds, &best, share);
    let known = rails[0].pairs.iter().filter(|(_, known)| known.times_alone > 0);
    let known = FxHashMap::from_iter(
        known.map(|(&pair, known)| (pair, known.speed.gb_s * best[pair[OUT]][OUT] / rails[0].best[pair[OUT]][OUT])),
    );
    let alone = |pair: [HostId; 2]| known.get(&pair).copied();
    uplinks.measure(alone, &mut run)?;
    if request.switches.is_none() {
        uplinks.forget_open_sets();
        uplinks.measure(alone, run)?;
    }

    for rail in rails.iter_mut() {
        for _ in 1..TRIES {
            for pair in verdict::explain(rail, &uplinks).1.into_iter().take(MAX_ALONE) {
                rail.measure(fabric, &[pair])?;
            }
        }
    }
    let host_gb_s = median(best.iter().map(|best| best[OUT])).filter(|_| on_all_rails);
    Some(verdict::of(&Surveyed { request, rails, load: &load, uplinks: &uplinks, host_gb_s }))
}

/// Each pair sends on all the rails that it has, up to `most`.
fn between_hosts(
    fabric: &mut dyn Fabric,
    request: &SurveyRequest,
    round: &[[HostId; 2]],
    most: u32,
) -> Option<Vec<HostFlow>> {
    let rails = |pair: &[HostId; 2]| request.hosts[pair[OUT]].1.min(request.hosts[pair[IN]].1).min(most);
    let flows = round.iter().flat_map(|pair @ &[from, to]| (0..rails(pair)).map(move |rail| Flow { from, to, rail }));
    let mut speeds = fabric.run(&Vec::from_iter(flows))?.into_iter().map(|speed| speed.gb_s);
    Some(Vec::from_iter(round.iter().map(|pair @ &[from, to]| HostFlow {
        from,
        to,
        gb_s: speeds.by_ref().take(rails(pair) as usize).sum(),
    })))
}
