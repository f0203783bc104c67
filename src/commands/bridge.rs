//! `outgate bridge`: binds a listener inside someone else's sandbox, and hands it to `serve`.

use std::ffi::OsString;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use outgate_proxy::bridge;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use crate::cli::Bridge;
use crate::{engine, report};

const RETRY: Duration = Duration::from_millis(100);
/// `serve` may be starting at the same moment.
const FIRST_CONTACT: Duration = Duration::from_secs(2);
const ANSWER_DEADLINE: Duration = Duration::from_secs(5);

pub(crate) fn main(arguments: Bridge) -> Result<u8> {
    let Bridge {
        socket,
        listen,
        command,
    } = arguments;
    ensure!(listen.ip().is_loopback(), "--listen must be on loopback");
    let listener = TcpListener::bind(listen)
        .with_context(|| format!("cannot listen on {listen}; is loopback up?"))?;
    let (address, started) = (listener.local_addr()?, Instant::now());
    let mut connection = loop {
        match hand_over(&socket, &listener) {
            Err(_) if started.elapsed() < FIRST_CONTACT => std::thread::sleep(RETRY),
            outcome => {
                break outcome.with_context(|| {
                    format!("cannot reach `outgate serve` at {}", socket.display())
                })?;
            }
        }
    };
    // The listener stays open here, so while `serve` restarts, clients wait in its backlog.
    std::thread::Builder::new()
        .name("bridge".into())
        .spawn(move || {
            loop {
                let _ = connection.read(&mut [0]);
                std::thread::sleep(RETRY);
                connection = hand_over(&socket, &listener).unwrap_or(connection);
            }
        })?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(supervise(&command, address))
}

fn hand_over(socket: &Path, listener: &TcpListener) -> io::Result<UnixStream> {
    let connection = UnixStream::connect(socket)?;
    connection.set_read_timeout(Some(ANSWER_DEADLINE))?;
    bridge::hand_over(&connection, listener)?;
    connection.set_read_timeout(None).map(|()| connection)
}

async fn supervise(command: &[OsString], address: SocketAddr) -> Result<u8> {
    let [terminate, interrupt, hangup] = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
    ]
    .map(signal);
    let (mut terminate, mut interrupt, mut hangup) = (terminate?, interrupt?, hangup?);
    let mut next_signal = async || {
        tokio::select! {
            _ = terminate.recv() => Signal::TERM,
            _ = interrupt.recv() => Signal::INT,
            _ = hangup.recv() => Signal::HUP,
        }
    };
    let Some((program, arguments)) = command.split_first() else {
        eprintln!("listening on {address}");
        next_signal().await;
        return Ok(0);
    };
    let mut child = match tokio::process::Command::new(program)
        .args(arguments)
        .envs(engine::proxy_variables(address))
        .spawn()
    {
        Ok(child) => child,
        Err(error) => {
            report::say(format_args!("cannot run {program:?}: {error}"));
            return Ok(if error.kind() == io::ErrorKind::NotFound {
                127
            } else {
                126
            });
        }
    };
    let pid = child
        .id()
        .and_then(|pid| Pid::from_raw(pid.cast_signed()))
        .context("the command has no pid")?;
    let in_foreground = || crate::ask::is_foreground(io::stdin());
    loop {
        tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8);
            }
            // Ctrl-C has reached the command from the terminal already.
            signal = next_signal() => if signal != Signal::INT || !in_foreground() {
                let _ = kill_process(pid, signal);
            },
        }
    }
}
