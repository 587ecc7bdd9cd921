//! Whether `analyze` shares its reading with a launcher's other processes.

use anyhow::Result;

use crate::import::Readers;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum MpiChoice {
    /// If a launcher started this very program, and not a script that calls it
    Auto,
    /// Every process of the launcher runs this command, as through a wrapper
    Yes,
    /// Work alone
    No,
}

/// The processes that read for this one, if any. Dropping it lets them end.
#[derive(Default)]
pub struct Sharing(#[cfg(feature = "mpi_cpu")] Option<crate::distributed::SharedReading>);

#[cfg(feature = "mpi_cpu")]
impl Sharing {
    /// `None` in a process that has read its share, and has nothing more to do.
    pub fn start(choice: MpiChoice) -> Result<Option<Self>> {
        use crate::distributed::{self, ProcessRole};
        use crate::proxy::Launcher;
        let joins = Launcher::detect().is_some_and(|launcher| match choice {
            MpiChoice::Auto => launcher.started_this_program(),
            MpiChoice::Yes => true,
            MpiChoice::No => false,
        });
        Ok(match if joins { distributed::join()? } else { ProcessRole::Alone } {
            ProcessRole::Alone => Some(Self(None)),
            ProcessRole::First(others) => Some(Self(Some(others))),
            ProcessRole::Done => None,
        })
    }

    pub fn read<T>(self, read: impl FnOnce(Readers) -> Result<T>) -> Result<T> {
        let Some(others) = self.0 else { return read(Readers::ALONE) };
        let read = read(Readers(Some(&others)))?;
        if let Some(shortfall) = others.shortfall() {
            super::output::note(format_args!("note: {}", crate::text::printable(&shortfall)));
        }
        Ok(read)
    }
}

#[cfg(not(feature = "mpi_cpu"))]
impl Sharing {
    pub fn start(choice: MpiChoice) -> Result<Option<Self>> {
        anyhow::ensure!(choice != MpiChoice::Yes, "MPI is not built in; build with the feature `mpi_cpu`");
        Ok(Some(Self()))
    }

    pub fn read<T>(self, read: impl FnOnce(Readers) -> Result<T>) -> Result<T> {
        read(Readers::ALONE)
    }
}
