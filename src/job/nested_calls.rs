//! The calls to lockrun inside our job that run under our lock. It is not released until they end.

use super::control_socket::{Client, ControlSocket, Reply};
use crate::sys::tree::Tree;
use futures_util::future::select_all;

pub struct NestedCalls {
    socket: Option<ControlSocket>,
    clients: Vec<Client>,
}

impl NestedCalls {
    pub fn new(socket: Option<ControlSocket>) -> Self {
        Self { socket, clients: Vec::new() }
    }

    pub fn is_empty(&mut self) -> bool {
        self.clients.retain(|client| !client.has_disconnected());
        self.clients.is_empty()
    }

    /// Forgets clients from outside the job, which could otherwise keep the lock forever.
    pub fn any_among(&mut self, job: &mut Tree) -> bool {
        if !self.is_empty() {
            let members = job.members();
            self.clients.retain(|client| client.pid().is_some_and(|pid| members.contains(&pid)));
        }
        !self.clients.is_empty()
    }

    /// Completes when a call has been accepted, or has ended.
    pub async fn changed(&mut self) {
        let connected = async {
            match &self.socket {
                Some(socket) => socket.accept().await,
                None => std::future::pending().await,
            }
        };
        let disconnected = async {
            select_all(self.clients.iter().map(|client| Box::pin(client.disconnected()))).await.1
        };
        tokio::select! {
            client = connected => {
                client.answer(Reply::Accepted);
                self.clients.push(client);
            }
            index = disconnected, if !self.clients.is_empty() => drop(self.clients.swap_remove(index)),
        }
    }

    /// Accepts no more calls, and tells the present ones that the lock is ending.
    pub fn close(&mut self) {
        self.socket = None;
        self.clients.iter().for_each(Client::shut_down);
    }
}
