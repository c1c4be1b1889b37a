//! Journals as one page that needs no network. The templates escape all text; these modules only
//! decide what to show and where.

mod badge;
mod cases;
mod chart;
mod failures;
mod map;
mod plot;
mod search;

use anstream::adapter::strip_str;
use anyhow::Result;
use askama::Template;

use self::cases::Cases;
use self::search::SearchPart;
use super::outline::{Outline, Section};
use crate::journal::{DeviceKind, Platform};
use crate::render;
use crate::text::bytes;

#[derive(Template)]
#[template(config = "src/render/html/askama.toml", path = "page.html")]
struct Page<'a> {
    title: String,
    journals: Vec<(&'a Outline<'a>, Vec<SectionPart<'a>>)>,
}

struct SectionPart<'a> {
    command: &'a str,
    device: String,
    caveat: Option<&'static str>,
    /// Which of several bisected layers binds.
    binding: String,
    searches: Vec<SearchPart<'a>>,
    cases: Option<Cases<'a>>,
    environment: Vec<(String, String)>,
}

pub fn page(outlines: &[Outline]) -> Result<String> {
    let names: Vec<&str> = outlines.iter().map(|outline| outline.name.as_str()).collect();
    let journals = outlines.iter().map(|outline| {
        (outline, outline.sections.iter().map(|section| SectionPart::new(outline, section)).collect())
    });
    Ok(Page { title: names.join(", "), journals: journals.collect() }.render()?)
}

impl<'a> SectionPart<'a> {
    fn new(outline: &Outline, section: &'a Section) -> SectionPart<'a> {
        let platform = &section.environment.platform;
        let device = if section.runs_a_program() { "a program".into() } else { device(platform) };
        let edges = section.edges_of_layers();
        let binding = edges.first().map(|first| render::bisect::binding(first.axis, &edges));
        let searches = section.searches.iter();
        SectionPart {
            command: &section.environment.command,
            caveat: section.caveat(),
            binding: strip_str(binding.unwrap_or_default().trim()).to_string(),
            searches: searches.map(|(view, trials)| SearchPart::new(view, trials, &device)).collect(),
            cases: (section.searches.is_empty() || !section.cases.is_empty())
                .then(|| Cases::new(&section.cases, outline.notice.is_some())),
            environment: environment(outline, section),
            device,
        }
    }
}

fn device(platform: &Platform) -> String {
    match (platform.device.kind, &platform.cudnn) {
        (DeviceKind::Cpu, _) => "CPU device, not cuDNN".into(),
        (DeviceKind::Gpu, Some(cudnn)) => format!("{}, cuDNN {}", platform.device.name, cudnn.version),
        (DeviceKind::Gpu, None) => platform.device.name.clone(),
    }
}

fn environment(outline: &Outline, section: &Section) -> Vec<(String, String)> {
    let environment = section.environment;
    let Platform { device, driver, cuda, cudnn } = &environment.platform;
    let rows = [
        ("device", Some(device.name.clone())),
        ("memory", (device.memory_bytes > 0).then(|| bytes(device.memory_bytes))),
        ("capability", device.capability.map(|(major, minor)| format!("{major}.{minor}"))),
        ("UUID", device.uuid.clone()),
        ("driver", driver.clone()),
        ("driver's CUDA", cuda.clone()),
        ("cuDNN", cudnn.as_ref().map(|cudnn| format!("{} ({})", cudnn.version, cudnn.path))),
        ("libraries", outline.end.map(|end| end.libraries.join("\n"))),
        ("host", Some(environment.host.clone())),
        ("started", Some(environment.started.clone())),
        ("ended", outline.end.map(|end| format!("after {:.1} s, with exit code {}", end.seconds, end.exit))),
        ("seed", Some(environment.seed.to_string())),
        ("convprobe", Some(environment.convprobe.clone())),
    ];
    let known = rows.into_iter().filter_map(|(label, text)| Some((label.to_string(), text?)));
    known.filter(|(_, text)| !text.is_empty()).chain(environment.variables.clone()).collect()
}
