use std::process::Command;

use crate::support::{Ran, run};

/// What bash offers for the last of `words`.
fn offered(words: &str) -> String {
    let script = run("completions bash", &[]).exits(0).stdout;
    let press_tab = "COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _convprobe convprobe \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\"; echo \"${COMPREPLY[*]}\"";
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{script}\nCOMP_WORDS=({words})\n{press_tab}")).unwrap();
    Ran::of(Command::new("bash").arg(file.path())).exits(0).stdout.trim().to_string()
}

#[test]
fn bash_completes_commands_and_flags_but_not_hidden_commands() {
    assert_eq!(offered("convprobe rep"), "replay report");
    assert_eq!(offered("convprobe run --eng"), "--engines");
    assert_eq!(offered("convprobe wor"), "");
}
