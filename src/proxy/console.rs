//! Standard output and error. A closed pipe never ends a run, whose results are also in its folder.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::text::printable;

/// Whether standard output is for another tool's parser, which skips the lines that start with `#`.
static IS_FOR_PARSER: AtomicBool = AtomicBool::new(false);

#[cfg(feature = "netcheck")]
pub fn comment_out_results() {
    IS_FOR_PARSER.store(true, Ordering::Relaxed);
}

pub fn result(text: &str) {
    match IS_FOR_PARSER.load(Ordering::Relaxed) {
        true => verbatim(&format!("# {}", text.replace('\n', "\n# "))),
        false => verbatim(text),
    }
}

pub fn verbatim(text: &str) {
    let _ = std::io::stdout().write_all(format!("{text}\n").as_bytes());
}

/// In one write, so that a launcher's own messages do not cut into it.
pub fn notice(text: &str) {
    let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn warn(message: &str) {
    notice(&printable(&format!("warning: {message}")));
}
