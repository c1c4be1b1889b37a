//! Output fits the terminal, and obeys no escape code of its user's.

use super::support::{Ran, convprobe, run};
use super::{THIN, TINY, paste};

#[test]
fn only_commands_overflow_a_narrow_terminal() {
    for (words, text) in [
        ("explain", "defects"),
        ("run --device cpu --engines all --memory 1MiB", THIN),
        ("sweep --device cpu --over batch=1..16 --memory 8MiB", THIN),
        ("replay", "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"),
        ("run --device cpu", "no-such-suite"),
    ] {
        let ran = Ran::of(convprobe(words, &[text]).env("COLUMNS", "50"));
        let printed = ran.stdout + &ran.stderr;
        let is_unbreakable =
            |line: &str| line.contains("convprobe ") || line.contains('`') || !line.trim().contains(' ');
        assert!(printed.lines().count() > 2, "{printed}");
        for line in printed.lines() {
            assert!(line.chars().count() <= 50 || is_unbreakable(line), "{words}: {line}");
        }
    }
}

#[test]
fn a_bad_flags_value_is_shown_and_not_obeyed() {
    let ran =
        Ran::of(convprobe("run smoke --memory", &["1\u{1b}]0;title\u{7}\u{9b}"]).env("CLICOLOR_FORCE", "1"));
    let said = ran.exits(2).stderr;
    assert!(said.contains("--memory") && !said.contains(['\u{1b}', '\u{7}', '\u{9b}']), "{said:?}");
}

#[test]
fn a_printed_repro_line_runs_whatever_the_id() {
    let case = THIN.replace("thin", r"a\u009b\u007f'b");
    let printed = run("run --device cpu --memory 64KiB", &[&case]).exits(1).stdout;
    let line = printed.lines().find(|line| line.contains("convprobe run")).unwrap();
    let trials = paste(line, "--json").exits(1).records("trial");
    assert_eq!(trials[0]["case"]["id"], "a\u{9b}\u{7f}'b");
}

#[test]
fn a_pipe_gets_no_colour_unless_it_is_forced() {
    let has_colour = |variables: &[(&str, &str)]| {
        let mut command = convprobe("run --device cpu", &[TINY]);
        command.env_remove("NO_COLOR").env_remove("CLICOLOR_FORCE").envs(variables.iter().copied());
        Ran::of(&mut command).exits(0).stdout.contains('\u{1b}')
    };
    assert!(!has_colour(&[]) && has_colour(&[("CLICOLOR_FORCE", "1")]));
    assert!(!has_colour(&[("CLICOLOR_FORCE", "1"), ("NO_COLOR", "1")]));
}

#[test]
fn an_example_in_the_help_stays_whole() {
    let help = Ran::of(convprobe("bisect --help", &[]).env("COLUMNS", "60")).exits(0).stdout;
    assert!(
        help.contains(
            "\n  convprobe bisect --over batch=1..512 --memory 12GiB -- python train.py --batch {}"
        )
    );
}

#[test]
fn json_holds_no_raw_escape_code() {
    for words in ["import", "explain --json", "run --device cpu --json"] {
        let printed = run(words, &[&TINY.replace("tiny", r"a\u009b")]).exits(0).stdout;
        assert!(printed.contains(r"a\u009b") && !printed.contains('\u{9b}'), "{words}");
    }
}
