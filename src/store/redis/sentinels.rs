//! Asking the sentinels which server is the primary.

use super::connection::Connection;
use super::reply::parse;
use super::target::{Login, Target};
use crate::model::{Error, Result};
use crate::net::{Endpoint, within};
use crate::sys::clock::Moment;
use futures_util::stream::{FuturesUnordered, StreamExt};
use redis::cmd;
use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

/// How long the slower sentinels get once enough have answered.
pub const GRACE: Duration = Duration::from_millis(250);
/// How long a majority gets.
const TIMEOUT: Duration = Duration::from_secs(2);
/// A sentinel pings the primary every second.
const HEARD_LATELY_MS: u64 = 2500;

type Fields = HashMap<String, String>;

/// One sentinel's view.
struct Report {
    primary: Endpoint,
    /// From `SENTINEL MASTER`, which is about the old primary until a failover has ended. Empty if
    /// the user may not ask that.
    watched: Fields,
    peers: Vec<Endpoint>,
    /// No two sentinels have the same peers, so this tells when two addresses lead to one.
    peer_ids: BTreeSet<String>,
}

impl Report {
    fn number(&self, field: &str) -> u64 {
        self.watched.get(field).and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    fn flags(&self, node: &Endpoint, flag: &str) -> bool {
        self.watches(node) && self.watched.get("flags").is_some_and(|flags| flags.contains(flag))
    }

    fn watches(&self, node: &Endpoint) -> bool {
        address(&self.watched).as_ref() == Some(node)
    }

    fn vouches_for(&self, node: &Endpoint) -> bool {
        let is_silent = self.watches(node) && self.number("last-ok-ping-reply") > HEARD_LATELY_MS;
        self.primary == *node && !is_silent && !self.flags(node, "s_down")
    }
}

/// The views of the sentinels that answered. There is at least one.
pub struct Poll(Vec<Report>);

impl Poll {
    /// Asks the URL's sentinels, those in `known`, and those that they name. Once the first has
    /// answered, which may take `limit`, the rest get `grace`.
    pub async fn quick(
        target: &Target,
        known: &[Endpoint],
        limit: Duration,
        grace: Duration,
    ) -> Result<Self> {
        Self::gather(target, known, limit, grace, |_| true).await
    }

    /// The same, but waits for a majority.
    pub async fn thorough(target: &Target, known: &[Endpoint]) -> Result<Self> {
        Self::gather(target, known, TIMEOUT, GRACE, Self::has_majority).await
    }

    async fn gather(
        target: &Target,
        known: &[Endpoint],
        limit: Duration,
        grace: Duration,
        is_enough: fn(&Self) -> bool,
    ) -> Result<Self> {
        let (mut asked, mut unasked) = (Vec::new(), [&target.endpoints, known].concat());
        let (mut answers, mut poll) = (FuturesUnordered::new(), Self(Vec::new()));
        let (mut until, mut failure) = (Moment::now() + limit, None);
        loop {
            for sentinel in unasked.drain(..) {
                if !asked.contains(&sentinel) {
                    asked.push(sentinel.clone());
                    answers.push(ask(target, sentinel));
                }
            }
            match within(until.remaining(), async { Ok(answers.next().await) }).await {
                Ok(Some(Ok(report))) => {
                    unasked.clone_from(&report.peers);
                    poll.0.push(report);
                    if is_enough(&poll) {
                        until = until.min(Moment::now() + grace);
                    }
                }
                Ok(Some(Err(error))) => failure = Some(error),
                Ok(None) | Err(_) => break,
            }
            if until.remaining().is_zero() {
                break;
            }
        }
        match poll.0.is_empty() {
            true => Err(failure.unwrap_or_else(|| Error::down("no sentinel answers"))),
            false => Ok(poll),
        }
    }

    /// The reports that know of the latest failover.
    fn newest(&self) -> impl Iterator<Item = &Report> {
        let epoch = self.most("config-epoch");
        self.0.iter().filter(move |report| report.number("config-epoch") == epoch)
    }

    fn most(&self, field: &str) -> u64 {
        self.0.iter().map(|report| report.number(field)).max().unwrap_or(0)
    }

    fn count(&self, counts: impl Fn(&Report) -> bool) -> usize {
        self.0.iter().filter(|it| counts(it)).map(|it| &it.peer_ids).collect::<BTreeSet<_>>().len()
    }

    pub fn primary(&self) -> Endpoint {
        self.newest().next().unwrap_or(&self.0[0]).primary.clone()
    }

    pub fn peers(&self) -> Vec<Endpoint> {
        self.0.iter().flat_map(|report| report.peers.clone()).collect()
    }

    pub fn replicas(&self) -> usize {
        self.most("num-slaves") as usize
    }

    pub fn down_after(&self) -> Option<Duration> {
        Some(self.most("down-after-milliseconds")).filter(|&ms| ms > 0).map(Duration::from_millis)
    }

    /// How many sentinels answered, and how many there are.
    pub fn turnout(&self) -> (usize, usize) {
        (self.count(|_| true), self.0.iter().map(|it| it.peer_ids.len()).max().unwrap_or(0) + 1)
    }

    pub fn has_majority(&self) -> bool {
        let (answered, all) = self.turnout();
        answered > all / 2
    }

    /// Whether `node` is the primary, with no failover away from it begun or about to begin.
    pub fn confirms(&self, node: &Endpoint) -> bool {
        self.newest().all(|it| it.primary == *node && !it.flags(node, "failover_in_progress"))
            && self.count(|report| report.vouches_for(node)) > self.turnout().1 / 2
    }
}

async fn ask(target: &Target, sentinel: Endpoint) -> Result<Report> {
    match ask_as(target, &sentinel, &target.sentinel_login).await {
        Err(error) if error.to_string().contains("NOAUTH") => {
            ask_as(target, &sentinel, &Login { database: 0, ..target.login.clone() }).await
        }
        answer => answer,
    }
}

async fn ask_as(target: &Target, sentinel: &Endpoint, login: &Login) -> Result<Report> {
    let service = target.service.as_deref().unwrap_or_default();
    let questions = ["get-master-addr-by-name", "master", "sentinels"]
        .map(|question| cmd("SENTINEL").arg(question).arg(service).clone());
    let mut connection = Connection::open(sentinel, target.tls.as_ref(), login).await?;
    let mut replies = connection.send(questions.into()).await?;
    let unknown = || Error::refused(format!("the sentinels know no service named {service}"));
    let (host, port) = parse::<Option<_>>(replies.remove(0))?.ok_or_else(unknown)?;
    let watched = parse(replies.remove(0)).unwrap_or_default();
    let peers: Vec<Fields> = parse(replies.remove(0)).unwrap_or_default();
    Ok(Report {
        primary: Endpoint::Tcp(host, port),
        watched,
        peer_ids: peers.iter().filter_map(|peer| peer.get("runid").cloned()).collect(),
        peers: peers.iter().filter_map(address).collect(),
    })
}

fn address(fields: &Fields) -> Option<Endpoint> {
    Some(Endpoint::Tcp(fields.get("ip")?.clone(), fields.get("port")?.parse().ok()?))
}
