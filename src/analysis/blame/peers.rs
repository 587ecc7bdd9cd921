//! Judges a real job's ranks by those that do the same work.

use anyhow::Result;
use rayon::prelude::*;

use super::stretches::{FEWEST_COLLECTIVES, Meetings, Standing};
use super::{Blame, Healing, Lateness, Stalls, Suspect, comparable};
use crate::analysis::sets::Sets;
use crate::stats::{median, quantile_of};
use crate::text::rank_list;
use crate::trace::{Timeline, Warning};
use crate::units::Nanos;

/// Healthy GPUs differ by a few percent. Beyond this share a rank is slow, whatever its peers' spread.
const SURELY_SLOW: f64 = 0.05;
/// Among enough peers that agree closely, a rank is slow from this share and this many times their spread.
const BARELY_SLOW: f64 = 0.01;
const SPREADS: f64 = 8.0;
const FEWEST_FOR_SPREAD: usize = 3;
const STANDARD_ERRORS: f64 = 4.0;
/// A rank's stalls count only if they are this many times a typical peer's.
const TIMES_PEERS_STALLS: f64 = 4.0;
/// On a noisy machine some rank is always the unluckiest. So they must also be this many times
/// as long as a typical peer's worst delay, or this many times as frequent as its stalls.
const TIMES_PEERS_WORST: f64 = 3.0;
const TIMES_AS_OFTEN: u64 = 10;

pub fn judge(timeline: &Timeline, meetings: &Meetings) -> Result<Blame> {
    let tracks = timeline.group_tracks();
    let comparable = comparable::groups(timeline, meetings, &tracks);
    let groups: Vec<Vec<Standing>> =
        comparable.par_iter().filter_map(|&group| meetings.groups[group].standings(&tracks[group])).collect();
    let mut standings: Vec<Vec<&Standing>> = vec![Vec::new(); timeline.tracks.len()];
    let mut sets = Sets::new(timeline.tracks.len());
    for group in &groups {
        for standing in group {
            standings[standing.track].push(standing);
            sets.join(group[0].track, standing.track);
        }
    }
    let speeds = solve(&groups, timeline.tracks.len());
    let mut blame =
        Blame { peers: (0..timeline.tracks.len()).map(|track| sets.find(track)).collect(), ..Blame::default() };
    for set in sets.linked() {
        judge_set(timeline, &set, &speeds, &standings, &mut blame)?;
    }

    let unjudged = timeline.tracks.iter().zip(&standings).filter(|(_, standings)| standings.is_empty());
    let unjudged: Vec<_> = unjudged.map(|(track, _)| track.rank).collect();
    if !unjudged.is_empty() {
        let why = if meetings.groups.iter().all(|group| group.collectives + group.pair_exchanges == 0) {
            "no collective was matched".to_owned()
        } else if comparable.is_empty() {
            "no other rank is known to do the same work. Among ranks that send to each other, as a pipeline's do, \
             a slow rank looks like a heavy stage. Profile with 2 or more data- or tensor-parallel ranks"
                .to_owned()
        } else {
            format!(
                "that takes {FEWEST_COLLECTIVES} collectives with ranks that do the same work, 3 of which all of them \
                 wait for. Capture more iterations"
            )
        };
        blame.doubt(format!("{} can be neither named nor cleared: {why}", rank_list(unjudged)));
    }
    Ok(blame)
}

/// Each track's log slowness, by least squares over all groups. Only differences within a linked set mean anything.
fn solve(groups: &[Vec<Standing>], tracks: usize) -> Vec<f64> {
    let mut slowness = vec![0.0; tracks];
    for _ in 0..1000 {
        let mut sums = vec![(0.0, 0.0); tracks];
        for group in groups {
            let level = group.iter().map(|one| slowness[one.track] - one.ratio.ln()).sum::<f64>() / group.len() as f64;
            for one in group {
                sums[one.track].0 += level + one.ratio.ln();
                sums[one.track].1 += 1.0;
            }
        }
        let mut moved = 0f64;
        for (old, (sum, count)) in slowness.iter_mut().zip(sums).filter(|(_, (_, count))| *count > 0.0) {
            moved = moved.max((sum / count - std::mem::replace(old, sum / count)).abs());
        }
        if moved < 1e-7 {
            break;
        }
    }
    slowness
}

fn stalls_of(standing: &Standing) -> Stalls {
    Stalls { count: standing.stalls.len() as u64, total: standing.stalls.iter().map(|stall| stall.lost).sum() }
}

fn judge_set(
    timeline: &Timeline,
    set: &[usize],
    slowness: &[f64],
    standings: &[Vec<&Standing>],
    blame: &mut Blame,
) -> Result<()> {
    // Ranks fall behind and hardly ever get ahead, so the fast ones say what healthy is.
    let all = || set.iter().map(|&track| slowness[track]);
    let fast = quantile_of(all(), 0.125).unwrap_or(0.0);
    let healthy: Vec<f64> = all().filter(|slowness| slowness - fast <= SURELY_SLOW.ln_1p()).collect();
    let level = median(healthy.iter().copied()).unwrap_or(fast);
    let spread = median(healthy.iter().map(|slowness| (slowness - level).abs())).unwrap_or(0.0);
    let slow_from = match healthy.len() {
        0..=FEWEST_FOR_SPREAD => SURELY_SLOW,
        _ => (SPREADS * spread).clamp(BARELY_SLOW, SURELY_SLOW),
    };
    // Every group of a rank sees its stalls. The one that sees most has them apart from noise.
    let clearest = |track: usize| standings[track].iter().copied().max_by_key(|standing| stalls_of(standing).total);
    let usual_stalls = median(set.iter().filter_map(|&track| Some(stalls_of(clearest(track)?).total)));

    let usual_count = median(set.iter().filter_map(|&track| Some(clearest(track)?.stalls.len() as u64))).unwrap_or(0);
    let usual_worst =
        median(set.iter().filter_map(|&track| standings[track].iter().map(|standing| standing.worst).min()));
    // Where groups are in doubt, so are the meetings that stalls are measured between.
    let is_partial = timeline
        .warnings
        .iter()
        .any(|warning| matches!(warning, Warning::GroupsUndecided { .. } | Warning::MissingPartners(_)));
    let named_before = blame.suspects.len();
    for (track, standing) in set.iter().filter_map(|&track| Some((track, clearest(track)?))) {
        let rank = timeline.tracks[track].rank;
        let factor = (slowness[track] - level).exp();
        let noise = standings[track].iter().map(|standing| standing.noise).fold(f64::INFINITY, f64::min);
        let is_slow = factor - 1.0 > slow_from.max(STANDARD_ERRORS * noise);

        let stalls = stalls_of(standing);
        let stalled = stalls.total.as_f64() / (standing.own - stalls.total).max(Nanos(1)).as_f64();
        let stands_out = stalls.total > usual_stalls.unwrap_or_default().scaled(TIMES_PEERS_STALLS);
        let least = match stalls.count {
            0 | 1 => f64::INFINITY,
            // Without compute events, a thread that waited for a core looks like a stall.
            _ if !timeline.tracks[track].records_compute() => 0.05,
            _ if is_partial => 0.02,
            2 => 0.01,
            _ => 0.002,
        };
        let is_no_luck = stalls.count >= TIMES_AS_OFTEN * (usual_count + 1)
            || median(standing.stalls.iter().map(|stall| stall.lost))
                > usual_worst.map(|worst| worst.scaled(TIMES_PEERS_WORST));
        let may_recur = stands_out && stalled >= least;
        let recurs = may_recur && is_no_luck;

        if is_slow || recurs {
            let healed = if is_slow { factor } else { 1.0 };
            let kind = if recurs && stalled > healed - 1.0 { Lateness::Intermittent } else { Lateness::Steady };
            let healing = Healing::like_peers(timeline, track, healed, standing.stalls.clone())?;
            let excess = healed * (1.0 + stalled) - 1.0;
            blame.suspects.push(Suspect { track, kind, factor, stalls, excess, healing });
        } else if may_recur && stalled >= 0.01 {
            blame.doubt(format!(
                "rank {rank} stalled for {} in all, but its peers have such delays too. Capture more iterations",
                stalls.total
            ));
        } else if factor - 1.0 > SURELY_SLOW {
            blame.doubt(format!(
                "rank {rank}'s own work took {factor:.2} times its peers', which is within the noise. Capture more iterations"
            ));
        } else {
            blame.clear(track, factor);
            blame
                .warnings
                .extend((stands_out && stalled >= 0.01).then_some(Warning::SingleStall { rank, length: stalls.total }));
        }
    }
    blame.warnings.extend((2 * (blame.suspects.len() - named_before) > set.len()).then_some(Warning::MostRanksSlow));
    Ok(())
}
