//! The `skewbench` command on profiles that the tests make, and whose answers they therefore know.

mod accuracy;
mod archives;
mod bad_input;
mod blame;
mod breakdown;
mod browser;
mod captures;
mod clock_steps;
mod clocks;
#[cfg(feature = "mpi_cpu")]
#[path = "../common/mod.rs"]
mod common;
mod compare;
mod export;
mod fixtures;
mod flight;
mod gloo;
mod hangs;
mod html;
mod info;
mod injected;
mod inspector;
mod interruption;
mod kernels;
mod layouts;
mod limits;
mod links;
mod matching;
mod merged;
mod models;
mod nsys;
mod otf2;
mod outputs;
#[path = "../common/page.rs"]
mod page;
mod pipelines;
mod pytorch;
mod pytorch_files;
mod replay;
mod report;
mod samples;
mod screen;
#[cfg(feature = "mpi_cpu")]
mod sharing;
mod simulate;
mod steps;
mod support;
mod verdicts;
mod windows;
