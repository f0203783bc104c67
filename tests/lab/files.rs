//! Reads and writes the lab's files. A relative path starts at the project.

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Writes a file, and makes the folders above it.
pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    let path = std::path::absolute(path).unwrap();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

/// Writes a file that can be executed.
pub fn write_program(path: &str, content: &str) {
    write(path, content);
    fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
}

/// Writes a policy file with these lines under `[network.domains]`.
pub fn write_rules(path: &str, rules: &[&str]) {
    write(path, format!("[network.domains]\n{}\n", rules.join("\n")));
}

/// Reads a text file. One that does not exist yet reads as empty, so that a test can wait for it.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    match fs::read_to_string(path) {
        Ok(text) => text,
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        Err(error) => panic!("cannot read {}: {error}", path.display()),
    }
}

/// Whether `path` exists.
pub fn exists(path: impl AsRef<Path>) -> bool {
    fs::exists(path).unwrap()
}

/// The records in one of outgate's logs.
pub fn records(log: &str) -> Vec<serde_json::Value> {
    read(log)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}
