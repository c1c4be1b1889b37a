//! Text as people save it, and numbers as people read them.

use anyhow::{Result, bail};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::Serialize;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and turns every line ending into LF.
pub fn decode(bytes: &[u8]) -> String {
    let (text, _, _) = guess_encoding(bytes).decode(bytes);
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The encoding of a text that starts with `head`.
pub fn guess_encoding(head: &[u8]) -> &'static Encoding {
    if let Some((encoding, _)) = Encoding::for_bom(head) {
        return encoding;
    }
    // Unmarked UTF-16 has a NUL in every second byte.
    let head = &head[..head.len().min(512)];
    let nuls_from = |start: usize| head.iter().skip(start).step_by(2).filter(|&&b| b == 0).count();
    if nuls_from(1) * 4 > head.len() {
        UTF_16LE
    } else if nuls_from(0) * 4 > head.len() {
        UTF_16BE
    } else {
        UTF_8
    }
}

/// Makes users' text safe for a terminal: control characters are shown, never obeyed.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// One line of JSON. serde_json leaves DEL and C1 codes as they are, and a terminal must not get those.
pub fn json(value: &impl Serialize) -> Result<String> {
    Ok(without_raw_codes(serde_json::to_string(value)?))
}

pub fn without_raw_codes(json: String) -> String {
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
    if json.contains(char::is_control) { json.chars().map(escape).collect() } else { json }
}

/// The parts of a text, and whether each stood between backticks. Stray backticks are plain text.
pub fn spans(text: &str) -> Vec<(&str, bool)> {
    if text.contains("``") || text.matches('`').count() % 2 == 1 {
        return vec![(text, false)];
    }
    text.split('`').zip([false, true].into_iter().cycle()).collect()
}

/// A hint for a misspelt word: the nearest known one, or else all of them.
pub fn suggestion(word: &str, known: &[&str]) -> String {
    let nearest = known
        .iter()
        .map(|name| (strsim::jaro_winkler(word, name), name))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((_, name)) => format!("did you mean `{name}`?"),
        None => format!("expected one of {}", known.join(", ")),
    }
}

/// Reads a size. `12G`, `12GB` and `12 GiB` are the same, as they are on a graphics card's box.
pub fn parse_bytes(text: &str) -> Result<u64> {
    let text = text.trim();
    let has_unit = text.ends_with(|c: char| c.is_ascii_alphabetic());
    match parse_size::Config::new().with_binary().parse_size(text) {
        Ok(bytes) if has_unit || bytes == 0 => Ok(bytes),
        Ok(_) => bail!("`{text}` needs a unit, as in {text}MiB or {text}GiB"),
        Err(_) => bail!("`{text}` is not a size; write it like 12GiB or 17MiB"),
    }
}

/// A size rounded for reading, such as `26.3 MiB`.
pub fn bytes(count: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    if count < 1024 {
        return format!("{count} B");
    }
    let power = count.ilog2() / 10;
    let value = count as f64 / (1u64 << (10 * power)) as f64;
    format!("{value:.1} {}", units[power as usize - 1])
}

/// A size that `parse_bytes` reads back unchanged.
pub fn exact_bytes(count: u64) -> String {
    let (unit, name) = [(GIB, "GiB"), (MIB, "MiB"), (1024, "KiB")]
        .into_iter()
        .find(|(unit, _)| count > 0 && count.is_multiple_of(*unit))
        .unwrap_or((1, "B"));
    format!("{}{name}", count / unit)
}

/// Turns cuDNN's 8907 into 8.9.7, and 91002 into 9.10.2.
pub fn dotted_version(number: u64) -> String {
    let major = if number < 10_000 { 1000 } else { 10_000 };
    format!("{}.{}.{}", number / major, number % major / 100, number % 100)
}

/// `1 case`, `2 cases`.
pub fn counted(count: usize, noun: &str) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {noun}{plural}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_size_is_binary() {
        for text in ["12G", "12GB", "12 GiB", "12gib", "12288MiB"] {
            assert_eq!(parse_bytes(text).unwrap(), 12 * GIB, "{text}");
        }
        assert_eq!(parse_bytes("1.5GiB").unwrap(), 1536 * MIB);
    }

    #[test]
    fn a_size_without_a_unit_is_refused() {
        assert!(parse_bytes("12").unwrap_err().to_string().contains("needs a unit"));
        assert_eq!(parse_bytes("0").unwrap(), 0);
    }

    #[test]
    fn exact_sizes_read_back() {
        for count in [0, 1, 1023, 1024, 17 * MIB, 12 * GIB + 1] {
            assert_eq!(parse_bytes(&exact_bytes(count)).unwrap(), count);
        }
    }

    #[test]
    fn utf16_is_read_with_or_without_its_mark() {
        let unmarked: Vec<u8> = "a\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(decode(&unmarked), "a\nb");
        assert_eq!(decode(&[&[0xff, 0xfe], &unmarked[..]].concat()), "a\nb");
        assert_eq!(decode(b"\xef\xbb\xbfa"), "a");
    }

    #[test]
    fn escape_codes_are_shown() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }
}
