//! What `skewbench record` preloads into an MPI program: MPI's functions, each of which reports to the queue and calls
//! the real one.
//!
//! It is compiled without `mpi.h`. Every argument of these functions is an integer or a pointer, and so travels as one
//! word, and what differs between Open MPI and MPICH is found at run time.
//!
//! It uses no other crate, so that build.rs can compile it with rustc alone.

#![allow(unsafe_code)]

mod call;
mod clock;
mod communicators;
mod counter;
mod functions;
mod life;
mod mpi;
mod operations;
pub mod queue;
mod requests;
