//! Drives every GPU through rounds of load in step, and keeps the journal on disk as it goes.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Log, Repro};
use crate::device::cuda::sensors::Sensors;
use crate::diagnose::stress::{History, HostMemory};
use crate::journal::{Coordinates, Incident, Record, Start, Telemetry};
use crate::render;
use crate::stop;
use crate::supervisor::Crew;
use crate::text::named_enum;
use crate::worker::protocol::{Engines, Job, Load, Request, Round};

const TICK: Duration = Duration::from_millis(500);
const ROUND: Duration = Duration::from_millis(500);
/// A pulse rests as long as it ran. Power supplies trip at different rhythms.
const PULSES_MS: [u64; 6] = [40, 80, 160, 320, 640, 1280];
/// A GPU is given up after losing this many workers, or having this many wrong iterations.
const MAX_LOSSES: usize = 3;
const MAX_INCIDENTS: usize = 100;
/// How often a line is printed where there is no terminal.
const LINES: Duration = Duration::from_secs(10);

named_enum! {
    LoadPattern {
        Steady = "steady",
        Pulse = "pulse",
        Churn = "churn",
    }
}

pub struct Card<'a> {
    crew: &'a mut Crew,
    repro: Repro,
    sensors: Option<Sensors<'a>>,
    is_loaded: bool,
    history: History,
}

impl<'a> Card<'a> {
    pub fn new(crew: &'a mut Crew, repro: Repro, sensors: Option<Sensors<'a>>) -> Card<'a> {
        let device = &crew.platform.device;
        let history = History {
            gpu: device.uuid.clone().unwrap_or("cpu".into()),
            name: device.name.clone(),
            ..History::default()
        };
        Card { crew, repro, sensors, is_loaded: false, history }
    }

    fn is_given_up(&self) -> bool {
        let History { losses, incidents, has_timed_out, .. } = &self.history;
        losses.len() >= MAX_LOSSES || incidents.len() >= MAX_INCIDENTS || *has_timed_out
    }
}

pub struct Stress<'a> {
    cards: Vec<Card<'a>>,
    log: &'a mut Log,
    load: Load,
    timeout: Duration,
    start: Instant,
    ticked: Instant,
    printed: Instant,
}

impl<'a> Stress<'a> {
    pub fn new(cards: Vec<Card<'a>>, log: &'a mut Log, load: Load, timeout: Duration) -> Stress<'a> {
        let start = Instant::now();
        Stress { cards, log, load, timeout, start, ticked: start, printed: start }
    }

    /// The end of the time is its ordinary end.
    pub fn run(&mut self, pattern: LoadPattern) -> Result<()> {
        self.log.show_live();
        let result = self.run_rounds(pattern);
        self.tick()?;
        result.or_else(|error| if stop::is_out_of_time(&error) { Ok(()) } else { Err(error) })
    }

    pub fn into_histories(self) -> Vec<History> {
        self.cards.into_iter().map(|card| card.history).collect()
    }

    fn run_rounds(&mut self, pattern: LoadPattern) -> Result<()> {
        let mut ids: Vec<&str> = self.load.cases.iter().take(6).map(|case| case.id.as_str()).collect();
        ids.extend((self.load.cases.len() > ids.len()).then_some("…"));
        let layers = ids.join(", ");
        let mut pulses = PULSES_MS.into_iter().cycle().map(Duration::from_millis);
        while self.cards.iter().any(|card| !card.is_given_up()) {
            if self.cards.iter().any(|card| !card.is_loaded && !card.is_given_up()) {
                self.announce(format!("proving engines for {layers}"))?;
                self.round(&Request::Load(self.load.clone()))?;
                self.announce(format!("{pattern} load of {layers}"))?;
                continue;
            }
            let pulse = pulses.next().filter(|_| pattern == LoadPattern::Pulse);
            if self.round(&Request::Burn(pulse.unwrap_or(ROUND)))? == 0 && pattern != LoadPattern::Churn {
                break;
            }
            let rested = Instant::now() + pulse.unwrap_or_default();
            while Instant::now() < rested {
                self.cards[0].crew.deadline.check()?;
                std::thread::sleep(rested.saturating_duration_since(Instant::now()).min(TICK / 10));
                self.tick_if_due()?;
            }
        }
        Ok(())
    }

    /// It is on the disk before it starts.
    fn announce(&mut self, id: String) -> Result<()> {
        self.log.write(Record::Start(Start { id, at: Coordinates::new(), pass: None, engine: None }))?;
        self.tick()
    }

    /// Returns how many iterations ran, counting a lost worker as one.
    fn round(&mut self, request: &Request) -> Result<u64> {
        let is_load = matches!(request, Request::Load(_));
        let is_due = |card: &Card| !card.is_given_up() && card.is_loaded != is_load;
        let places: Vec<usize> = (0..self.cards.len()).filter(|&place| is_due(&self.cards[place])).collect();
        for &place in &places {
            self.cards[place].crew.worker()?.send(request);
        }
        let patience =
            if let Request::Burn(time) = request { self.timeout.saturating_add(*time) } else { self.timeout };
        let (sent, mut progress) = (Instant::now(), 0);
        for place in places {
            let round = loop {
                self.tick_if_due()?;
                match self.cards[place].crew.await_round(TICK / 10)? {
                    Some(round) => break round,
                    None if sent.elapsed() > patience && is_load => {
                        self.cards[place].history.has_timed_out = true;
                        self.cards[place].crew.refresh()?;
                        break Round::default();
                    }
                    None if sent.elapsed() > patience => {
                        break Round::lost("it gave no answer within --timeout".into());
                    }
                    None => {}
                }
            };
            progress += round.iterations + u64::from(round.failure.is_some());
            self.record(place, round)?;
        }
        Ok(progress)
    }

    fn record(&mut self, place: usize, round: Round) -> Result<()> {
        let Card { crew, repro, is_loaded, history, .. } = &mut self.cards[place];
        for (case, attempt) in round.proofs {
            let engines = attempt
                .engine
                .as_ref()
                .and_then(|tag| tag.parse().ok())
                .map_or(Engines::All, Engines::Pinned);
            let trial = repro.trial(&Job { seed: self.load.seed, ..Job::new(case) }.on(engines), &attempt);
            let failure = attempt.message.filter(|_| trial.attempt.is_failure());
            history.failed_proofs.extend(
                failure.map(|message| {
                    format!("{} {} {}: {message}", trial.case.id, attempt.pass, trial.engines)
                }),
            );
            self.log.write(Record::Trial(Box::new(trial)))?;
        }
        for incident in round.incidents {
            let incident = Incident { gpu: history.gpu.clone(), ..incident };
            history.incidents.push(incident.clone());
            self.log.write(Record::Incident(incident))?;
        }
        history.left_out.extend(round.left_out);
        history.verified += if self.load.verifies { round.iterations } else { 0 };
        *is_loaded = round.failure.is_none();
        match round.failure {
            Some(failure) => {
                history.losses.push((round.running, failure));
                (history.device_bytes, history.host) = (Vec::new(), Vec::new());
                crew.refresh()?;
            }
            None if round.iterations > 0 => {
                history.tflops.push(round.flops / round.seconds / 1e12);
                history.device_bytes.push(crew.platform.device.memory_bytes.saturating_sub(round.free_bytes));
                history
                    .host
                    .extend(round.host_bytes.map(|bytes| HostMemory { bytes, handles: round.handles }));
            }
            None => {}
        }
        Ok(())
    }

    fn tick_if_due(&mut self) -> Result<()> {
        if self.ticked.elapsed() >= TICK { self.tick() } else { Ok(()) }
    }

    fn tick(&mut self) -> Result<()> {
        self.ticked = Instant::now();
        let mut lines = Vec::new();
        for (number, Card { sensors, history, .. }) in self.cards.iter_mut().enumerate() {
            let telemetry = Telemetry {
                gpu: history.gpu.clone(),
                seconds: self.start.elapsed().as_secs_f64(),
                readings: sensors.as_ref().map(Sensors::read).unwrap_or_default(),
                iterations: history.verified,
                tflops: history.tflops.last().copied(),
                device_bytes: history.device_bytes.last().copied(),
                host_bytes: history.host.last().map(|host| host.bytes),
            };
            lines.push(render::live::line(
                number,
                &telemetry,
                history.incidents.len() + history.losses.len(),
            ));
            history.readings.push(telemetry.readings.clone());
            self.log.write(Record::Telemetry(telemetry))?;
        }
        self.log.sync()?;
        self.log.bar.set_message(lines.join("\n"));
        if self.log.bar.is_hidden() && self.printed.elapsed() >= LINES {
            self.printed = Instant::now();
            self.log.show(&(lines.join("\n") + "\n"))?;
        }
        Ok(())
    }
}
