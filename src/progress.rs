//! One line on a terminal that says what a long command is doing. Nothing is shown unless `show` was called.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

/// A command that is done sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const PERIOD: Duration = Duration::from_millis(100);

struct StatusLine {
    /// What is being done, and how many parts it has if that is known.
    stage: Option<(&'static str, Option<u64>)>,
    /// While it is on the screen.
    bar: Option<ProgressBar>,
}

static LINE: Mutex<StatusLine> = Mutex::new(StatusLine { stage: None, bar: None });
static DONE: AtomicU64 = AtomicU64::new(0);

fn line() -> MutexGuard<'static, StatusLine> {
    LINE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn show() {
    let began = Instant::now();
    let draw = move || {
        std::thread::sleep(DELAY);
        loop {
            line().draw(began);
            std::thread::sleep(PERIOD);
        }
    };
    if std::io::stderr().is_terminal() {
        // The command can do without.
        let _ = std::thread::Builder::new().spawn(draw);
    }
}

/// Begins a stage whose length is not known. It lasts until the next.
pub fn stage(doing: &'static str) {
    begin(Some((doing, None)));
}

/// Begins a stage of so many `parts`, which `advance` counts.
pub fn counted_stage(doing: &'static str, parts: u64) {
    begin(Some((doing, Some(parts))));
}

pub fn advance(parts: u64) {
    DONE.fetch_add(parts, Ordering::Relaxed);
}

/// Nothing is shown until the next stage.
pub fn end() {
    begin(None);
    drop(hidden());
}

/// The line stays off the screen until the result is dropped.
pub fn hidden() -> impl Sized {
    // A writer that waits for a full pipe must not keep a signal waiting.
    std::io::stderr().is_terminal().then(|| {
        let mut line = line();
        line.bar.take().inspect(|bar| bar.finish_and_clear());
        line
    })
}

fn begin(stage: Option<(&'static str, Option<u64>)>) {
    let mut line = line();
    line.stage = stage;
    DONE.store(0, Ordering::Relaxed);
}

impl StatusLine {
    fn draw(&mut self, began: Instant) {
        let Some((doing, parts)) = self.stage else { return };
        let bar = self.bar.get_or_insert_with(|| ProgressBar::no_length().with_elapsed(began.elapsed()));
        let template = match parts {
            Some(_) => "{spinner} {elapsed} {msg} [{bar:20}] {human_pos}/{human_len}",
            None => "{spinner} {elapsed} {msg}",
        };
        let style = ProgressStyle::with_template(template).expect("it is well formed");
        bar.set_style(style.tick_chars("-\\|/ ").progress_chars("=> "));
        bar.update(|state| {
            state.set_len(parts.unwrap_or(0));
            state.set_pos(DONE.load(Ordering::Relaxed).min(parts.unwrap_or(0)));
        });
        bar.set_message(doing);
    }
}
