//! MPI's functions, each of which reports to the ring and calls the real one.
//!
//! It is compiled without `mpi.h`. Every argument of these functions is an integer or a pointer, and so travels as one
//! word, and what differs between Open MPI and MPICH is found at run time.

mod call;
mod clock;
mod communicators;
mod counter;
mod functions;
mod life;
mod mpi;
mod operations;
mod requests;
