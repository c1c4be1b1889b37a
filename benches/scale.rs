//! How time and memory grow with the size of an input: `cargo bench --bench scale`.
//! It needs GNU time, 3 GB of disk and 4 GB of memory, but no GPU.

#[path = "../tests/support/journals.rs"]
mod journals;
#[path = "../tests/support/mod.rs"]
mod support;

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::process::{Command, Stdio};

use flate2::read::GzDecoder;
use support::Ran;
use tempfile::NamedTempFile;

type Fill = fn(&mut dyn Write, u64) -> io::Result<()>;

fn cases(file: &mut dyn Write, count: u64) -> io::Result<()> {
    (1..=count).try_for_each(|batch| writeln!(file, "{}", journals::case(&format!("c{batch}"), batch)))
}

fn api_log(file: &mut dyn Write, megabytes: u64) -> io::Result<()> {
    let mut log = Vec::new();
    GzDecoder::new(&include_bytes!("../tests/fixtures/logs/api-graph.log.gz")[..]).read_to_end(&mut log)?;
    (0..(megabytes * 1_000_000).div_ceil(log.len() as u64)).try_for_each(|_| file.write_all(&log))
}

/// A hundred engines for each case, as `run --engines all` might try.
fn journal(file: &mut dyn Write, trials: u64) -> io::Result<()> {
    let ends = journals::whole([]);
    writeln!(file, "{}", ends[0])?;
    for trial in 0..trials {
        let case = journals::case(&format!("c{}", trial / 100), 1 + trial / 100);
        writeln!(file, "{}", journals::trial(&case, "fwd", &format!("eng{}", trial % 100), "ok"))?;
    }
    writeln!(file, "{}", journals::with(ends[1].clone(), "exit", 0.into()))
}

fn input(fill: Fill, size: u64) -> io::Result<NamedTempFile> {
    let input = NamedTempFile::new()?;
    let mut writer = BufWriter::new(File::create(&input)?);
    fill(&mut writer, size)?;
    writer.flush().map(|()| input)
}

/// Seconds, and the most memory held in MB.
fn measure(command: &str, input: &NamedTempFile) -> (f64, f64) {
    let mut timed = Command::new("time");
    timed.args(["-f", "%M"]).arg(support::binary()).arg(command).arg(input.path()).stdout(Stdio::null());
    let ran = Ran::of(&mut timed).exits(0);
    let kibibytes: f64 = ran.stderr.lines().last().and_then(|line| line.parse().ok()).expect("time's figure");
    (ran.seconds, kibibytes * 1024.0 / 1e6)
}

fn main() -> io::Result<()> {
    // `cargo bench -- hunt` is meant for another benchmark.
    if std::env::args().skip(1).any(|word| !word.starts_with('-') && word != "scale") {
        return Ok(());
    }
    let inputs: [(&str, Fill, u64, &str); 3] = [
        ("import", cases, 10_000, "cases"),
        ("import", api_log, 200, "MB of API log"),
        ("report", journal, 100_000, "trials"),
    ];
    for (command, fill, size, unit) in inputs {
        let (files, mut megabytes) = ([input(fill, size)?, input(fill, 10 * size)?], [0.0; 2]);
        let seconds: [f64; 2] = support::medians_in_turn(5, |place| {
            let (seconds, held) = measure(command, &files[place]);
            megabytes[place] = held;
            seconds
        });
        for (place, size) in [size, 10 * size].into_iter().enumerate() {
            println!("{command} of {size} {unit}: {:.2} s, {:.0} MB", seconds[place], megabytes[place]);
        }
        let growth = (seconds[1] / seconds[0]).max(megabytes[1] / megabytes[0]);
        let verdict = if growth <= 15.0 { "met" } else { "MISSED" };
        println!("  10 times the size costs {growth:.1} times as much; at most 15 {verdict}");
    }
    Ok(())
}
