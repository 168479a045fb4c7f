//! A TCP proxy that can stall, cut and delay a link, and lose a reply.

use super::server::free_port;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub enum Link {
    #[default]
    Open,
    /// Nothing gets through, not even a close, until the link opens again.
    Stalled,
    /// Connections are closed, new ones too.
    Cut,
}

#[derive(Default)]
struct State {
    link: Link,
    delay: Duration,
    /// The reply to the next request that contains this is lost.
    doomed: Option<&'static str>,
    /// The link stalls ahead of the next request that contains this.
    stall_at: Option<&'static str>,
    /// Given a client's port, says whether nothing gets through for that client.
    silences: Option<ClientFilter>,
    sockets: Vec<Arc<TcpStream>>,
    connections: usize,
    round_trips: usize,
    closing: bool,
}

type ClientFilter = Arc<dyn Fn(u16) -> bool + Send + Sync>;
type Shared = Arc<(Mutex<State>, Condvar)>;

pub struct Proxy {
    pub port: u16,
    shared: Shared,
}

impl Proxy {
    pub fn to(server: u16) -> Self {
        let port = free_port();
        let (listener, shared) =
            (TcpListener::bind(("127.0.0.1", port)).unwrap(), Shared::default());
        let proxy = Self { port, shared: shared.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut state = shared.0.lock().unwrap();
                if state.closing {
                    return;
                }
                state.connections += 1;
                if let (true, Ok(server)) =
                    (state.link != Link::Cut, TcpStream::connect(("127.0.0.1", server)))
                {
                    let [client, server] = [client, server].map(Arc::new);
                    state.sockets.retain(|socket| Arc::strong_count(socket) > 1);
                    state.sockets.extend([client.clone(), server.clone()]);
                    let client_port = client.peer_addr().map_or(0, |address| address.port());
                    let conversation = Arc::new(Mutex::new(Conversation {
                        client_port,
                        ..Conversation::default()
                    }));
                    pump(
                        client.clone(),
                        server.clone(),
                        true,
                        shared.clone(),
                        conversation.clone(),
                    );
                    pump(server, client, false, shared.clone(), conversation);
                }
            }
        });
        proxy
    }

    pub fn set(&self, link: Link) {
        let mut state = self.shared.0.lock().unwrap();
        state.link = link;
        if link == Link::Cut {
            state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
        }
        self.shared.1.notify_all();
    }

    /// The length of the outage is the test's input, not a wait for something.
    pub fn outage(&self, link: Link, length: Duration) {
        self.set(link);
        thread::sleep(length);
        self.set(Link::Open);
    }

    pub fn delay_round_trips(&self, delay: Duration) {
        self.shared.0.lock().unwrap().delay = delay / 2;
    }

    /// The client sees its connection close. The server sees nothing.
    pub fn lose_reply_to(&self, request: &'static str) {
        self.shared.0.lock().unwrap().doomed = Some(request);
    }

    pub fn has_lost_the_reply(&self) -> bool {
        self.shared.0.lock().unwrap().doomed.is_none()
    }

    pub fn stall_at(&self, request: &'static str) {
        self.shared.0.lock().unwrap().stall_at = Some(request);
    }

    /// Stalls for good the connections, present and future, whose client's port is chosen.
    pub fn silence_clients(&self, chosen: impl Fn(u16) -> bool + Send + Sync + 'static) {
        self.shared.0.lock().unwrap().silences = Some(Arc::new(chosen));
    }

    pub fn is_stalled(&self) -> bool {
        self.shared.0.lock().unwrap().link == Link::Stalled
    }

    pub fn connections(&self) -> usize {
        self.shared.0.lock().unwrap().connections
    }

    pub fn round_trips(&self) -> usize {
        self.shared.0.lock().unwrap().round_trips
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.0.lock().unwrap().closing = true;
        self.set(Link::Cut);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

#[derive(Default)]
struct Conversation {
    awaits_reply: bool,
    is_doomed: bool,
    client_port: u16,
    is_silenced: Option<bool>,
}

impl Conversation {
    fn is_silenced(&mut self, chosen: Option<ClientFilter>) -> bool {
        chosen
            .is_some_and(|chosen| *self.is_silenced.get_or_insert_with(|| chosen(self.client_port)))
    }
}

fn pump(
    from: Arc<TcpStream>,
    to: Arc<TcpStream>,
    is_request: bool,
    shared: Shared,
    conversation: Arc<Mutex<Conversation>>,
) {
    to.set_nodelay(true).unwrap();
    let (sender, chunks) = mpsc::channel();
    thread::spawn(move || {
        loop {
            let mut chunk = vec![0; 65536];
            let length = (&*from).read(&mut chunk).unwrap_or(0);
            chunk.truncate(length);
            if sender.send((Instant::now(), chunk)).is_err() || length == 0 {
                return;
            }
        }
    });
    thread::spawn(move || {
        for (arrived, chunk) in chunks {
            let asks =
                |text: &mut &str| is_request && String::from_utf8_lossy(&chunk).contains(*text);
            // The filter may be slow, and must not hold up other connections.
            let silences = shared.0.lock().unwrap().silences.clone();
            let is_silenced = conversation.lock().unwrap().is_silenced(silences);
            let mut state = shared.0.lock().unwrap();
            if state.stall_at.take_if(asks).is_some() {
                state.link = Link::Stalled;
            }
            let mut state =
                shared.1.wait_while(state, |state| state.link == Link::Stalled).unwrap();
            let mut talk = conversation.lock().unwrap();
            if is_silenced || talk.is_doomed && is_request && chunk.is_empty() {
                // Keeps the other side open until the proxy ends.
                drop(talk);
                drop(shared.1.wait_while(state, |state| !state.closing));
                return;
            }
            if talk.is_doomed && !is_request {
                break;
            }
            talk.is_doomed |= state.doomed.take_if(asks).is_some();
            state.round_trips += usize::from(
                !chunk.is_empty()
                    && std::mem::replace(&mut talk.awaits_reply, is_request)
                    && !is_request,
            );
            let due = arrived + state.delay;
            drop((state, talk));
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if chunk.is_empty() || (&*to).write_all(&chunk).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
