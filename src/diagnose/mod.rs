//! Reads meaning into shapes, output and results.

pub mod compare;
pub mod health;
pub mod known;
pub mod limits;
pub mod nodes;
pub mod output;
pub mod remedies;
pub mod signs;
pub mod stress;
pub mod symptom;
pub mod trend;
pub mod verdict;
