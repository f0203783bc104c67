//! The launcher's side: start the helper, take the listeners, and wait for the command.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, WaitOptions};

use crate::channel::{Channel, Order, Purpose, Report};
use crate::diagnosis::During;
use crate::inside::HELPER_NAME;
use crate::job::Job;
use crate::{Error, Plan, PrivateTerminal, Signals, Stage, sys};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

/// A sandbox: begin it, build it, run its command. Dropping it ends everything inside, and waits for that.
pub struct Sandbox {
    // Declared first, so that it closes before the keeper is waited for.
    channel: Channel,
    keeper: Keeper,
    group: Option<Pid>,
    terminal: Option<Arc<PrivateTerminal>>,
    notices: Vec<String>,
}

/// The sockets that were bound inside.
#[derive(Default)]
#[non_exhaustive]
pub struct Listeners {
    /// For programs that use the proxy variables.
    pub proxy: Vec<TcpListener>,
    /// For redirected TCP.
    pub captured: Vec<TcpListener>,
    /// For redirected DNS queries.
    pub dns: Vec<UdpSocket>,
    /// Each forwarded port's listeners.
    pub forwards: Vec<(u16, TcpListener)>,
    /// Reaches the command's own servers.
    pub inner: Option<Inner>,
}

/// Opens connections to the sandbox's loopback.
pub struct Inner(Mutex<Channel>);

/// The keeper, and init, which becomes the launcher's child if the keeper ends first.
struct Keeper(Child, Option<Pid>);

impl Sandbox {
    /// Starts making the namespaces, which goes on while the caller works out a plan. With a
    /// `terminal`, the command gets that in place of the user's.
    pub fn begin(terminal: Option<Arc<PrivateTerminal>>) -> Result<Self, Error> {
        Self::spawn(terminal, None).during(Stage::Launch, "start the helper")
    }

    /// The same for a command that reads nothing and writes to `output`.
    pub fn begin_captured(output: OwnedFd) -> Result<Self, Error> {
        Self::spawn(None, Some(output)).during(Stage::Launch, "start the helper")
    }

    fn spawn(terminal: Option<Arc<PrivateTerminal>>, output: Option<OwnedFd>) -> io::Result<Self> {
        sys::wait_for_children()?;
        process::set_child_subreaper(Some(process::getpid()))?;
        let (channel, theirs) = Channel::pair()?;
        rustix::io::fcntl_setfd(&theirs, rustix::io::FdFlags::empty())?;
        let mut helper = Command::new("/proc/self/exe");
        helper
            .arg0(HELPER_NAME)
            .arg(theirs.as_fd().as_raw_fd().to_string())
            .env_clear();
        if let Some(output) = output {
            helper
                .stdin(Stdio::null())
                .stdout(output.try_clone()?)
                .stderr(output);
        } else if let Some(terminal) = &terminal {
            helper.stdin(terminal.stand_in(io::stdin())?);
            helper.stdout(terminal.stand_in(io::stdout())?);
            helper.stderr(terminal.stand_in(io::stderr())?);
        }
        Ok(Self {
            channel,
            keeper: Keeper(helper.spawn()?, None),
            group: None,
            terminal,
            notices: Vec::new(),
        })
    }

    /// Builds the sandbox, once. `meanwhile` runs while the kernel does its part.
    pub fn build<T>(
        &mut self,
        plan: &Plan,
        meanwhile: impl FnOnce() -> T,
    ) -> Result<(Listeners, T), Error> {
        let inner_terminal = self.terminal.as_ref().map(|terminal| terminal.inner());
        self.channel
            .send_with(plan, inner_terminal)
            .during(Stage::Launch, "send the plan")?;
        let (mut listeners, made) = (Listeners::default(), meanwhile());
        while self.group.is_none() {
            match self
                .channel
                .receive()
                .during(Stage::Launch, "hear from the helper")?
            {
                (Report::Socket(purpose), Some(socket)) => listeners.add(purpose, socket),
                (Report::Notice(notice), _) => self.notices.push(notice),
                (Report::Ready { group }, _) => self.group = Pid::from_raw(group),
                (Report::Failed(error), _) => return Err(error),
                _ => {
                    return Err(Error::new(
                        Stage::Launch,
                        "take the listeners",
                        "too many open files",
                    ));
                }
            }
        }
        self.keeper.1 = self.group;
        Ok((listeners, made))
    }

    /// What did not go as planned, without making the sandbox any more open.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// Runs the command, and returns its status as a shell would give it. Signals are passed on,
    /// apart from a SIGHUP that is not the terminal's, which calls `on_sighup`.
    pub fn run(&mut self, signals: &Signals, mut on_sighup: impl FnMut()) -> Result<u8, Error> {
        let lost = |error| Error::new(Stage::Launch, "hear from the sandbox", error);
        let mut job = Job::new(&self.channel, self.group, self.terminal.as_deref());
        self.channel.send(&Order::Start).map_err(lost)?;
        let mut failure = None;
        loop {
            let mut watched = [
                PollFd::new(&self.channel, PollFlags::IN),
                PollFd::new(signals, PollFlags::IN),
            ];
            let _ = poll(&mut watched, None);
            let reported = !watched[0].revents().is_empty();
            while let Some(signal) = signals.next() {
                job.signalled(&signal, &mut on_sighup);
            }
            match reported
                .then(|| self.channel.receive())
                .transpose()
                .map_err(lost)?
            {
                Some((Report::Exited(status), _)) => return failure.map_or(Ok(status), Err),
                Some((Report::Failed(error), _)) => failure = Some(error),
                Some((Report::Stopped(signal), _)) => job.command_stopped(signal),
                Some((Report::FromTerminal(signal), _)) => job.terminal_signalled(signal),
                _ => {}
            }
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.0.wait();
        if self.1.is_some() {
            let _ = rustix::io::retry_on_intr(|| process::waitpid(self.1, WaitOptions::empty()));
        }
    }
}

impl Listeners {
    fn add(&mut self, purpose: Purpose, socket: OwnedFd) {
        match purpose {
            Purpose::Proxy => self.proxy.push(socket.into()),
            Purpose::Captured => self.captured.push(socket.into()),
            Purpose::Dns => self.dns.push(socket.into()),
            Purpose::Forward(port) => self.forwards.push((port, socket.into())),
            Purpose::Sockets => self.inner = Some(Inner(Mutex::new(socket.into()))),
        }
    }
}

impl Inner {
    /// Connects to `port` inside, over IPv4 or else IPv6. It blocks.
    pub fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let attempt = |address: IpAddr| {
            let socket = socket2::Socket::from(self.socket(address.is_ipv6())?);
            socket.connect_timeout(&SocketAddr::new(address, port).into(), CONNECT_DEADLINE)?;
            io::Result::Ok(socket.into())
        };
        attempt(Ipv4Addr::LOCALHOST.into())
            .or_else(|error| attempt(Ipv6Addr::LOCALHOST.into()).map_err(|_| error))
    }

    /// A socket stays in the network namespace where it was made.
    fn socket(&self, ipv6: bool) -> io::Result<OwnedFd> {
        let channel = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&ipv6)?;
        channel
            .receive::<()>()?
            .1
            .ok_or_else(|| io::ErrorKind::AddrNotAvailable.into())
    }
}
