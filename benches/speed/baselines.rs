//! The Python and C++ programs that convprobe is compared with.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::support::{RunOutput, library_path_with, run};

pub fn python(arguments: &[&str]) -> Command {
    let mut python = Command::new("python3");
    with_bytecode(&mut python).args(arguments);
    python
}

/// Lets Python keep its bytecode. Compiling PyTorch at every start would inflate its time.
pub fn with_bytecode(command: &mut Command) -> &mut Command {
    command.env_remove("PYTHONDONTWRITEBYTECODE");
    command.env("PYTHONPYCACHEPREFIX", env::temp_dir().join("convprobe-bytecode"))
}

/// Builds a C++ program in `folder`, to run on that cuDNN. The first word that it prints must be the
/// version that it loaded.
pub fn cpp(source: &str, folder: &Path, cudnn: &str) -> Command {
    let path = folder.join("program");
    let mut nvcc = Command::new("nvcc");
    RunOutput::of(nvcc.args(["-O2", "-cudart=none", source, "-lcuda", "-lcudnn", "-o"]).arg(&path)).exits(0);

    let environment = run("run smoke --id conv2d --json --cudnn", &[cudnn]).exits(0).record("environment");
    let cudnn = &environment["cudnn"];

    let mut program = Command::new(path);
    program.env("LD_LIBRARY_PATH", library_path_with(cudnn));
    let printed = RunOutput::of(&mut program).exits(0).stdout;
    assert_eq!(printed.split_whitespace().next().unwrap(), cudnn["number"].to_string());

    println!(
        "{}, driver {}, cuDNN {}",
        environment["device"]["name"], environment["driver"], cudnn["version"]
    );
    program
}
