//! Reproduces, checks and maps cuDNN convolution failures.
//!
//! The command line is the interface; `docs/architecture.md` describes the modules behind it.

mod capture;
mod case;
mod check;
mod cli;
mod device;
mod diagnose;
mod fleet;
mod import;
mod journal;
mod locate;
mod render;
mod runner;
mod search;
mod stop;
mod supervisor;
mod text;
mod torch;
mod worker;

pub use cli::main;
