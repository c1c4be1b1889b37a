//! From the words on a command line to valid cases.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::flags::CaseFlags;
use crate::case::axis::{Limits, apply_settings};
use crate::case::{Case, read, suites};
use crate::stop::Stop;
use crate::text::{self, MIB};

const MAX_FILE_BYTES: u64 = 256 * MIB;

/// The selected cases, each with the limits that the flags and `--set` give it.
pub fn load(flags: &CaseFlags, limits: Limits) -> Result<Vec<(Case, Limits)>> {
    ensure!(
        !flags.sources.is_empty(),
        "name some cases: a file, inline JSON, or a suite ({})",
        suites::names().join(", ")
    );
    let mut cases = Vec::new();
    for source in &flags.sources {
        cases.extend(read_source(source)?);
    }
    make_ids_unique(&mut cases);
    let ids: Vec<&str> = cases.iter().map(|case| case.id.as_str()).collect();
    if let Some(unknown) = flags.id.iter().find(|id| !ids.contains(&id.as_str())) {
        let hint = Some(text::suggestion(unknown, &ids)).filter(|hint| hint.len() < 400);
        bail!(
            "--id: there is no case `{unknown}`{}",
            hint.map(|hint| format!("; {hint}")).unwrap_or_default()
        );
    }
    cases.retain(|case| flags.id.is_empty() || flags.id.contains(&case.id));
    let mut selected = Vec::new();
    for (place, mut case) in cases.into_iter().enumerate() {
        let (id, mut limits) = (case.id.clone(), limits);
        apply_settings(&flags.set, &mut case, &mut limits).with_context(|| format!("case {id}"))?;
        case.passes.retain(|pass| flags.pass.is_empty() || flags.pass.contains(pass));
        if !case.passes.is_empty() && flags.shard.is_none_or(|shard| shard.takes(place)) {
            selected.push((case, limits));
        }
    }
    ensure!(!selected.is_empty(), Stop::NoAnswer("--pass or --shard leaves nothing to run".into()));
    Ok(selected)
}

fn read_source(source: &str) -> Result<Vec<Case>> {
    let path = Path::new(source);
    if source == "-" {
        read_cases(io::stdin().lock(), "stdin").context("standard input")
    } else if path.is_file() || (path.exists() && !path.is_dir()) {
        read_file(path)
    } else if let Some(suite) = suites::text(source) {
        read_cases(suite.as_bytes(), source)
    } else if path.is_dir() {
        read_folder(path)
    } else if source.trim_start().starts_with(['{', '[']) || source.contains('\n') {
        read_cases(source.as_bytes(), "inline").context("the inline case")
    } else {
        bail!(
            "`{source}` is neither a file nor a built-in suite; for a suite, {}",
            text::suggestion(source, &suites::names())
        )
    }
}

fn read_folder(folder: &Path) -> Result<Vec<Case>> {
    let entries = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<PathBuf>>>());
    let mut files = entries.with_context(|| folder.display().to_string())?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        file.is_file() && !name.starts_with('.') && (name.ends_with(".json") || name.ends_with(".jsonl"))
    });
    files.sort();
    ensure!(!files.is_empty(), "{} holds no .json or .jsonl file", folder.display());
    Ok(files.iter().map(|file| read_file(file)).collect::<Result<Vec<_>>>()?.concat())
}

fn read_file(path: &Path) -> Result<Vec<Case>> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    File::open(path)
        .map_err(Into::into)
        .and_then(|file| read_cases(file, &name))
        .with_context(|| path.display().to_string())
}

/// A case without an id is named after where it came from.
fn read_cases(reader: impl Read, name: &str) -> Result<Vec<Case>> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "a case file may hold at most {}",
        text::exact_bytes(MAX_FILE_BYTES)
    );
    let mut cases = read::parse(&text::decode(&bytes))?;
    let several = cases.len() > 1;
    for (case, number) in cases.iter_mut().zip(1..).filter(|(case, _)| case.id.is_empty()) {
        case.id = if several { format!("{name}-{number}") } else { name.to_string() };
    }
    Ok(cases)
}

/// Records refer to their case by id, so a second `conv` becomes `conv#2`.
fn make_ids_unique(cases: &mut [Case]) {
    let (mut taken, mut copies) = (HashSet::new(), HashMap::new());
    for case in cases {
        let wanted = case.id.clone();
        while !taken.insert(case.id.clone()) {
            let copy = copies.entry(wanted.clone()).or_insert(1);
            *copy += 1;
            case.id = format!("{wanted}#{copy}");
        }
    }
}
