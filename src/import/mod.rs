//! Turns the files that a user names into a `Recording`, or a `Timeline`. Every command begins with `Inputs::find`.

mod captures;
mod compression;
mod find;
mod format;
mod formats;
mod inputs;
mod kernels;
mod profile;

pub use self::find::is_input;
pub use self::formats::native;
pub use self::formats::otf2::is_our_otf2;
pub use self::inputs::{Imported, Inputs};
pub use self::profile::Readers;
#[cfg(feature = "mpi_cpu")]
pub use self::{formats::reduce, profile::OtherReaders};
