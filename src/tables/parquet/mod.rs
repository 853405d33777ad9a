//! Parquet, within the memory limit.

mod bands;
mod pages;
mod reader;
mod types;
mod windows;

pub use reader::{FORMAT, Parquet};
