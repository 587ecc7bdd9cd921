//! Results as text, JSON, a page, tables and exports. Nothing is worked out here.

pub mod compare;
pub mod energy;
pub mod export;
mod facts;
mod findings;
pub mod hang;
pub mod html;
pub mod info;
pub mod json;
pub mod layouts;
pub mod models;
pub mod nccl_tests;
pub mod network;
mod notes;
pub mod plan;
pub mod tables;
pub mod text;
mod transfers;
mod verdict;
pub mod windows;
mod words;
