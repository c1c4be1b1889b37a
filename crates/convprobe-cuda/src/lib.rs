//! The GPU device: the driver, cuDNN, NVML and our own kernels. All of convprobe's unsafe code is here.

mod background;
mod checker;
mod cudnn;
mod driver;
mod gpu;
pub mod inspect;
mod kernels;
mod libraries;
pub mod nvml;
mod sampler;
pub mod sensors;
mod symbols;
mod timer;
mod untouched;
#[cfg(test)]
mod wheel_tests;

pub use driver::CardInfo;
pub use gpu::Gpu;
pub use libraries::{Libraries, mapped_libraries, preload};
