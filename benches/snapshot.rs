//! What a repeat `outgate run --snapshot -- true` costs beside `git status`, at two sizes.
//!
//! The projects are made under `TMPDIR`, so that chooses the file system. A number as an argument
//! replaces the 100,000 files of the larger one.
#![allow(clippy::unwrap_used)]

mod timing;

use std::fs;
use std::path::Path;

use self::timing::{OUTGATE, median, milliseconds, output_of, peak_megabytes};

const FILES_PER_FOLDER: usize = 20;
const FOLDERS_PER_FOLDER: usize = 50;
const ROUNDS: usize = 11;

const STATUS: &[&str] = &["git", "status", "--porcelain"];
const PLAIN: &[&str] = &[OUTGATE, "run", "--", "true"];
const REPEAT: &[&str] = &[OUTGATE, "run", "--snapshot", "--", "true"];
const ONE_CHANGE: &[&str] = &[
    OUTGATE,
    "run",
    "--snapshot",
    "--",
    "sh",
    "-c",
    "echo >>0/0/0",
];

fn main() {
    // Cargo adds `--bench`, and gives the same words to every benchmark.
    let word = std::env::args().skip(1).find(|word| word != "--bench");
    let Ok(files) = word.as_deref().unwrap_or("100000").parse::<usize>() else {
        eprintln!("skipping the snapshot benchmark: {word:?} is no number of files");
        return;
    };
    println!("| Files | First | Repeat | `git status` | Ratio | One change | No flag | Memory |");
    println!("|---|---|---|---|---|---|---|---|");
    let small = measure(files / 10);
    let large = measure(files);
    println!(
        "\nTen times the files cost {:.1} times as much.",
        large / small
    );
}

/// Prints a row, and gives the time of a repeat.
fn measure(files: usize) -> f64 {
    let top = tempfile::tempdir().unwrap();
    let top = top.path();
    make_project(top, files);
    let first = milliseconds(top, REPEAT);

    // The programs take turns, so that a busy moment costs each alike.
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        for (words, times) in [REPEAT, STATUS, PLAIN].into_iter().zip(&mut times) {
            times.push(milliseconds(top, words));
        }
    }
    let [repeat, status, plain] = times.map(median);
    let one_change = median((0..ROUNDS).map(|_| milliseconds(top, ONE_CHANGE)).collect());
    let megabytes = peak_megabytes(top, REPEAT);
    println!(
        "| {files} | {first:.0} ms | {repeat:.0} ms | {status:.0} ms | {:.2} | {one_change:.0} ms \
         | {plain:.0} ms | {megabytes:.0} MB |",
        repeat / status
    );
    repeat
}

fn make_project(top: &Path, files: usize) {
    fs::create_dir(top.join("home")).unwrap();
    for number in 0..files {
        let folder = number / FILES_PER_FOLDER;
        let folder = top.join(format!("project/{}/{folder}", folder / FOLDERS_PER_FOLDER));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(number.to_string()), format!("file {number}\n")).unwrap();
    }
    fs::write(
        top.join("project/.gitignore"),
        "target/\nnode_modules/\n*.log\n",
    )
    .unwrap();
    let commit = "git init -q && git add . && git -c gc.auto=0 -c maintenance.auto=false \
        -c user.name=bench -c user.email=bench@example.com commit -qm start";
    // git reads a file again for as long as it is as new as the index.
    output_of(
        top,
        &["sh", "-c", &format!("{commit} && sleep 1 && git status")],
    );
}
