//! Confines a command, and reads what it was kept from reaching.
//!
//! Run it with `cargo run --example confine`. It needs `curl`, and sends nothing off the machine.

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    use outgate::{Context, Session, Settings, Sources};

    // The sandbox is built by a second copy of this program, which never returns from this call.
    outgate::enter_if_helper();

    // The current folder is the project, and is the only one that the command can write.
    let context = Context::current();
    let mut sources = Sources::default();
    sources.allow.push("**.example.com".into());
    let settings = Settings::load(&sources, &context)?;

    let session = Session::new(settings, context);
    let report = session.run(["curl", "--silent", "https://tracker.example.org/"])?;

    println!("curl exited with {}", report.status);
    for group in &report.blocked.groups {
        println!("blocked {}: {}", group.target(), group.reason);
        if let Some(flag) = &group.fix {
            println!("  `outgate run` would allow it with {flag}");
        }
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the sandbox needs Linux");
}
