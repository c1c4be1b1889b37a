//! Command lines as journals hold them.

/// Flags that leave a command's results alone: those with a value, and those without.
const INCIDENTAL: [&str; 4] = ["--time", "--timeout", "--out", "--logs"];
const INCIDENTAL_SWITCHES: [&str; 5] = ["--resume", "--force", "--json", "--verbose", "-v"];

/// Joins words so that a shell reads them back unchanged. shlex would put inline JSON in double
/// quotes at times, and quote every `batch=1`.
pub fn command_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    let quote = |word: &str| match word.chars().all(|c| c.is_ascii_alphanumeric() || "=_-./:,".contains(c))
        && !word.is_empty()
    {
        true => word.to_string(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

fn words(command: &str) -> impl Iterator<Item = String> {
    shlex::split(command).unwrap_or_else(|| vec![command.into()]).into_iter()
}

/// The command without the flags that leave its results alone, nor those in `also`, which take a value.
pub fn essence(command: &str, also: &[&str]) -> String {
    let (mut words, mut kept) = (words(command), Vec::new());
    while let Some(word) = words.next() {
        let (flag, has_value) = word.split_once('=').map_or((word.as_str(), false), |(flag, _)| (flag, true));
        if word == "--" {
            kept.extend([word].into_iter().chain(&mut words));
        } else if INCIDENTAL.contains(&flag) || also.contains(&flag) {
            if !has_value {
                words.next();
            }
        } else if !INCIDENTAL_SWITCHES.contains(&flag) {
            kept.push(word);
        }
    }
    command_line(kept.iter().map(String::as_str))
}

pub fn value_of(command: &str, flag: &str) -> Option<String> {
    let mut words = words(command).take_while(|word| word != "--");
    let word = words.find(|word| word.split('=').next() == Some(flag))?;
    word.split_once('=').map(|(_, value)| value.into()).or_else(|| words.next())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_incidental_flags_are_left_out() {
        let command = "convprobe bisect -v --out 'my --time.jsonl' '--logs=a b' --shard=1/2 -- train --out x";
        assert_eq!(essence(command, &["--shard"]), "convprobe bisect -- train --out x");
        assert_eq!(value_of(command, "--shard").as_deref(), Some("1/2"));
        assert_eq!(value_of(command, "--out").as_deref(), Some("my --time.jsonl"));
    }
}
