//! Times commands. Each runs in the folder `project` under `top`, with `home` beside it.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

pub(crate) const OUTGATE: &str = env!("CARGO_BIN_EXE_outgate");
/// Prints the peak memory of the program in its arguments, in KiB.
const PEAK_MEMORY: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)";

pub(crate) fn output_of(top: &Path, words: &[&str]) -> String {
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

pub(crate) fn milliseconds(top: &Path, words: &[&str]) -> f64 {
    let start = Instant::now();
    output_of(top, words);
    start.elapsed().as_secs_f64() * 1e3
}

pub(crate) fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

pub(crate) fn peak_megabytes(top: &Path, words: &[&str]) -> f64 {
    let output = output_of(top, &[&["python3", "-c", PEAK_MEMORY], words].concat());
    output.trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}
