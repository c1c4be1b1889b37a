//! Loads the driver and cuDNN, and tells which of NVIDIA's files are in this process.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, thread};

use anyhow::Result;
use convprobe_device::Failure;

use crate::cudnn::Cudnn;
use crate::driver::{CardInfo, CudaContext, Driver, find_card};
use crate::gpu::Gpu;
use crate::symbols::open_library;

/// How the file names of cuDNN, and of the libraries that it loads, begin.
const FILE_PREFIXES: [&str; 3] = ["/libcudnn", "/libcublas", "/libnvrtc"];

/// The driver and cuDNN, loaded. This takes no device memory yet.
#[derive(Clone)]
pub struct Libraries {
    driver: &'static Driver,
    cudnn: &'static Cudnn,
    /// The card that `open` will use.
    pub card: CardInfo,
}

impl Libraries {
    /// Loads both at the same time, and finds `device`, which is an index or the start of a UUID.
    pub fn load(device: &str, cudnn: &Path) -> Result<Libraries> {
        let (driver, cudnn) = thread::scope(|scope| {
            let loading_cudnn = scope.spawn(|| Cudnn::load(cudnn));
            let driver = Driver::load();
            (driver, loading_cudnn.join().expect("loading cuDNN does not panic"))
        });

        // A missing driver or card is reported before a missing cuDNN.
        let driver = driver?;
        let card = find_card(driver, device)?;
        Ok(Libraries { driver, cudnn: cudnn?, card })
    }

    /// The version as cuDNN numbers it, such as 90100 for 9.1.0.
    pub fn cudnn_version(&self) -> u64 {
        self.cudnn.version()
    }

    /// Creates the context, which takes some hundreds of MiB.
    pub fn open(&self) -> Result<Gpu, Failure> {
        let context = CudaContext::create(self.driver, &self.card)?;
        Gpu::new(context, self.cudnn)
    }
}

/// Loads libraries before cuDNN asks for them. That takes no device memory.
pub fn preload(files: &BTreeSet<String>) {
    for file in files {
        // cuDNN reports one that it needs and cannot load.
        let _ = open_library(Path::new(file));
    }
}

/// The files of cuDNN, and of the libraries that it loads, now mapped into this process.
pub fn mapped_libraries() -> Vec<String> {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mut files: Vec<String> = maps
        .lines()
        .filter_map(|line| line.find('/').map(|start| &line[start..]))
        .filter(|path| FILE_PREFIXES.iter().any(|prefix| path.contains(prefix)))
        .map(String::from)
        .collect();

    files.sort();
    files.dedup();
    files
}
