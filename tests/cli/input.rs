use std::fs::{self, File};
use std::io::Write;

use serde_json::{Value, json};

use crate::TINY;
use crate::support::{Ran, convprobe, run};

const REPORT: &str = "tests/fixtures/reports/pytorch-powershell-utf16";

fn cases(ran: &Ran) -> Vec<Value> {
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_bad_case_is_named_before_any_device_is_sought() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my layers.jsonl");
    fs::write(&path, format!("{TINY}\n{}", r#"{"id":"b","input":[1,1,2,2],"weight":[1,1,3,3]}"#)).unwrap();
    let ran = run("run", &[path.to_str().unwrap()]).exits(2);
    assert!(
        ran.stderr.contains("my layers.jsonl: line 2: case b: `weight`: the kernel spans 3"),
        "{}",
        ran.stderr
    );
}

#[test]
fn bad_usage_gets_a_way_forward() {
    let table = [
        ("run layer", "did you mean `layers`?"),
        ("run layers --id regnet", "did you mean `regnet-1x1`?"),
        ("run smoke --memory 12", "needs a unit"),
        ("run smoke --engines fastest", "a tag such as"),
        ("run smoke --cudnn /nowhere", "--cudnn /nowhere"),
        ("run smoke --set bacth=2", "did you mean `batch`?"),
        ("sweep smoke --over batch", "needs values"),
        ("sweep smoke --over depth=1..4", "a 2D convolution has no depth"),
        ("sweep smoke --over size=8..9 --over width=8..9", "change the same thing"),
        ("bisect smoke --over dtype", "no order"),
        ("bisect --over batch=1..4 -- true", "needs {}"),
        ("run", "name some cases"),
    ];
    for (words, expected) in table {
        let ran = run(words, &[]).exits(2);
        assert!(ran.stderr.contains(expected), "{words}: {}", ran.stderr);
    }
}

#[test]
fn a_folder_is_read_in_order_and_ids_are_made_unique() {
    let folder = tempfile::tempdir().unwrap();
    let utf16: Vec<u8> = format!("\u{feff}// saved by Notepad\r\n{TINY}\r\n")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    fs::write(folder.path().join("a.json"), utf16).unwrap();
    fs::write(folder.path().join("b.jsonl"), format!("{TINY}\n{}", r#"{"input":[1,1,1],"weight":[1,1,1]}"#))
        .unwrap();
    fs::write(folder.path().join("notes.txt"), "not a case").unwrap();
    let ids: Vec<Value> = cases(&run("import", &[folder.path().to_str().unwrap()]).exits(0))
        .iter()
        .map(|case| case["id"].clone())
        .collect();
    assert_eq!(ids, ["tiny", "tiny#2", "b-2"]);
}

#[test]
fn a_report_is_imported_from_a_file_or_from_standard_input() {
    let expected: Value = serde_json::from_slice(&fs::read(format!("{REPORT}.json")).unwrap()).unwrap();
    let piped = Ran::of(convprobe("import -", &[]).stdin(File::open(format!("{REPORT}.txt")).unwrap()));
    for ran in [run("import", &[&format!("{REPORT}.txt")]), piped] {
        let case = cases(&ran.exits(0)).remove(0);
        assert!(expected[0].as_object().unwrap().iter().all(|(key, value)| case[key] == *value), "{case}");
    }
}

#[test]
fn other_commands_take_a_report_too() {
    let ran =
        run("run --device cpu --json", &["MIOpenDriver conv -n 1 -c 2 -k 2 -H 6 -W 6 -y 3 -x 3"]).exits(0);
    assert_eq!(ran.records("trial")[0]["case"]["input"], json!([1, 2, 6, 6]));
}

#[test]
fn a_text_without_shapes_is_refused_with_the_next_step() {
    let ran = run("import tests/fixtures/reports/none-tf-no-algorithm-worked.txt", &[]).exits(2);
    assert!(ran.stdout.is_empty() && ran.stderr.contains("capture"), "{}", ran.stderr);
}

#[test]
fn a_case_file_may_be_gzipped() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut zipper = flate2::write::GzEncoder::new(file.as_file(), flate2::Compression::fast());
    zipper.write_all(TINY.as_bytes()).unwrap();
    zipper.finish().unwrap();
    assert_eq!(cases(&run("import", &[file.path().to_str().unwrap()]).exits(0))[0]["id"], "tiny");
}

#[test]
fn cases_and_journals_are_never_taken_for_each_other_or_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let [whole, cases, journal] =
        ["", "c.jsonl", "j.jsonl"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&cases, TINY).unwrap();
    for _ in 0..2 {
        run("run --device cpu --resume --out", &[&journal, &whole]).exits(0);
    }
    assert!(run("explain", &[&journal]).exits(2).stderr.contains("is a journal"));
    run("report --html", &[&cases, &journal]).exits(2);
    run("export smoke --as cpp --out", &[&cases]).exits(2);
    assert_eq!(fs::read_to_string(cases).unwrap(), TINY);
}
