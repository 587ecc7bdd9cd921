//! Typed positions in tables. An id indexes only its own table, a `TiVec`, so mixing two up does not compile.

use rayon::prelude::*;
pub use typed_index_collections::{TiSlice, TiVec, ti_vec};

/// Defines ids. A table that only one folder knows has its id there.
macro_rules! ids {
    ($($(#[$doc:meta])* $visibility:vis struct $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        $visibility struct $name(pub u32);

        impl From<usize> for $name {
            #[inline]
            fn from(position: usize) -> Self {
                Self(position as u32)
            }
        }

        impl From<$name> for usize {
            #[inline]
            fn from(id: $name) -> Self {
                id.0 as usize
            }
        }
    )*};
}
pub(crate) use ids;

ids! {
    /// In `Tracks`. It differs from the rank wherever some rank has no file.
    pub struct TrackId;
    /// In `Timeline::groups`.
    pub struct GroupId;
    /// In `Timeline::queues`.
    pub struct QueueId;
    /// In one track's `ops`.
    pub struct OpId;
    /// In `Names`.
    pub struct NameId;
    /// In `Recording::communicators`.
    pub struct CommunicatorId;
    /// One of a rank's streams or threads. It means nothing outside that rank.
    pub struct StreamId;
    /// Tracks that have the same one read the very same clock.
    pub struct ClockId;
    /// In `Hosts`.
    pub struct HostId;
}

/// A table's rows with their ids, in parallel.
pub fn par_enumerated<Id: From<usize> + Send, Row: Sync>(
    table: &TiSlice<Id, Row>,
) -> impl IndexedParallelIterator<Item = (Id, &Row)> {
    table.raw.par_iter().enumerate().map(|(position, row)| (position.into(), row))
}

/// A table with the same ids, made in parallel.
pub fn par_map<'a, Id: From<usize> + Send, Row: Sync, New: Send>(
    table: &'a TiSlice<Id, Row>,
    map: impl Fn(Id, &'a Row) -> New + Send + Sync,
) -> TiVec<Id, New> {
    par_enumerated(table).map(|(id, row)| map(id, row)).collect::<Vec<New>>().into()
}

/// The same, or else the error of the first row that has one.
pub fn try_par_map<'a, Id: From<usize> + Send, Row: Sync, New: Send>(
    table: &'a TiSlice<Id, Row>,
    map: impl Fn(Id, &'a Row) -> anyhow::Result<New> + Send + Sync,
) -> anyhow::Result<TiVec<Id, New>> {
    par_map(table, map).into_iter().collect()
}
