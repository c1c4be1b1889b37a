//! `convprobe doctor`: gathers the facts of an installation, which `judge` weighs and `view` shows.

mod frameworks;
pub mod judge;
pub mod view;

use std::collections::{BTreeMap, HashSet};
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use convprobe_model::case::read;
use convprobe_model::journal::checkup::{Checkup, GpuTest, Installation, Machine};
use convprobe_model::journal::framework::Framework;
use convprobe_model::journal::mix::{Mix, MixKind};
use convprobe_model::journal::{CudnnInfo, DeviceInfo, DeviceKind, Platform, Record, Trial};
use convprobe_worker::protocol::Job;

use crate::locate::inspection::{self, Loader};
use crate::locate::python::Python;
use crate::locate::{self, mix};
use crate::os::stop::{self, Deadline, Stop};
use crate::runner::options::DeviceChoice;
use crate::runner::session::{DEFAULT_TIMEOUT, Session};
use crate::runner::{Isolation, Runner};
use frameworks::Prober;

/// So ordinary that any working cuDNN runs it on any GPU.
const SMALL: &str = r#"{"id":"small-convolution","input":[4,8,16,16],"weight":[16,8,3,3],"padding":1}"#;

/// Examines the GPUs and the cuDNN that the session's options name, and the frameworks of `python`.
/// Without that, it takes the Python that goes with the cuDNN.
pub fn examine(session: &mut Session, python: Option<&Path>) -> Result<Checkup> {
    let (cudnn, python) = cudnn_and_python(session.options.cudnn.as_deref(), python)?;
    let mut checkup = inspect(&cudnn, session.deadline)?;

    let torch_folder = python.as_ref().and_then(|python| python.folder_of(Framework::Pytorch));
    checkup.pytorch =
        torch_folder.and_then(locate::pytorch::in_folder).or_else(|| locate::pytorch::beside(&cudnn));

    for index in chosen_gpus(&session.options.device, &checkup.machine)? {
        checkup.tests.push(test_gpu(session, index, &cudnn)?);
    }
    if !session.has_begun() {
        session.begin(&platform_without_a_worker(&checkup))?;
    }

    if let Some(python) = &python {
        let is_on_the_cpu = session.options.device == DeviceChoice::Cpu;
        let prober = Prober {
            python,
            checkup: &checkup,
            device: if is_on_the_cpu { DeviceKind::Cpu } else { DeviceKind::Gpu },
            timeout: session.options.timeout.unwrap_or(DEFAULT_TIMEOUT),
            deadline: session.deadline,
        };
        checkup.frameworks = prober.test_all()?;
        checkup.python = Some(python.interpreter.display().to_string());
    }

    checkup.mix_in_programs = mix_in_programs(&checkup);
    checkup.mix = describe_mix(&checkup);
    checkup.problems = judge::judge(&checkup);
    session.events.record(Record::Checkup(Box::new(checkup.clone())))?;
    Ok(checkup)
}

/// Whichever of the two the user did not name follows from the other.
fn cudnn_and_python(cudnn: Option<&Path>, python: Option<&Path>) -> Result<(PathBuf, Option<Python>)> {
    let Some(path) = python else { return Ok((locate::cudnn(cudnn)?, locate::python_for(cudnn))) };

    let python = Python::at(path).with_context(|| format!("--python {}", path.display()))?;
    let library = if cudnn.is_some() { locate::cudnn(cudnn)? } else { locate::cudnn_of(&python) };
    Ok((library, Some(python)))
}

/// A worker puts cuDNN's own folder first, so it can be spared a mix that other programs get.
fn mix_in_programs(checkup: &Checkup) -> Option<Mix> {
    mix::find(&checkup.in_programs.as_ref()?.files, &checkup.variables)
        .filter(|mix| mix.kind == MixKind::Parts)
}

fn describe_mix(checkup: &Checkup) -> Option<String> {
    if let Some(mix) = &checkup.mix_in_programs {
        return Some(format!("in programs started from this shell, {}", mix.describe()));
    }

    let loaded_at_start = &checkup.installations.first()?.files;
    let loaded_late = checkup.tests.iter().flat_map(|test| &test.files);
    mix::among(loaded_at_start.iter().chain(loaded_late))
}

fn chosen_gpus(device: &DeviceChoice, machine: &Machine) -> Result<Vec<usize>> {
    if machine.gpus.is_empty() {
        return Ok(Vec::new());
    }
    Ok(match device {
        DeviceChoice::Cpu => Vec::new(),
        DeviceChoice::All => (0..machine.gpus.len()).collect(),
        DeviceChoice::Auto | DeviceChoice::Any => vec![0],
        DeviceChoice::Gpu(wanted) => vec![find_gpu(machine, wanted)?],
    })
}

/// The index of the GPU that an index or a part of a UUID names.
pub fn find_gpu(machine: &Machine, wanted: &str) -> Result<usize> {
    let is_wanted = |index: usize| match wanted.parse::<u16>() {
        Ok(number) => index == usize::from(number),
        Err(_) => {
            machine.gpus[index].uuid.to_lowercase().contains(wanted.to_lowercase().trim_start_matches("gpu-"))
        }
    };
    let matches: Vec<usize> = (0..machine.gpus.len()).filter(|&index| is_wanted(index)).collect();
    if let [index] = matches[..] {
        return Ok(index);
    }

    let gpus = machine.gpus.iter().enumerate();
    let listed: Vec<String> =
        gpus.map(|(index, gpu)| format!("{index} ({}, {})", gpu.name, gpu.uuid)).collect();
    bail!(Stop::NoAnswer(format!("--device {wanted} is not one of the GPUs here: {}", listed.join(", "))))
}

/// Asks the driver and every cuDNN about themselves.
fn inspect(cudnn: &Path, deadline: Deadline) -> Result<Checkup> {
    // This comes first and alone, so that every process on a card is someone else's.
    let machine = inspection::machine(deadline)?;

    let libraries = distinct_libraries(cudnn);
    let mut loads: Vec<(&Path, Loader)> =
        libraries.iter().map(|library| (library.as_path(), Loader::Worker)).collect();
    let is_pythons = cudnn.to_string_lossy().contains("-packages/");
    if is_pythons {
        loads.push((cudnn, Loader::Program));
    }

    let mut installations = inspection::installations(loads, deadline)?;
    let in_programs = if is_pythons { installations.pop() } else { None };
    installations.retain(|installation| !is_wrong_guess(installation));

    Ok(Checkup {
        machine,
        rival_wheels: rival_wheels(cudnn),
        installations,
        in_programs,
        variables: variables(),
        ..Checkup::default()
    })
}

/// The builds for all CUDA versions have one folder, in which those of a major version overwrite each other.
fn rival_wheels(cudnn: &Path) -> Vec<String> {
    let wheels = cudnn.parent().map(locate::cudnn_wheels).unwrap_or_default();
    let majors: HashSet<u32> = wheels.iter().map(|wheel| wheel.version.major()).collect();
    if majors.len() == wheels.len() {
        return Vec::new();
    }
    wheels.iter().map(|wheel| format!("{}=={}", wheel.name, wheel.version)).collect()
}

/// `first`, and then every other cuDNN that is installed.
fn distinct_libraries(first: &Path) -> Vec<PathBuf> {
    let mut libraries = Vec::new();
    let mut seen = HashSet::new();
    for library in [first.into()].into_iter().chain(locate::installed()) {
        let file = library.canonicalize().unwrap_or(library.clone());
        if seen.insert(file) {
            libraries.push(library);
        }
    }
    libraries
}

/// A bare name is only a guess at what the dynamic loader may have, and the loader names what it lacks.
fn is_wrong_guess(installation: &Installation) -> bool {
    let Installation { path, error, .. } = installation;
    !path.contains('/') && error.as_ref().is_some_and(|error| error.starts_with(path))
}

/// Those that are set, and that change behaviour.
fn variables() -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy();
        if judge::effect_of(&name).is_some() {
            variables.insert(name.into(), value.to_string_lossy().into());
        }
    }
    variables
}

/// A GPU on which no worker starts is a result, not an error.
fn test_gpu(session: &mut Session, index: usize, cudnn: &Path) -> Result<GpuTest> {
    match run_test(session, index, cudnn) {
        Err(error) if stop::is_no_answer(&error) => {
            Ok(GpuTest { index, error: Some(format!("{error:#}")), ..GpuTest::default() })
        }
        other => other,
    }
}

fn run_test(session: &mut Session, index: usize, cudnn: &Path) -> Result<GpuTest> {
    let device = session.open_device(&index.to_string(), Some(cudnn))?;
    session.begin(&device.pool.platform)?;

    session.with_runner(device, |runner| {
        let trials = small_convolution(runner)?;
        let files = runner.supervisor.pool.libraries().iter().cloned().collect();
        Ok(GpuTest { index, passed: judge::passed(&trials), trials, error: None, files })
    })
}

/// Runs it as PyTorch would, in a fresh worker, and checks its values.
pub fn small_convolution(runner: &mut Runner) -> Result<Vec<Trial>> {
    let case = read::parse(SMALL)?.pop().context("no case")?;
    let job = Job { api: runner.api(), ..Job::new(case) };
    Ok(runner.run(&job, Isolation::FreshWorker)?.trials)
}

/// A journal starts with its environment, even where nothing could run.
fn platform_without_a_worker(checkup: &Checkup) -> Platform {
    let machine = &checkup.machine;
    let gpu = checkup.tests.first().map(|test| &machine.gpus[test.index]);
    let device = DeviceInfo {
        kind: if gpu.is_some() { DeviceKind::Gpu } else { DeviceKind::Cpu },
        name: gpu.map_or("no GPU was used".into(), |gpu| gpu.name.clone()),
        uuid: gpu.map(|gpu| gpu.uuid.clone()),
        memory_bytes: gpu.map_or(0, |gpu| gpu.memory_bytes),
        capability: gpu.map(|gpu| gpu.capability),
        visible: machine.gpus.len() as u32,
    };

    let installation = checkup.installations.first();
    let cudnn = installation
        .and_then(|found| Some(CudnnInfo::new(found.number?, found.path.clone(), found.files.clone())));
    Platform { device, driver: machine.driver.clone(), cuda: machine.cuda.clone(), cudnn, torch: None }
}
