//! The messages between the launcher, the keeper and init. The command never holds these sockets.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{CacheUse, Error, Restoration};

/// What the launcher sends to init, after the plan.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Start(Attachment),
    Signal(i32, Recipient),
}

/// How the command relates to the launcher's terminal.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Attachment {
    /// The launcher does job control for it, and has the terminal's foreground to lend.
    ForegroundJob,
    /// The launcher does job control for it, from the background or with no terminal.
    BackgroundJob,
    /// It has no controlling terminal.
    Detached,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Recipient {
    Command,
    /// The command's whole process group, as a terminal would signal it.
    Group,
}

/// What the launcher hears from inside.
#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    /// It comes with a descriptor.
    Socket(SocketUse),
    Notice(String),
    /// The sandbox is built. Init leads this process group, as the launcher numbers it.
    Ready {
        group: i32,
    },
    Failed(Error),
    /// The terminal sent this signal to the sandbox's process group.
    FromTerminal(i32),
    /// This signal stopped the command.
    Stopped(i32),
    Restored(Restoration),
    /// The command's status, as a shell would give it. Everything else inside is dead too.
    Exited(u8),
    /// The keeper has kept the command's writes. This can come after its status.
    CachesUsed(CacheUse),
}

/// What a socket that was made inside is for.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum SocketUse {
    Proxy,
    Captured,
    Dns,
    Forward(u16),
    /// A channel on which init answers each [`IpVersion`] with a new TCP socket.
    SocketRequests,
    /// A channel on which init sends each of the command's connections, with its destination.
    Connections,
    /// A channel on which init sends what a watched command has tried.
    Attempts,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum IpVersion {
    Four,
    Six,
}

/// One end of a socket pair. Each message is its length and then its bytes.
#[derive(Debug)]
pub(crate) struct Channel(UnixStream);

impl Channel {
    pub(crate) fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        Ok((Self(one), Self(other)))
    }

    pub(crate) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, None)
    }

    pub(crate) fn send_with(
        &self,
        message: &impl Serialize,
        descriptor: Option<BorrowedFd<'_>>,
    ) -> io::Result<()> {
        let frame = frame_of(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let slices = [IoSlice::new(&frame)];
        let sent = net::sendmsg(&self.0, &slices, &mut control, SendFlags::NOSIGNAL)?;
        (&self.0).write_all(&frame[sent..])
    }

    /// Like [`Channel::send`], but it stops waiting for room if the other end of `watched` goes away.
    pub(crate) fn send_unless_abandoned(
        &self,
        message: &impl Serialize,
        watched: &Self,
    ) -> io::Result<()> {
        let frame = frame_of(message)?;
        let mut rest = &frame[..];
        while !rest.is_empty() {
            match net::send(&self.0, rest, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(sent) => rest = &rest[sent..],
                Err(Errno::AGAIN) => self.wait_unless_abandoned(PollFlags::OUT, watched)?,
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    /// Waits until this channel is `ready`. Fails if the other end of `watched` goes away first.
    pub(crate) fn wait_unless_abandoned(&self, ready: PollFlags, watched: &Self) -> io::Result<()> {
        let mut both = [
            PollFd::new(self, ready),
            PollFd::new(watched, PollFlags::RDHUP),
        ];
        rustix::io::retry_on_intr(|| poll(&mut both, None))?;
        if both[0].revents().is_empty() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(())
    }

    /// Makes another channel and sends its far end to the launcher, to which this one must lead.
    pub(crate) fn open_another(&self, purpose: SocketUse) -> io::Result<Self> {
        let (ours, theirs) = Self::pair()?;
        self.send_with(&Event::Socket(purpose), Some(theirs.as_fd()))?;
        Ok(ours)
    }

    /// The other end then hears no more, as if this one had closed.
    pub(crate) fn hang_up(&self) -> io::Result<()> {
        self.0.shutdown(std::net::Shutdown::Write)
    }

    /// From now on, receiving fails if no message has arrived.
    pub(crate) fn stop_waiting(&self) -> io::Result<()> {
        self.0.set_nonblocking(true)
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let (message, _) = self.receive_with()?;
        Ok(message)
    }

    /// Also gives the descriptor that came with the message, if one did.
    pub(crate) fn receive_with<T: DeserializeOwned>(&self) -> io::Result<(T, Option<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            let mut slices = [IoSliceMut::new(&mut length)];
            net::recvmsg(&self.0, &mut slices, &mut control, RecvFlags::CMSG_CLOEXEC)
        })?;
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut rights) => rights.next(),
            _ => None,
        });
        (&self.0).read_exact(&mut length[received.bytes..])?;

        let mut body = vec![0; u32::from_ne_bytes(length) as usize];
        (&self.0).read_exact(&mut body)?;
        let message = postcard::from_bytes(&body).map_err(io::Error::other)?;
        Ok((message, descriptor))
    }
}

fn frame_of(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    Ok([&length.to_ne_bytes()[..], &body].concat())
}

impl From<OwnedFd> for Channel {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No socket's buffer holds this.
    fn large_message() -> String {
        "plan".repeat(2 << 20)
    }

    #[test]
    fn a_large_message_arrives_whole_while_the_watched_channel_is_open() {
        let (sender, receiver) = Channel::pair().unwrap();
        let (watched, _other_end) = Channel::pair().unwrap();
        let reader = std::thread::spawn(move || receiver.receive::<String>().unwrap());
        let sent = sender.send_unless_abandoned(&large_message(), &watched);
        sent.unwrap();
        assert!(reader.join().unwrap() == large_message());
    }

    #[test]
    fn a_large_message_that_nobody_reads_is_given_up_when_the_watched_channel_closes() {
        let (sender, _receiver) = Channel::pair().unwrap();
        let (watched, other_end) = Channel::pair().unwrap();
        other_end.hang_up().unwrap();
        let sent = sender.send_unless_abandoned(&large_message(), &watched);
        assert_eq!(sent.unwrap_err().kind(), io::ErrorKind::ConnectionAborted);
    }
}
