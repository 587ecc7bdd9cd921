//! The `skewbench` command on profiles that the tests make, and whose answers they therefore know.

mod archives;
mod bad_input;
mod blame;
mod captures;
mod clocks;
mod compare;
mod export;
mod fixtures;
mod html;
mod info;
mod kernels;
mod links;
mod matching;
mod models;
mod nsys;
mod pytorch;
mod pytorch_files;
mod report;
mod samples;
mod simulate;
mod support;
mod windows;
