//! Journals on disk and on standard output.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::{End, Environment, FORMAT, Record};
use crate::text;

pub struct Journal {
    /// Each record with its line as written, which may hold keys of a later version.
    pub entries: Vec<(Record, String)>,
}

impl Journal {
    pub fn read(path: &Path) -> Result<Journal> {
        let read = || match fs::read(path)? {
            // The NULs that a power cut leaves would make a short journal look like UTF-16.
            bytes if bytes.starts_with(b"{\"") => Journal::parse(&String::from_utf8_lossy(&bytes)),
            bytes => Journal::parse(&text::decode(&bytes)),
        };
        read().with_context(|| path.display().to_string())
    }

    /// A last line that was cut short is dropped. So, in a journal without its end, is what a power cut
    /// turned into NULs. Any other damage is an error.
    pub fn parse(text: &str) -> Result<Journal> {
        let (mut entries, mut hole) = (Vec::new(), None);
        let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).peekable();
        while let Some((line, number)) = lines.next() {
            if line.contains('\0') && lines.peek().is_some() {
                hole = Some(number);
            }
            let kept = line.trim_matches('\0');
            match serde_json::from_str(kept) {
                Ok(record) => entries.push((record, kept.to_string())),
                Err(_) if entries.is_empty() => break,
                Err(_) if line.contains('\0') => {}
                Err(error) if lines.peek().is_none() && !error.is_data() => break,
                Err(error) => bail!("line {number} is damaged: {error}"),
            }
        }
        let Some((Record::Environment(Environment { format, .. }), _)) = entries.first() else {
            bail!("this is not a journal: one starts with an `environment` record, as --out writes it");
        };
        ensure!(*format <= FORMAT, "journal format {format} needs a newer convprobe");
        let journal = Journal { entries };
        if let (Some(number), Some(_)) = (hole, journal.end()) {
            bail!("line {number} is damaged: it holds NUL bytes");
        }
        Ok(journal)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.entries.iter().map(|(record, _)| record)
    }

    pub fn end(&self) -> Option<&End> {
        match self.entries.last() {
            Some((Record::End(end), _)) => Some(end),
            _ => None,
        }
    }
}

/// Writes each record at once and whole, so that a kill loses nothing but the trial in hand.
pub struct Writer {
    file: Option<(PathBuf, File)>,
    to_stdout: bool,
}

impl Writer {
    /// Fails now if `out` cannot be written, but leaves what it holds until `start`.
    pub fn open(out: Option<&Path>, to_stdout: bool) -> Result<Writer> {
        let open = |path: &Path| {
            if path.is_file() {
                let first = BufReader::new(File::open(path)?.take(4096))
                    .split(b'\n')
                    .next()
                    .transpose()?
                    .unwrap_or_default();
                let replaceable =
                    path.metadata()?.len() == 0 || first.starts_with(br#"{"type":"environment""#);
                ensure!(replaceable, "it exists and is not a journal; choose another name");
            }
            Ok((path.to_path_buf(), File::options().create(true).append(true).open(path)?))
        };
        let file =
            out.map(|path| open(path).with_context(|| format!("--out {}", path.display()))).transpose()?;
        Ok(Writer { file, to_stdout })
    }

    /// Replaces the old journal with the lines that are kept from it.
    pub fn start(&mut self, kept: &[String]) -> Result<()> {
        let text: String = kept.iter().flat_map(|line| [line, "\n"]).collect();
        if let Some((path, file)) = self.file.as_mut().filter(|(path, _)| path.is_file()) {
            let replace = |path: &Path| -> Result<File> {
                if text.is_empty() {
                    File::create(path)?;
                } else {
                    let path = path.canonicalize()?;
                    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
                    draft.write_all(text.as_bytes())?;
                    draft.as_file().set_permissions(path.metadata()?.permissions())?;
                    draft.persist(path)?;
                }
                Ok(File::options().append(true).open(path)?)
            };
            *file = replace(path).with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.print(&text)
    }

    pub fn write(&mut self, record: &Record) -> Result<()> {
        if self.file.is_none() && !self.to_stdout {
            return Ok(());
        }
        let line = serde_json::to_string(record)? + "\n";
        if let Some((path, file)) = &mut self.file {
            file.write_all(line.as_bytes()).with_context(|| format!("cannot write {}", path.display()))?;
        }
        self.print(&line)
    }

    /// Puts what has been written on the disk, where it outlives a power cut.
    pub fn sync(&mut self) -> Result<()> {
        let Some((path, file)) = &self.file else { return Ok(()) };
        match file.sync_data() {
            // A pipe or a device has no disk behind it.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            synced => synced.with_context(|| format!("cannot write {}", path.display())),
        }
    }

    fn print(&self, text: &str) -> Result<()> {
        if self.to_stdout {
            io::stdout().write_all(text.as_bytes())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = r#"{"type":"environment","format":1,"host":"h","command":"c","seed":0,"device":{"kind":"cpu","name":"CPU"},"later":1}"#;

    #[test]
    fn later_types_and_a_torn_last_line_are_passed_over() {
        let journal = Journal::parse(&format!(
            "{HEAD}\n{}\n{}",
            r#"{"type":"weather","rain":true}"#, r#"{"type":"end","ex"#
        ))
        .unwrap();
        assert_eq!(journal.entries.len(), 2);
        assert!(journal.end().is_none());
    }

    #[test]
    fn nuls_are_passed_over_only_where_a_power_cut_explains_them() {
        let (start, end) = (r#"{"type":"start","id":"a"}"#, r#"{"type":"end","exit":0,"seconds":1}"#);
        let nuls = "\0".repeat(4096);
        let count = |text: String| {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, text).unwrap();
            Journal::read(file.path()).ok().map(|journal| journal.entries.len())
        };
        assert_eq!(count(format!("{HEAD}\n{nuls}")), Some(1));
        assert_eq!(count(format!("{HEAD}\n{start}{nuls}")), Some(2));
        assert_eq!(count(format!("{HEAD}\n{{\"ty{nuls}a\"}}\n{start}\n")), Some(2));
        assert_eq!(count(format!("{HEAD}\n{nuls}{start}\n{end}\n")), None);
    }

    #[test]
    fn damage_and_other_files_are_named() {
        let error = |text: &str| Journal::parse(text).err().unwrap().to_string();
        assert!(error(&format!("{HEAD}\n{{\"ty\n{HEAD}")).starts_with("line 2 is damaged"));
        assert!(error(r#"{"input":[1,1,1]}"#).contains("not a journal"));
        assert!(error(&HEAD.replace("\"format\":1", "\"format\":2")).contains("newer convprobe"));
    }
}
