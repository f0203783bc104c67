//! The launcher's side: start the helper, take the listeners, and wait for the command.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::Pid;

use crate::channel::{Attachment, Channel, Event, Order};
use crate::error::During;
use crate::job::Job;
use crate::{
    CacheUse, CheckedPlan, Error, Kernel, Level, Listeners, PrivateTerminal, Restoration, Rules,
    Servers, Signals, Stage, Stopper, Streams, helper,
};

/// A sandbox: begin it, apply a plan, and run its command.
///
/// Dropping it ends everything inside, and waits for that.
pub struct Sandbox {
    // Fields are dropped in order, and the keeper ends only once the channel has closed.
    channel: Arc<Channel>,
    keeper: Keeper,
    /// The process group that init leads, once the sandbox is built.
    group: Option<Pid>,
    terminal: Option<Arc<PrivateTerminal>>,
    stopper: Stopper,
    notices: Vec<String>,
    restorations: Vec<Restoration>,
    cache_use: Option<CacheUse>,
}

/// Waits for the keeper when it is dropped. The keeper in turn waits for init.
struct Keeper(Child);

impl Sandbox {
    /// Starts making the namespaces, which goes on while the caller works out a plan.
    ///
    /// With a `terminal`, the command gets that in place of the user's.
    pub fn begin(terminal: Option<Arc<PrivateTerminal>>) -> Result<Self, Error> {
        Self::begin_with(&Streams::default(), terminal)
    }

    /// The same for a command that does not share all of this process's standard streams.
    pub fn begin_with(
        streams: &Streams,
        terminal: Option<Arc<PrivateTerminal>>,
    ) -> Result<Self, Error> {
        Self::begin_at(Level::Full, streams, terminal)
    }

    /// The same for a plan at `level`.
    pub fn begin_at(
        level: Level,
        streams: &Streams,
        terminal: Option<Arc<PrivateTerminal>>,
    ) -> Result<Self, Error> {
        Self::spawn(level, streams, terminal).during(Stage::Launch, "start the helper")
    }

    /// Builds an empty sandbox at `level`, to see whether this machine allows that.
    pub fn try_namespaces(level: Level, kernel: Kernel) -> Result<(), Error> {
        let null = || {
            let file = File::options().read(true).write(true).open("/dev/null");
            file.map(OwnedFd::from)
                .during(Stage::Launch, "open /dev/null")
        };
        let streams = Streams {
            input: Some(null()?),
            output: Some(null()?),
            errors: Some(null()?),
        };
        let mut sandbox = Self::begin_at(level, &streams, None)?;
        let rules = Rules {
            directory: "/".into(),
            ..Rules::default()
        };
        sandbox.apply(&CheckedPlan::at(level, Vec::new(), rules, kernel)?, || ())?;
        Ok(())
    }

    /// Lets `stopper` signal the command.
    pub fn obey(&mut self, stopper: Stopper) {
        self.stopper = stopper;
    }

    /// Builds the sandbox. Call it once. `meanwhile` runs while the kernel does its part.
    pub fn apply<T>(
        &mut self,
        plan: &CheckedPlan,
        meanwhile: impl FnOnce() -> T,
    ) -> Result<(Listeners, T), Error> {
        let inner_terminal = self.terminal.as_ref().map(|terminal| terminal.inner());
        self.channel
            .send_with(&plan.instructions, inner_terminal)
            .during(Stage::Launch, "send the plan")?;
        let made = meanwhile();
        self.notices.extend(plan.notices());

        let mut listeners = Listeners::default();
        while self.group.is_none() {
            let heard = self.channel.receive_with();
            match heard.during(Stage::Launch, "hear from the helper")? {
                (Event::Socket(purpose), Some(socket)) => listeners.add(purpose, socket),
                (Event::Notice(notice), _) => self.notices.push(notice),
                (Event::Restored(restoration), _) => self.restorations.push(restoration),
                (Event::CachesUsed(used), _) => self.cache_use = Some(used),
                (Event::Ready { group }, _) => self.group = Pid::from_raw(group),
                (Event::Failed(error), _) => return Err(error),
                // The kernel drops a descriptor that the receiver has no room for.
                _ => {
                    let cause = "too many open files";
                    return Err(Error::new(Stage::Launch, "take the listeners", cause));
                }
            }
        }
        Ok((listeners, made))
    }

    /// The command's servers, once the sandbox is built.
    pub fn servers(&self) -> Option<Servers> {
        self.group.map(|init| Servers { init })
    }

    /// What did not go as planned, without making the sandbox any more open.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }

    /// The protected paths that were put back, at [`Level::Landlock`].
    pub fn restorations(&self) -> &[Restoration] {
        &self.restorations
    }

    /// Runs the command as part of this process's job, and returns its status as a shell would.
    ///
    /// Signals are passed on, apart from a SIGHUP that is not the terminal's, which calls
    /// `on_sighup`. This process stops when the command does, and lends it the terminal.
    pub fn run(&mut self, signals: &Signals, mut on_sighup: impl FnMut()) -> Result<u8, Error> {
        let mut job = Job::new(&self.channel, self.group, self.terminal.as_deref());
        self.start(job.attachment())?;
        let mut failure = None;
        loop {
            let mut watched = [
                PollFd::new(&self.channel, PollFlags::IN),
                PollFd::new(signals, PollFlags::IN),
            ];
            let _ = poll(&mut watched, None);
            let has_event = !watched[0].revents().is_empty();
            while let Some(signal) = signals.next() {
                job.signalled(&signal, &mut on_sighup);
            }
            if !has_event {
                continue;
            }
            match next_event(&self.channel, &mut failure)? {
                Event::Exited(status) => return failure.map_or(Ok(status), Err),
                Event::Failed(error) => failure = Some(error),
                Event::CachesUsed(used) => self.cache_use = Some(used),
                Event::Restored(restoration) => self.restorations.push(restoration),
                Event::Stopped(signal) => job.command_stopped(signal),
                Event::FromTerminal(signal) => job.terminal_signalled(signal),
                _ => {}
            }
        }
    }

    /// Runs the command with no controlling terminal, and returns its status as a shell would.
    ///
    /// Unlike [`Sandbox::run`], this changes nothing about the calling process.
    pub fn run_detached(&mut self) -> Result<u8, Error> {
        self.start(Attachment::Detached)?;
        let mut failure = None;
        loop {
            match next_event(&self.channel, &mut failure)? {
                Event::Exited(status) => return failure.map_or(Ok(status), Err),
                Event::Failed(error) => failure = Some(error),
                Event::CachesUsed(used) => self.cache_use = Some(used),
                Event::Restored(restoration) => self.restorations.push(restoration),
                _ => {}
            }
        }
    }

    /// Ends everything inside and waits for that, as dropping the sandbox does.
    ///
    /// If its layers are [kept](crate::LayerStore::Kept), this gives what the command did with them.
    pub fn finish(&mut self) -> Option<CacheUse> {
        self.channel.hang_up().ok()?;
        // This fails if the process ignores SIGCHLD, but only once the keeper has ended.
        let _ = self.keeper.0.wait();
        self.channel.stop_waiting().ok()?;
        while let Ok(event) = self.channel.receive() {
            if let Event::CachesUsed(used) = event {
                self.cache_use = Some(used);
            }
        }
        self.cache_use.take()
    }

    fn start(&self, attachment: Attachment) -> Result<(), Error> {
        let sent = self.channel.send(&Order::Start(attachment));
        sent.during(Stage::Launch, "hear from the sandbox")?;
        self.stopper.attach(&self.channel);
        Ok(())
    }

    /// The helper gets the channel as its standard input, and the real input through the channel.
    /// So no descriptor is ever inheritable, and none can leak to a child of another thread.
    fn spawn(
        level: Level,
        streams: &Streams,
        terminal: Option<Arc<PrivateTerminal>>,
    ) -> io::Result<Self> {
        let mut helper = helper::command(level.word())?;
        let choose = |chosen: &Option<OwnedFd>, own: BorrowedFd<'_>| {
            let stream = chosen.as_ref().map_or(own, AsFd::as_fd);
            match &terminal {
                Some(terminal) => terminal.stand_in_for(stream).try_clone_to_owned(),
                None => stream.try_clone_to_owned(),
            }
        };
        let (channel, theirs) = Channel::pair()?;
        let input = choose(&streams.input, rustix::stdio::stdin())?;
        channel.send_with(&(), Some(input.as_fd()))?;

        helper.stdin(OwnedFd::from(theirs));
        helper.stdout(choose(&streams.output, rustix::stdio::stdout())?);
        helper.stderr(choose(&streams.errors, rustix::stdio::stderr())?);
        Ok(Self {
            channel: Arc::new(channel),
            keeper: Keeper(helper.spawn()?),
            group: None,
            terminal,
            stopper: Stopper::default(),
            notices: Vec::new(),
            restorations: Vec::new(),
            cache_use: None,
        })
    }
}

/// If the sandbox has gone silent, the `failure` that it reported before says why.
fn next_event(channel: &Channel, failure: &mut Option<Error>) -> Result<Event, Error> {
    let event = channel
        .receive()
        .during(Stage::Launch, "hear from the sandbox");
    event.map_err(|silence| failure.take().unwrap_or(silence))
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
