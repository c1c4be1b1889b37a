//! Reads meaning into shapes, output and results.

pub mod output;
