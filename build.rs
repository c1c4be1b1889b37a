//! Embeds the case suites, and refuses PTX that is older than its source.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    refuse_stale_ptx()?;
    embed_suites()
}

fn refuse_stale_ptx() -> io::Result<()> {
    let (source, ptx) = ("src/device/cuda/kernels.cu", "src/device/cuda/kernels.ptx");
    println!("cargo::rerun-if-changed={source}\ncargo::rerun-if-changed={ptx}");
    let checksum = adler2::adler32_slice(fs::read_to_string(source)?.replace('\r', "").as_bytes());
    if !fs::read_to_string(ptx)?.starts_with(&format!("// kernels.cu adler32 {checksum:08x}")) {
        println!("cargo::error={ptx} does not match {source}: run src/device/cuda/build_ptx.py");
    }
    Ok(())
}

fn embed_suites() -> io::Result<()> {
    println!("cargo::rerun-if-changed=cases");
    let mut files: Vec<PathBuf> =
        fs::read_dir("cases")?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
    files.sort();
    let mut table = String::from("&[\n");
    for file in files {
        let name = file.file_stem().unwrap_or_default();
        table += &format!("({name:?}, include_str!({:?})),\n", file.canonicalize()?);
    }
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("suites.rs"), table + "]")
}
