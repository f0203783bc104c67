//! The proxy's side of a bridge: a thread that accepts clients, and a task that stops the thread.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use socket2::{SockRef, Socket};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;

use super::message::{TAKEN, receive};
use crate::gate::Gate;
use crate::seats::Seat;
use crate::socket::{self, ACCEPT_BACKOFF};
use crate::stream::Stream;
use crate::{Client, Fault, Protocol, closer};

/// A thread that has not stopped after this long is stuck in `accept`.
const STOP_DEADLINE: Duration = Duration::from_secs(1);

static NEXT_NUMBER: AtomicUsize = AtomicUsize::new(1);

/// Starts serving one client that a bridge has accepted.
type ServeClient = fn(&Arc<Gate>, OwnedFd, Client);

/// What a bridge's thread works with.
struct BridgeThread {
    gate: Arc<Gate>,
    /// The Unix connection to the sender. The bridge lasts as long as it does.
    connection: OwnedFd,
    client: Client,
    serve_client: ServeClient,
    _counted: OwnedSemaphorePermit,
    _seat: Seat,
}

/// Takes the listener that is being handed over on `stream`, and gives its clients to
/// `serve_client` until the sender leaves or the proxy drains.
pub(crate) async fn serve(gate: Arc<Gate>, stream: Stream, serve_client: ServeClient) {
    let thread = match BridgeThread::new(&gate, &stream, serve_client) {
        Ok(thread) => thread,
        Err(fault) => return gate.visit(Client::Unix, Protocol::Tcp).refuse(fault.into()),
    };
    let (taken_sender, taken) = oneshot::channel();
    let (stopped_sender, stopped) = oneshot::channel();
    let runtime = Handle::current();
    let spawned = std::thread::Builder::new()
        .name("bridge".into())
        .spawn(move || {
            let _entered = runtime.enter();
            thread.run(taken_sender);
            let _ = stopped_sender.send(());
        });
    if spawned.is_err() {
        return;
    }
    let Ok(listener) = taken.await else {
        return;
    };

    // The sender has nothing more to say, so any input ends the bridge, as does a close.
    let mut input = [0];
    tokio::select! {
        _ = stream.socket().peek(&mut input) => {}
        () = gate.shared.capacity.wait_until_draining() => {}
    }
    // The thread watches the same connection, and stops when it sees this.
    let _ = SockRef::from(stream.socket()).shutdown(Shutdown::Both);
    let is_stuck = timeout(STOP_DEADLINE, stopped).await.is_err();
    if is_stuck && let Some(listener) = listener.upgrade() {
        // This makes a blocked `accept` return.
        let _ = listener.shutdown(Shutdown::Both);
        // The thread may end first, which makes this reference the one that closes the listener.
        closer::run(move || drop(listener));
    }
}

impl BridgeThread {
    /// Fails if the sender or the proxy has no room for another bridge.
    fn new(gate: &Arc<Gate>, stream: &Stream, serve_client: ServeClient) -> Result<Self, Fault> {
        let seat = gate.tenant.bridge_seats().take().ok_or(Fault::ClientBusy)?;
        let counted = gate.shared.capacity.count_bridge().ok_or(Fault::Busy)?;
        let connection = stream.socket().as_fd().try_clone_to_owned();
        let connection = connection.map_err(|_| Fault::Busy)?;
        Ok(Self {
            gate: gate.clone(),
            connection,
            client: Client::Bridge(NEXT_NUMBER.fetch_add(1, Ordering::Relaxed)),
            serve_client,
            _counted: counted,
            _seat: seat,
        })
    }

    /// `taken` gets only a weak reference, so that the close, which may linger, happens here.
    fn run(self, taken: oneshot::Sender<Weak<Socket>>) {
        let listener = match receive(&self.connection) {
            Ok(listener) => Arc::new(listener),
            Err(error) => {
                let mut visit = self.gate.visit(self.client, Protocol::Tcp);
                visit.refuse(Fault::BadRequest.because(error));
                return;
            }
        };
        let _ = taken.send(Arc::downgrade(&listener));
        let _ = rustix::io::write(&self.connection, &[TAKEN]);
        self.accept_until_closed(&listener);
    }

    fn accept_until_closed(&self, listener: &Socket) {
        loop {
            let mut watched = [
                PollFd::new(listener, PollFlags::IN),
                PollFd::new(&self.connection, PollFlags::IN),
            ];
            let polled = poll(&mut watched, None);
            let [_, connection] = watched;
            if polled.is_ok() && !connection.revents().is_empty() {
                return;
            }
            match socket::accept(listener) {
                Ok(accepted) => self.pass_on(accepted.socket),
                // The listener has been shut down.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
                Err(_) => std::thread::sleep(ACCEPT_BACKOFF),
            }
        }
    }

    fn pass_on(&self, socket: OwnedFd) {
        // The socket inherits the listener's linger time. Left set, it would let the sender block
        // one of the proxy's own threads in `close`.
        if SockRef::from(&socket).set_linger(None).is_ok() {
            (self.serve_client)(&self.gate, socket, self.client);
        }
    }
}
