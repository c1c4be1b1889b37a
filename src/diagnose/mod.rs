//! Reads meaning into shapes, output and results.

pub mod known;
pub mod limits;
pub mod output;
