//! Reproduces, checks and maps cuDNN convolution failures.

pub mod capture;
pub mod case;
pub mod import;
pub mod text;
