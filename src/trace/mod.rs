//! What was recorded: the `Timeline` that every source becomes, and the native file format.

pub mod activity;
mod clock;
pub mod labelled;
pub mod metered;
pub mod native;
mod outline;
mod streams;
pub mod summary;
mod timeline;
mod warning;

pub use clock::{Clock, ClockSample, ClockStep, MIN_CLOCK_STEP, join_step_warnings};
pub use outline::{Outline, Traffic};
pub use timeline::{
    Chunks, Clues, Communicator, Event, EventSource, Events, Group, Op, Process, StepMark, StepSource, Timeline, Track,
    Work,
};
pub use warning::Warning;
