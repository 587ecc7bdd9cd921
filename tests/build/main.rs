//! The makefiles and scripts, run in a temporary copy with stand-ins for cargo, MPI and apt.
#![cfg(target_os = "linux")]

mod checkout;
mod configs;
mod libraries;
mod mpi;
mod package;
mod setup;
