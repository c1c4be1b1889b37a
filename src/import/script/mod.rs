//! People's own PyTorch scripts. They are never run: an interpreter of shapes follows them, and
//! whatever it does not know makes every value that depends on it unknown.

mod call;
mod convolution;
mod expression;
mod extract;
mod extras;
mod layer;
mod machine;
mod statement;
mod syntax;
mod tensor;
mod torch;
mod value;

use super::findings::Findings;
use super::scan::pattern;
use crate::case::Case;
use machine::Trace;

/// Reads the Python in `text`, and tells whether any was worth following.
pub fn read(text: &str, has_snippet: bool, findings: &mut Findings) -> bool {
    let model_zoo = pattern!(
        r"torchvision\.models|models\.[a-z][a-z0-9_]*\(|create_model\(|hub\.load\(|from_pretrained\("
    );
    if model_zoo.is_match(text) {
        findings.hint("the script's layers are inside a model-zoo network");
    }
    if !pattern!("[cC]onv(?:Transpose|_transpose)?[123]d").is_match(text) {
        return false;
    }
    match extract::statements(text, findings).and_then(|program| machine::run(&program)) {
        Ok(trace) => keep(trace, has_snippet, findings),
        Err(error) => findings.problem(format!("the script: {error:#}")),
    }
    true
}

/// PyTorch's snippet is a script too, but its own reader knows better: it takes the layout from the dump,
/// and reads snippets that would not run.
fn keep(mut trace: Trace, has_snippet: bool, findings: &mut Findings) {
    if has_snippet {
        let geometry =
            |case: &Case| (case.stride.clone(), case.padding.clone(), case.dilation.clone(), case.dtype);
        let overrules =
            |known: &Case, case: &Case| known.layout != case.layout && geometry(known) == geometry(case);
        trace
            .found
            .retain(|found| !findings.with_shapes_of(&found.case).any(|known| overrules(known, &found.case)));
        trace.problems.clear();
    }
    trace.found.into_iter().for_each(|found| findings.add("the script", Ok(found)));
    trace.notes.into_iter().for_each(|note| findings.note(note));
    if trace.has_layers && trace.problems.is_empty() {
        findings.hint("the script has a convolution layer, but never applies it to a tensor of known shape");
    }
    trace.problems.into_iter().for_each(|problem| findings.problem(problem));
}

#[cfg(test)]
mod tests;
