//! `outgate bridge`: binds a listener inside someone else's sandbox, and hands it to `serve`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use outgate_proxy::bridge;
use rustix::process::{Pid, Signal, kill_process};

use super::signals::Incoming;
use crate::cli::flags::Bridge;
use crate::output::{self, standard_error};
use crate::status::{CANNOT_RUN, NOT_FOUND};
use crate::{ask, engine};

const RETRY: Duration = Duration::from_millis(100);
/// How long the first hand-over is tried, because `serve` may be starting at the same moment.
const FIRST_CONTACT: Duration = Duration::from_secs(2);
const ANSWER_DEADLINE: Duration = Duration::from_secs(5);

/// A shell adds a signal's number to this.
const SIGNALLED: i32 = 128;

pub(in crate::cli) fn main(arguments: Bridge) -> Result<u8> {
    let Bridge {
        socket,
        listen,
        command,
    } = arguments;
    ensure!(listen.ip().is_loopback(), "--listen must be on loopback");
    let listener = TcpListener::bind(listen)
        .with_context(|| format!("cannot listen on {listen}; is loopback up?"))?;
    let address = listener.local_addr()?;
    let connection = first_hand_over(&socket, &listener)
        .with_context(|| format!("cannot reach `outgate serve` at {}", socket.display()))?;
    std::thread::Builder::new()
        .name("bridge".into())
        .spawn(move || hand_over_after_each_restart(connection, &socket, &listener))?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(supervise(&command, address))
}

fn first_hand_over(socket: &Path, listener: &TcpListener) -> io::Result<UnixStream> {
    let started = Instant::now();
    loop {
        match hand_over(socket, listener) {
            Err(_) if started.elapsed() < FIRST_CONTACT => std::thread::sleep(RETRY),
            outcome => return outcome,
        }
    }
}

/// The listener stays open here. So while `serve` restarts, clients wait in its backlog.
fn hand_over_after_each_restart(mut connection: UnixStream, socket: &Path, listener: &TcpListener) {
    loop {
        // `serve` sends nothing more, so this returns when the connection ends.
        let _ = connection.read(&mut [0]);
        std::thread::sleep(RETRY);
        if let Ok(new_connection) = hand_over(socket, listener) {
            connection = new_connection;
        }
    }
}

fn hand_over(socket: &Path, listener: &TcpListener) -> io::Result<UnixStream> {
    let connection = UnixStream::connect(socket)?;
    connection.set_read_timeout(Some(ANSWER_DEADLINE))?;
    bridge::hand_over(&connection, listener)?;
    connection.set_read_timeout(None)?;
    Ok(connection)
}

async fn supervise(command: &[OsString], address: SocketAddr) -> Result<u8> {
    let mut signals = Incoming::listen()?;
    let Some((program, arguments)) = command.split_first() else {
        standard_error::write(format!("listening on {address}\n"));
        signals.next().await;
        return Ok(0);
    };
    let spawned = tokio::process::Command::new(program)
        .args(arguments)
        .envs(engine::proxy_variables(address))
        .spawn();
    let mut child = match spawned {
        Ok(child) => child,
        Err(error) => {
            output::say(format_args!("cannot run {program:?}: {error}"));
            return Ok(if error.kind() == io::ErrorKind::NotFound {
                NOT_FOUND
            } else {
                CANNOT_RUN
            });
        }
    };
    let pid = child
        .id()
        .and_then(|pid| Pid::from_raw(pid.cast_signed()))
        .context("the command has no pid")?;
    loop {
        tokio::select! {
            status = child.wait() => return Ok(as_in_a_shell(status?)),
            signal = signals.next() => pass_on(signal, pid),
        }
    }
}

fn pass_on(signal: Signal, command: Pid) {
    let came_from_the_terminal = signal == Signal::INT && ask::is_foreground(io::stdin());
    // Ctrl-C has reached the command already.
    if !came_from_the_terminal {
        let _ = kill_process(command, signal);
    }
}

fn as_in_a_shell(status: ExitStatus) -> u8 {
    let code = match status.signal() {
        Some(signal) => SIGNALLED + signal,
        None => status.code().unwrap_or(1),
    };
    code as u8
}
