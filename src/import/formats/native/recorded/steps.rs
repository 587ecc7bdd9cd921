//! A recorded program's steps, from its main loop.
//!
//! A step now and then does something more, which breaks the loop there. So the steps are counted by a part of the main
//! loop's pass that the odd steps have too.

use super::operations::MadeCall;
use crate::ids::{TiVec, ti_vec};
use crate::trace::StepMark;
use crate::trace::native::{Repeat, SymbolId, ThreadStructure};
use crate::units::{Nanos, Span};

/// The main loop is the one with most passes of those that hold over this share of the work done in loops. An inner
/// loop of exchanges holds little work, and an outer one, of output every so many steps, has fewer passes.
const MIN_WORK_SHARE: f64 = 0.5;
/// Fewer passes may be chance.
const MIN_PASSES: u64 = 3;

#[derive(Clone, Copy, Default)]
struct SymbolTotal {
    /// How often it occurs, with several in a row as one.
    repeats: u64,
    /// As a loop. Its work is the time between its calls.
    passes: u64,
    work: Nanos,
}

/// Visits each repeat at any depth with the place of its first call, as far as there are `calls`.
fn walk(
    structure: &ThreadStructure,
    repeats: &[Repeat],
    mut at: usize,
    calls: usize,
    visit: &mut impl FnMut(Repeat, usize),
) {
    for &repeat in repeats {
        let each = structure.calls_in(repeat.0) as usize;
        if at + each > calls {
            return;
        }
        let whole = (repeat.1 as usize).min((calls - at) / each);
        visit(Repeat(repeat.0, whole as u64), at);
        (0..whole).for_each(|pass| walk(structure, structure.body(repeat.0), at + pass * each, calls, visit));
        at += repeat.1 as usize * each;
    }
}

fn totals(structure: &ThreadStructure, calls: &[MadeCall]) -> (TiVec<SymbolId, SymbolTotal>, Nanos) {
    let mut work_before = vec![Nanos::ZERO];
    calls.windows(2).for_each(|pair| {
        work_before.push(work_before[work_before.len() - 1] + pair[1].span.start.since(pair[0].span.end))
    });
    let (mut totals, mut in_loops, mut outermost_end) =
        (ti_vec![SymbolTotal::default(); structure.symbols.len()], Nanos::ZERO, 0);
    walk(structure, &structure.order, 0, calls.len(), &mut |Repeat(symbol, count), first| {
        let (total, end): (&mut SymbolTotal, _) =
            (&mut totals[symbol], first + (count * structure.calls_in(symbol)) as usize);
        total.repeats += 1;
        if count > 1 {
            let work = work_before[end - 1] - work_before[first];
            (total.passes, total.work) = (total.passes + count, total.work + work);
            if first >= outermost_end {
                (in_loops, outermost_end) = (in_loops + work, end);
            }
        }
    });
    (totals, in_loops)
}

/// Of the parts that a pass has once, the commonest in the whole run, with the calls in a pass up to its end.
fn commonest_part(
    structure: &ThreadStructure,
    main: SymbolId,
    totals: &TiVec<SymbolId, SymbolTotal>,
) -> Option<(SymbolId, usize)> {
    let mut in_pass: TiVec<SymbolId, (u64, usize)> = ti_vec![(0, 0); totals.len()];
    walk(structure, structure.body(main), 0, usize::MAX, &mut |Repeat(symbol, count), first| {
        in_pass[symbol] = (in_pass[symbol].0 + 1, first + (count * structure.calls_in(symbol)) as usize);
    });
    let once = structure.body(main).iter().map(|repeat| repeat.0).filter(|&symbol| in_pass[symbol].0 == 1);
    once.max_by_key(|&symbol| totals[symbol].repeats).map(|symbol| (symbol, in_pass[symbol].1))
}

/// Of one thread, on its own clock. None if it has no main loop.
pub fn of(structure: &ThreadStructure, calls: &[MadeCall]) -> Vec<StepMark> {
    let (totals, in_loops) = totals(structure, calls);
    let holds_the_work =
        |total: &SymbolTotal| total.passes >= MIN_PASSES && total.work > in_loops.scaled(MIN_WORK_SHARE);
    let main =
        totals.iter_enumerated().filter(|(_, total)| holds_the_work(total)).max_by_key(|(_, total)| total.passes);
    let Some((main, _)) = main else { return Vec::new() };
    let (part, pass) = (commonest_part(structure, main, &totals), structure.calls_in(main) as usize);
    // For each step, how many calls there are up to its end.
    let mut ends = Vec::new();
    walk(structure, &structure.order, 0, calls.len(), &mut |Repeat(symbol, count), first| match part {
        Some((part, _)) if symbol == part => ends.push(first + (count * structure.calls_in(part)) as usize),
        None if symbol == main => ends.extend((1..=count as usize).map(|passes| first + passes * pass)),
        _ => {}
    });
    let before = ends.first().map(|end| end.saturating_sub(part.map_or(pass, |(_, calls)| calls)).max(1));
    let borders = Vec::from_iter(before.into_iter().chain(ends).map(|end| calls[end - 1].span.end));
    let spans = borders.windows(2).map(|pair| Span { start: pair[0], end: pair[1] });
    (0..).zip(spans).map(|(number, span)| StepMark::on_host(number, span)).collect()
}
