//! The thread that watches one meter.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;

use anyhow::{Context, Result, bail};

use super::counter::Counter;
use super::source::MeterSource;
use crate::trace::native::Tick;
use crate::units::Nanos;

/// While a change is awaited.
const POLL: Nanos = Nanos::millis(1);
/// After a tick. This spares the host, and thins out the ticks of a meter as quick as RAPL.
const PAUSE: Nanos = Nanos::millis(15);
/// How long a meter may take to show that it moves.
const MAX_FIRST_TICK_WAIT: Nanos = Nanos::millis(2500);

#[derive(Default)]
struct Samples {
    ticks: Vec<Tick>,
    /// Why the latest reading failed.
    failure: Option<String>,
}

/// Its thread ends soon after it is dropped.
pub struct Sampler {
    seen: Arc<Mutex<Samples>>,
    started: Instant,
    /// How many ticks `new_ticks` has given.
    given: usize,
}

impl Sampler {
    /// `now` reads the clock that the rank's events are on.
    pub fn start(source: MeterSource, now: fn() -> Nanos) -> Result<Self> {
        let seen = Arc::default();
        let shared = Arc::downgrade(&seen);
        let thread = std::thread::Builder::new().name("meter".into());
        thread.spawn(move || watch(source, &shared, now)).context("cannot start a thread")?;
        Ok(Self { seen, started: Instant::now(), given: 0 })
    }

    /// Waits for the first tick.
    pub fn probe(self) -> Result<Self> {
        while self.latest().is_none() {
            if self.started.elapsed() > MAX_FIRST_TICK_WAIT.to_duration() {
                let failure = lock(&self.seen).failure.take();
                bail!("{}", failure.unwrap_or_else(|| format!("its counter did not move in {MAX_FIRST_TICK_WAIT}")));
            }
            std::thread::sleep(PAUSE.to_duration());
        }
        Ok(self)
    }

    pub fn latest(&self) -> Option<Nanos> {
        lock(&self.seen).ticks.last().map(|tick| tick.0)
    }

    /// Those since the last call.
    pub fn new_ticks(&mut self) -> Vec<Tick> {
        let ticks = &lock(&self.seen).ticks;
        ticks[std::mem::replace(&mut self.given, ticks.len())..].to_vec()
    }

    /// All that `new_ticks` has given.
    pub fn given_ticks(&self) -> Vec<Tick> {
        lock(&self.seen).ticks[..self.given].to_vec()
    }
}

fn lock(seen: &Mutex<Samples>) -> MutexGuard<'_, Samples> {
    seen.lock().expect("nothing panics while it holds the lock")
}

fn watch(MeterSource { scale, period, mut read }: MeterSource, shared: &Weak<Mutex<Samples>>, now: fn() -> Nanos) {
    let mut counter = Counter::new(scale);
    let (mut paused, began) = (false, now());
    while let Some(seen) = shared.upgrade() {
        let mut read_at = Nanos::ZERO;
        let taken = read().and_then(|value| {
            read_at = now();
            counter.take(read_at, value)
        });
        let mut seen = lock(&seen);
        seen.failure = taken.as_ref().err().map(|error| format!("{error:#}"));
        // On a beat, a reading is about as old each time, and the fit finds that lag. Otherwise the time of a change
        // during the pause is vague, so the next change is taken instead.
        let tick = taken.ok().flatten().map(|tick| if period.is_some() { Tick(read_at, tick.1) } else { tick });
        let vague = paused && !counter.is_gauge() && period.is_none();
        let kept = tick.filter(|tick| !vague && seen.ticks.last().is_none_or(|last| last.0 < tick.0));
        seen.ticks.extend(kept);
        drop(seen);
        paused = kept.is_some() || counter.is_gauge();
        let to_next_beat = period.map(|period| period - Nanos((now() - began).0 % period.0));
        std::thread::sleep(to_next_beat.unwrap_or(if paused { PAUSE } else { POLL }).to_duration());
    }
}
