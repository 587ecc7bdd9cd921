//! What has become of an iteration's steps, for the threads that wait for them.

use std::sync::{Condvar, Mutex};

use anyhow::{Result, bail};

use super::process::NO_PANIC;
use crate::units::Span;
use crate::workload::StepId;

struct State {
    ended: Vec<Option<Span>>,
    failure: Option<String>,
}

pub struct Progress {
    state: Mutex<State>,
    changed: Condvar,
}

impl Progress {
    pub fn new(steps: usize) -> Self {
        Self { state: Mutex::new(State { ended: vec![None; steps], failure: None }), changed: Condvar::new() }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock().expect(NO_PANIC));
        self.changed.notify_all();
    }

    pub fn reset(&self) {
        self.update(|state| state.ended.fill(None));
    }

    pub fn end(&self, step: StepId, span: Span) {
        self.update(|state| state.ended[step] = Some(span));
    }

    /// Every wait fails from now on.
    pub fn fail(&self, error: &anyhow::Error) {
        self.update(|state| state.failure = Some(format!("{error:#}")));
    }

    pub fn has_ended(&self, step: StepId) -> bool {
        self.state.lock().expect(NO_PANIC).ended[step].is_some()
    }

    pub fn wait_for(&self, step: StepId) -> Result<Span> {
        let mut state = self.state.lock().expect(NO_PANIC);
        loop {
            match (&state.failure, state.ended[step]) {
                (Some(failure), _) => bail!("{failure}"),
                (None, Some(span)) => return Ok(span),
                (None, None) => state = self.changed.wait(state).expect(NO_PANIC),
            }
        }
    }
}
