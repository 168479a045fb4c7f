//! One PostgreSQL server drops connections, crashes and restarts.

use super::scenario::Scenario;
use crate::prelude::*;
use crate::support::postgres::Postgres;
use crate::support::server::output;
use std::io::Write;

#[derive(Clone, Copy, PartialEq)]
pub enum Schema {
    Present,
    Absent,
}

/// With no runs yet.
pub fn scenario(url: &str, schema: Schema) -> Scenario {
    let scenario = Scenario::new(url, 30);
    if schema == Schema::Present {
        scenario.run("-k schema --once first -w forever -- true").exits(0);
    }
    scenario
}

fn survives_a_dropped_connection(scenario: Scenario, schema: Schema) {
    match schema {
        Schema::Present => scenario.carries_on(),
        Schema::Absent => scenario.carries_on_or_names_the_remedy(),
    }
}

/// Ends the sessions that hold advisory locks and are in no line. A waiter for a slot polls, so only
/// its shared place in line shows that it waits.
const TERMINATE_HOLDERS: &str = "SELECT count(pg_terminate_backend(pid)) FROM (SELECT pid FROM pg_locks \
    WHERE locktype = 'advisory' GROUP BY pid HAVING bool_and(granted) \
    AND NOT bool_or(objsubid = 2 AND mode = 'ShareLock')) holders";

fn restart_pgbouncer(mode: &str, schema: Schema) {
    let (server, _writer) = Postgres::start_busy();
    let bouncer = server.pgbouncer(mode, 40);
    let url = format!("postgres://postgres@127.0.0.1:{}/postgres", bouncer.port);
    let scenario = scenario(&url, schema).begin();
    bouncer.stop("KILL");
    // Long enough for the other client to write meanwhile.
    std::thread::sleep(Duration::from_millis(500));
    bouncer.start();
    survives_a_dropped_connection(scenario, schema);
}

/// Makes the recovery after `crash` last 3.5 s, by putting a pipe in place of a file that it reads.
fn recover_slowly(server: &Postgres, crash: impl FnOnce()) {
    let [file, saved] =
        ["data/pg_logical/replorigin_checkpoint", "saved"].map(|name| server.0.path(name));
    let content = std::fs::read(&file).unwrap();
    std::fs::rename(&file, &saved).unwrap();
    output(server.0.command("mkfifo").arg(&file));
    crash();
    std::thread::sleep(Duration::from_millis(3500));
    assert!(!server.answers(), "recovery was not held up");
    let mut pipe = std::fs::File::options().read(true).write(true).open(&file).unwrap();
    std::fs::rename(&saved, &file).unwrap();
    pipe.write_all(&content).unwrap();
    drop(pipe);
    server.wait_until_it_answers();
}

for_each! {
    [with_the_schema: Schema::Present, without_it: Schema::Absent]

    fn a_holders_backend_is_terminated(schema: Schema) {
        let (server, _writer) = Postgres::start_busy();
        let scenario = scenario(&server.url("postgres"), schema).begin();
        assert!(server.ask(TERMINATE_HOLDERS).parse::<u32>().unwrap() >= 5);
        survives_a_dropped_connection(scenario, schema);
    }

    fn pgbouncer_restarts_in_session_mode(schema: Schema) {
        restart_pgbouncer("session", schema);
    }

    fn pgbouncer_restarts_in_transaction_mode(schema: Schema) {
        restart_pgbouncer("transaction", schema);
    }

    fn another_backend_crashes(schema: Schema) {
        let (server, _writer) = Postgres::start_busy();
        let scenario = scenario(&server.url("postgres"), schema).begin();
        server.crash_a_backend();
        server.wait_until_it_answers();
        scenario.carries_on();
    }

    fn another_backend_crashes_and_recovery_is_slow(schema: Schema) {
        let (server, _writer) = Postgres::start_busy();
        let scenario = scenario(&server.url("postgres"), schema).begin();
        recover_slowly(&server, || server.crash_a_backend());
        scenario.carries_on();
    }

    fn the_server_restarts(schema: Schema) {
        let (server, _writer) = Postgres::start_busy();
        let scenario = scenario(&server.url("postgres"), schema).begin();
        server.0.stop("INT");
        server.0.start();
        scenario.carries_on();
    }

    fn the_server_crashes_and_recovery_is_slow(schema: Schema) {
        let (server, _writer) = Postgres::start_busy();
        let scenario = scenario(&server.url("postgres"), schema).begin();
        recover_slowly(&server, || {
            server.0.stop("QUIT");
            server.0.start();
        });
        scenario.carries_on();
    }

    fn a_job_gets_no_grace_once_another_has_its_lock(schema: Schema) {
        let (server, _writer) = Postgres::start_busy();
        let link = crate::support::proxy::Proxy::to(server.0.port);
        let url = format!("postgres://postgres@127.0.0.1:{}/postgres", link.port);
        let mut scenario = scenario(&server.url("postgres"), schema).begin_with_holders_at(&url);
        link.set(Link::Stalled);
        server.ask(
            "DO $$ DECLARE name text; BEGIN FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'lockrun' \
             LOOP EXECUTE format('DELETE FROM lockrun.%I', name); END LOOP; END $$",
        );
        server.ask(TERMINATE_HOLDERS);
        scenario.add_newcomers();
        scenario.wait_until_rivals_have_every_lock();
        link.set(Link::Open);
        scenario.gets_no_grace();
    }
}
