//! Reaching PostgreSQL with the settings that psql takes.

use crate::prelude::*;
use crate::support::certificates;
use crate::support::postgres::Postgres;
use crate::support::server::{Server, free_port};

fn world(settings: &str, prepare: impl FnOnce(&Server)) -> World {
    World::on(Store::Postgres(Postgres::start_after(settings, prepare).settled().into()))
}

fn tls_world(certificate: &str, access: &str) -> World {
    world("ssl = on\nssl_ca_file = 'ca.crt'", |server| {
        certificates::install(server, "data", certificate);
        server.write("data/pg_hba.conf", format!("local all all trust\n{access}"));
    })
}

fn connects(w: &World, host: &str, query: &str) -> bool {
    let url = quote(&format!("postgres://postgres@{host}:{}/postgres?{query}", w.port()));
    let ours = w.run(&format!("--url {url} -k a -- true"));
    let theirs = w.script(&format!("psql -Xw {url} -c 'SELECT 1'"));
    assert_eq!(ours.code == 0, theirs.code == 0, "psql disagrees on {url}: {ours:?} {theirs:?}");
    ours.code == 0
}

#[test]
fn passwords_sockets_and_variables_work_as_in_psql() {
    let w = world("password_encryption = 'scram-sha-256'", |server| {
        server.write("data/pg_hba.conf", "local all all trust\nhost all all all scram-sha-256")
    });
    w.postgres().ask("CREATE ROLE cron LOGIN PASSWORD 'p:ss@w\\d'");
    let (port, sockets) = (w.port(), w.postgres().0.path("").display().to_string());
    let _holder = w.hold(
        &format!("--url 'postgres://cron:p%3Ass%40w%5Cd@localhost:{port}/postgres' -k a"),
        "first",
    );
    w.write(
        "pass",
        format!("# note\r\nother:*:*:*:no\r\n127.0.0.1:{port}:*:cron:p\\:ss@w\\\\d\r\n"),
    );
    w.write(
        ".pg_service.conf",
        format!(
            "[other]\nport=1\n[jobs]\nhost={sockets}\nport={port}\ndbname=postgres\nuser=cron\n"
        ),
    );
    let tcp = format!("PGHOST=127.0.0.1 PGPORT={port} PGUSER=cron");
    let run =
        |setup: &str, url: &str| w.script(&format!("{setup} lockrun --url '{url}' -k a -- true"));
    run(&format!("{tcp} PGPASSFILE=pass"), "postgresql:///postgres").says(69, &["chmod 600"]);
    for (setup, url) in [
        (format!("chmod 600 pass; {tcp} PGPASSFILE=pass"), "postgresql:///postgres".to_owned()),
        (format!("{tcp} PGDATABASE=postgres PGPASSWORD='p:ss@w\\d'"), "postgres://".into()),
        (
            "mv pass .pgpass;".into(),
            format!("postgres://cron@127.0.0.1:{},127.0.0.1:{port}/postgres", free_port()),
        ),
        (
            String::new(),
            format!("postgres:///postgres?host={sockets}&port={port}&user=cron&application_name=x"),
        ),
        (String::new(), format!("postgres://cron@{}:{port}/postgres", sockets.replace('/', "%2F"))),
        ("PGSERVICE=jobs".into(), "postgres://".into()),
    ] {
        run(&setup, &url).says(75, &["held by hold"]);
    }
    let wrong = w.run(&format!(
        "--url postgres://cron:guess@127.0.0.1:{port}/postgres -k a -w forever -- true"
    ));
    wrong.says(69, &["password authentication failed"]);
}

#[test]
fn every_sslmode_means_what_it_does_in_psql() {
    let [ca, stranger, lone] = ["ca.crt", "stranger.crt", "lone.crt"].map(certificates::path);
    for (certificate, root) in [("server", &ca), ("plain", &ca), ("lone", &lone)] {
        let w = tls_world(certificate, "hostssl all all all trust");
        let verdicts = [
            ("localhost", "sslmode=disable".to_owned(), false),
            ("localhost", "sslmode=allow".into(), true),
            ("localhost", String::new(), true),
            ("127.0.0.1", "sslmode=require".into(), true),
            ("localhost", format!("sslmode=require&sslrootcert={stranger}"), false),
            ("localhost", "sslmode=verify-ca".into(), false),
            ("127.0.0.1", format!("sslmode=verify-ca&sslrootcert={root}"), true),
            ("localhost", format!("sslmode=verify-full&sslrootcert={root}"), true),
            ("127.0.0.1", format!("sslmode=verify-full&sslrootcert={root}"), false),
            ("localhost", format!("sslmode=verify-full&sslrootcert={stranger}"), false),
        ];
        for (host, query, expected) in verdicts {
            assert_eq!(connects(&w, host, &query), expected, "{certificate}: {host}?{query}");
        }
    }
    let w = tls_world("server", "hostnossl all all all trust");
    assert!(
        connects(&w, "localhost", "sslmode=prefer")
            && !connects(&w, "localhost", "sslmode=require")
    );
    assert!(!connects(&World::new(Kind::Postgres), "localhost", "sslmode=require"));
}

#[test]
fn client_certificates_work() {
    let w = tls_world("server", "hostssl all all all cert");
    let [cert, key] = ["client.crt", "client.key"].map(certificates::path);
    assert!(
        !connects(&w, "localhost", "")
            && connects(&w, "localhost", &format!("sslcert={cert}&sslkey={key}"))
    );
    w.script(&format!("mkdir .postgresql; cp {cert} .postgresql/postgresql.crt; cp {key} .postgresql/postgresql.key")).clean();
    w.run("-k a -- true").clean();
}

#[test]
fn a_standby_is_refused_or_passed_over() {
    let primary = World::alone(Kind::Postgres);
    let standby = world("", |server| server.write("data/standby.signal", ""));
    standby.run("-k a -w forever -- true").says(69, &["standby", "replica"]);
    let _holder = primary.hold("-k a", "first");
    primary
        .run(&format!(
            "--url {} -k a -- true",
            primary.url.replace('@', &format!("@127.0.0.1:{},", standby.port()))
        ))
        .exits(75);
}
