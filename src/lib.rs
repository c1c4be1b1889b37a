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
mod process;
mod render;
mod runner;
mod search;
mod shell;
mod stop;
mod supervisor;
mod terminal;
mod text;
mod torch;
mod words;
mod worker;

pub use cli::main;
