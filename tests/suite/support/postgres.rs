//! PostgreSQL and PgBouncer. `LOCKRUN_TEST_POSTGRES` names a directory with another `postgres`.

use super::eventually;
use super::server::{Server, output, program};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

pub struct Postgres(pub Server);

pub fn tool(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut directories: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    directories.sort_by(|one, other| other.cmp(one));
    program(name, "LOCKRUN_TEST_POSTGRES", directories)
}

/// Copying this is much quicker than `initdb`.
static TEMPLATE: LazyLock<Server> = LazyLock::new(|| {
    let template = Server::new();
    output(
        template
            .command(tool("initdb"))
            .args("-D data -U postgres -A trust -E UTF8 --no-sync --wal-segsize=1".split(' ')),
    );
    template
});

impl Postgres {
    pub fn start(settings: &str) -> Self {
        Self::start_after(settings, |_| {})
    }

    /// `prepare` may add files to `data` first.
    pub fn start_after(settings: &str, prepare: impl FnOnce(&Server)) -> Self {
        let server = Server::new();
        output(server.command("cp").arg("-a").arg(TEMPLATE.path("data")).arg("data"));
        let usual = format!(
            "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = '{}'\nfsync = off\nshared_buffers = 16MB",
            server.port,
            server.path("").display()
        );
        server.write("data/postgresql.auto.conf", format!("{usual}\n{settings}\n"));
        prepare(&server);
        server.launch(&tool("postgres"), "-D data");
        let postgres = Self(server);
        eventually("PostgreSQL answers", || {
            postgres.psql("postgres", "SELECT 1").output().unwrap().status.success()
        });
        postgres
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{database}", self.0.port)
    }

    pub fn ask(&self, sql: &str) -> String {
        output(&mut self.psql("postgres", sql))
    }

    /// Until then it admits no newcomer.
    pub fn settled(self) -> Self {
        self.ask("SELECT pg_sleep_until(pg_postmaster_start_time() + '2s')");
        self
    }

    pub fn pgbouncer(&self, mode: &str, pool: u32) -> Server {
        let bouncer = Server::new();
        bouncer.write("users", "\"postgres\" \"\"\n");
        bouncer.write(
            "pgbouncer.ini",
            format!(
                "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
                 auth_type = trust\nauth_file = users\npool_mode = {mode}\ndefault_pool_size = {pool}\nserver_reset_query =\n",
                self.0.port, bouncer.port
            ),
        );
        bouncer.launch(&program("pgbouncer", "LOCKRUN_TEST_POSTGRES", []), "pgbouncer.ini");
        bouncer
    }

    fn psql(&self, database: &str, sql: &str) -> Command {
        let mut psql = Command::new(tool("psql"));
        psql.env_clear()
            .args([
                "-XAtq",
                "-U",
                "postgres",
                "-p",
                &self.0.port.to_string(),
                "-d",
                database,
                "-c",
                sql,
                "-h",
            ])
            .arg(self.0.path(""));
        psql
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.0.stop("QUIT");
    }
}
