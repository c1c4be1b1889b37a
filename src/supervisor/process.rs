//! One worker process.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::Serialize;
use signal_hook::consts::SIGTERM;

use crate::locate;
use crate::process::{await_end, describe_exit};
use crate::stop::{self, Deadline, Stop};
use crate::worker::protocol::{Event, Setup, Target};

const POLL: Duration = Duration::from_millis(20);
/// A process stuck in the driver can outlast even SIGKILL.
const PATIENCE_AFTER_KILL: Duration = Duration::from_secs(30);
/// A scheduler's SIGTERM reaches every process of a job, in no particular order.
const SIGNAL_LAG: Duration = Duration::from_secs(1);
const KEPT_LINES: usize = 3;
/// When one of these is set, the user wants to read what the libraries print.
const LOG_VARIABLES: [&str; 2] = ["CUDNN_LOGDEST_DBG", "CUDNN_FRONTEND_LOG_FILE"];

/// Why a worker gave no event.
pub enum Lost {
    /// How it ended, and its last words.
    Died(String),
    Silent,
}

pub struct Process {
    child: Child,
    socket: UnixStream,
    events: Receiver<Event>,
    output: Option<JoinHandle<VecDeque<String>>>,
}

impl Process {
    /// Call this from the main thread: the worker is killed when the thread that started it ends.
    pub fn start(command: &[OsString], setup: &Setup) -> Result<Process> {
        let (socket, workers_end) = UnixStream::pair()?;
        let (output, printed) = io::pipe()?;
        let mut worker = Command::new(&command[0]);
        // In a group of its own, Ctrl-C cannot kill it and be taken for a fault.
        worker
            .args(&command[1..])
            .stdin(OwnedFd::from(workers_end))
            .stdout(printed.try_clone()?)
            .stderr(printed)
            .process_group(0);
        if let Target::Gpu { cudnn, .. } = &setup.target {
            worker.envs(locate::library_path(cudnn).map(|path| ("LD_LIBRARY_PATH", path)));
        }
        let child = worker.spawn().context("cannot start a worker")?;
        let (sender, events) = mpsc::channel();
        let lines = BufReader::new(socket.try_clone()?).lines().map_while(Result::ok);
        thread::spawn(move || {
            lines
                .map_while(|line| serde_json::from_str(&line).ok())
                .try_for_each(|event| sender.send(event).ok())
        });
        let mut process =
            Process { child, socket, events, output: Some(thread::spawn(|| last_lines(output))) };
        process.send(setup);
        Ok(process)
    }

    /// If the worker is dead, the next `listen` says so.
    pub fn send(&mut self, message: &impl Serialize) {
        let _ = serde_json::to_string(message).map(|line| self.socket.write_all((line + "\n").as_bytes()));
    }

    pub fn listen(&mut self, timeout: Duration, deadline: Deadline) -> Result<Result<Event, Lost>, Stop> {
        let start = Instant::now();
        loop {
            deadline.check()?;
            match self.events.recv_timeout(POLL) {
                Ok(event) => return Ok(Ok(event)),
                Err(RecvTimeoutError::Timeout) if start.elapsed() >= timeout => return Ok(Err(Lost::Silent)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    // Its socket closes a moment before it has an exit status.
                    thread::sleep(POLL);
                    if self.end().is_some_and(|status| status.signal() == Some(SIGTERM)) {
                        stop::await_interruption(SIGNAL_LAG);
                    }
                    return deadline.check().map(|()| Err(Lost::Died(self.obituary())));
                }
            }
        }
    }

    fn obituary(&mut self) -> String {
        let Some(status) = self.end() else { return "the worker stopped answering".into() };
        let last_words = self.output.take().and_then(|reader| reader.join().ok()).unwrap_or_default();
        let last_words: String = last_words.iter().map(|line| format!("; it said: {line}")).collect();
        format!("the worker {}{last_words}", describe_exit(status))
    }

    /// Kills the worker, and waits until the driver has its memory back.
    fn end(&mut self) -> Option<ExitStatus> {
        let _ = self.child.kill();
        await_end(&mut self.child, PATIENCE_AFTER_KILL)
    }

    /// Starts the kill without waiting, so that several workers can end at once.
    pub fn dismiss(&mut self) {
        let _ = self.child.kill();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

fn last_lines(output: io::PipeReader) -> VecDeque<String> {
    let echo = LOG_VARIABLES.iter().any(|name| std::env::var_os(name).is_some());
    let mut kept = VecDeque::new();
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        if echo {
            let _ = writeln!(io::stderr(), "{line}");
        }
        kept.extend(Some(line).filter(|line| !line.trim().is_empty()));
        kept.drain(..kept.len().saturating_sub(KEPT_LINES));
    }
    kept
}
