//! What comes from Nsight Systems: exports of every kind, and CSV reports.

pub mod csv;
mod damage;
mod identity;
mod mpi;
mod payloads;

use std::path::Path;

use rusqlite::Connection;
use serde_json::Value;

use crate::support::column;

fn edit(path: &Path, sql: &str) {
    Connection::open(path).unwrap().execute_batch(&format!("PRAGMA synchronous = off; {sql}")).unwrap();
}

/// One field of each group.
fn groups(found: &Value, field: &str) -> Value {
    column(&found["groups"], field)
}
