//! `skewbench record` under a real mpirun, on the programs beside this file, and on LAMMPS and HPCC.
#![cfg(feature = "record")]

#[path = "../common/mod.rs"]
mod common;
mod damage;
mod failures;
mod programs;
mod real;
mod support;
