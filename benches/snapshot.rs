//! What a repeat `outgate run --snapshot -- true` costs beside `git status`, at two sizes.
//!
//! The projects are made under `TMPDIR`, so that chooses the file system. A number as an argument
//! replaces the 100,000 files of the larger one.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

const FILES_PER_FOLDER: usize = 20;
const FOLDERS_PER_FOLDER: usize = 50;
const ROUNDS: usize = 11;
const OUTGATE: &str = env!("CARGO_BIN_EXE_outgate");
/// Prints the peak memory of the program in its arguments, in KiB.
const PEAK_MEMORY: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";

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
    let kib = output_of(top, &[&["python3", "-c", PEAK_MEMORY], REPEAT].concat());
    let megabytes = kib.trim().parse::<f64>().unwrap() * 1024.0 / 1e6;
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

fn output_of(top: &Path, words: &[&str]) -> String {
    let output = Command::new(words[0])
        .args(&words[1..])
        .current_dir(top.join("project"))
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", top.join("home"))
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{words:?} failed:\n{errors}");
    String::from_utf8(output.stdout).unwrap()
}

fn milliseconds(top: &Path, words: &[&str]) -> f64 {
    let start = Instant::now();
    output_of(top, words);
    start.elapsed().as_secs_f64() * 1e3
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}
