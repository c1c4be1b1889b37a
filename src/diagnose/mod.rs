//! Reads meaning into shapes, output and results.

pub mod health;
pub mod known;
pub mod limits;
pub mod output;
