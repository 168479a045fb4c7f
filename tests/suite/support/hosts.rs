//! Other hosts, as namespaces that share only the store. Making them needs root.

use super::process::{Finished, Running};
use super::quote;
use super::world::{Kind, World};

impl World {
    /// The host is destroyed, with every process on it, when the script ends or the run is dropped.
    pub fn start_on_host(&self, host: &str, script: &str) -> Running {
        let script = quote(&format!("hostname {host}; {script}\nexit"));
        self.start_script(&format!(
            "LOCKRUN_URL={} exec unshare --uts --net --pid --mount-proc --kill-child sh -c {script}",
            quote(&self.socket_url())
        ))
    }

    #[track_caller]
    pub fn on_host(&self, host: &str, script: &str) -> Finished {
        self.start_on_host(host, script).finish()
    }

    /// A URL that works with no network.
    fn socket_url(&self) -> String {
        let database = self.url.splitn(4, '/').nth(3).unwrap_or("0");
        match self.kind {
            Kind::Local => self.url.clone(),
            Kind::Redis => {
                format!("redis+unix://{}?db={database}", self.redis().0.path("socket").display())
            }
            Kind::Postgres => {
                let sockets = self.postgres().0.path("");
                format!(
                    "postgres://postgres@/{database}?host={}&port={}",
                    sockets.display(),
                    self.port()
                )
            }
        }
    }
}
