//! Reaching Redis with the URLs that its clients take.

use crate::prelude::*;
use crate::support::certificates;
use crate::support::redis::Redis;
use crate::support::server::{Server, free_port, program};

const TLS_FILES: &str =
    "tls-cert-file server.crt\ntls-key-file server.key\ntls-ca-cert-file ca.crt";

#[test]
fn passwords_databases_and_unix_sockets_work() {
    let w = World::alone(Kind::Redis);
    w.redis().ask("CONFIG SET requirepass p@ss/word");
    let (tcp, socket) =
        (format!("127.0.0.1:{}", w.port()), w.redis().0.path("socket").display().to_string());
    let _holder = w.hold(&format!("--url redis://:p%40ss%2Fword@{tcp}/3 -k a"), "first");
    w.run(&format!("--url 'redis+unix://{socket}?db=3&password=p@ss/word' -k a -- true")).exits(75);
    w.run(&format!("--url redis://p%40ss%2Fword@{tcp}/4 -k a -- true")).clean();
    w.script("REDISCLI_AUTH=p@ss/word lockrun -k a -- true").clean();
    w.run("-k a -w forever -- true").says(69, &["wants a password"]);
    w.run(&format!("--url redis://:guess@{tcp} -k a -- true"))
        .says(69, &["wrong user name or password"]);
    w.run(&format!("--url redis://:p%40ss%2Fword@{tcp}/5000 -k a -- true"))
        .says(69, &["out of range"]);
}

/// Also returns the port for TLS.
fn tls_world(certificate: &str, settings: &str) -> (World, u16) {
    let (server, port) = (Server::new(), free_port());
    certificates::install(&server, ".", certificate);
    let settings = format!("tls-port {port}\n{TLS_FILES}\n{settings}");
    (World::on(Store::Redis(Redis::start_on(server, &settings).settled().into())), port)
}

#[test]
fn tls_is_verified_and_can_present_a_certificate() {
    let (w, port) = tls_world("server", "");
    let [ca, stranger, cert, key] =
        ["ca.crt", "stranger.crt", "client.crt", "client.key"].map(certificates::path);
    let run = |host, query: &str| {
        w.run(&format!("--url 'rediss://{host}:{port}?{query}' -k a -- sleep 0.1"))
    };
    let identity = format!("cert={cert}&key={key}");
    run("localhost", &format!("cacert={ca}&{identity}")).clean();
    w.script(&format!(
        "SSL_CERT_FILE={ca} lockrun --url 'rediss://localhost:{port}?{identity}' -k a -- true"
    ))
    .clean();
    run("localhost", &identity).says(69, &["certificate"]);
    run("localhost", &format!("cacert={stranger}&{identity}")).says(69, &["certificate"]);
    run("127.0.0.1", &format!("cacert={ca}&{identity}")).says(69, &["not valid for name"]);
    run("localhost", &format!("cacert={ca}")).says(69, &[]);
    run("localhost", &format!("ssl_ca_certs={ca}&ssl_certfile={cert}&ssl_keyfile={key}")).clean();
    run("localhost", "cacert=missing").says(69, &["missing"]);
}

#[test]
fn the_urls_of_other_clients_work_or_are_refused_by_name() {
    let (w, tls) = tls_world("server", "tls-auth-clients no\nuser open on nopass ~* +@all");
    let (port, socket, certs) = (w.port(), w.redis().0.path("socket"), certificates::path(""));
    let _holder = w.hold("-k a", "first");
    let run = |url: &str| {
        let socket = socket.display();
        w.script(&format!(
            "port={port} tls={tls} socket={socket} certs={certs}; lockrun --url \"{url}\" -k a -- true"
        ))
    };
    for url in [
        "unix://$socket",
        "unix://open:any@$socket?db=0",
        "valkey+unix://localhost$socket?protocol=resp3",
        "redis://default:@localhost:$port/",
        "redis://localhost:$port?username=open",
        "redis://localhost:$port/0?decode_responses=True&socket_timeout=5&family=0&ssl=false",
        "rediss://127.0.0.1:$tls#insecure",
        "rediss://127.0.0.1:$tls/0#insecure",
        "rediss://127.0.0.1:$tls?ssl_cert_reqs=none",
        "rediss://127.0.0.1:$tls?ssl_cert_reqs=CERT_NONE&ssl=True",
        "rediss://127.0.0.1:$tls?skip_verify=true",
        "rediss://127.0.0.1:$tls?ssl_ca_certs=$certs/ca.crt&ssl_check_hostname=False",
        "valkeys://localhost:$tls?ssl_cert_reqs=required&ssl_ca_path=$certs/roots&ssl_min_version=772",
    ] {
        run(url).says(75, &["held by hold"]);
    }
    for (url, code, cause) in [
        ("rediss://localhost:$tls?ssl_cert_reqs=required", 69, "cacert"),
        ("rediss://localhost:$tls?ssl_cert_reqs=optional", 69, "cacert"),
        ("rediss://localhost:$tls?ssl_check_hostname=false", 69, "cacert"),
        ("rediss://localhost:$tls?ssl_cert_reqs=never", 64, "ssl_cert_reqs"),
        ("rediss://localhost:$tls?ssl_validate_ocsp=true", 64, "ssl_validate_ocsp"),
        ("rediss://localhost:$tls#secure", 64, "#insecure"),
        ("redis://localhost:$port?ssl=true", 64, "rediss://"),
        ("redis://localhost:$port?ssl_cert_reqs=required", 64, "rediss://"),
        ("redis://localhost:$port?database=1", 64, "\"database\""),
    ] {
        run(url).says(code, &[cause]);
    }
    w.script(r#"redis-cli -u $LOCKRUN_URL CONFIG SET requirepass "$(printf 'caf\351')""#).clean();
    w.script(r"REDISCLI_AUTH=$(printf 'caf\351') lockrun -k a -- true").exits(75);
}

#[test]
fn certificates_are_judged_as_in_redis_cli_but_a_wrong_name_is_refused() {
    let (w, port) = tls_world("server", "tls-auth-clients no");
    let ca = certificates::path("ca.crt");
    for (certificate, redis_cli_accepts, code) in [
        ("generic", true, 0),
        ("plain", true, 0),
        ("marked", true, 0),
        ("chained", true, 0),
        ("other", true, 69),
        ("plain-other", true, 69),
        ("expired", false, 69),
        ("plain-expired", false, 69),
        ("forged", false, 69),
        ("lone", false, 69),
    ] {
        certificates::install(&w.redis().0, ".", certificate);
        // Redis reloads only for a setting that has changed.
        w.redis().0.write(certificate, std::fs::read(w.redis().0.path("server.crt")).unwrap());
        assert_eq!(w.ask(&format!("CONFIG SET tls-cert-file {certificate}")), "OK");
        let theirs = w.script(&format!("redis-cli --tls --cacert {ca} -p {port} PING"));
        assert_eq!(theirs.code == 0, redis_cli_accepts, "{certificate}: {theirs:?}");
        let ours = w.run(&format!("--url rediss://localhost:{port}?cacert={ca} -k a -- true"));
        assert_eq!(ours.code, code, "{certificate}: {ours:?}");
        w.script(&format!(
            "SSL_CERT_FILE={ca} lockrun --url rediss://localhost:{port} -k a -- true"
        ))
        .says(69, &["certificate"]);
    }
}

#[test]
fn a_node_named_by_address_may_have_a_certificate_for_the_urls_host() {
    for (certificate, code) in [("server", 0), ("address", 0), ("other", 69)] {
        let (w, primary) = tls_world(certificate, "tls-auth-clients no");
        let sentinel = Server::new();
        certificates::install(&sentinel, ".", "server");
        sentinel.write(
            "sentinel.conf",
            format!(
                "port 0\ntls-port {}\nbind 127.0.0.1\n{TLS_FILES}\ntls-auth-clients no\n\
                 tls-replication yes\nsentinel monitor main 127.0.0.1 {primary} 1\n",
                sentinel.port
            ),
        );
        sentinel
            .launch(&program("redis-server", "LOCKRUN_TEST_REDIS", []), "sentinel.conf --sentinel");
        let (port, ca) = (sentinel.port, certificates::path("ca.crt"));
        w.run(&format!("--url rediss+sentinel://localhost:{port}/main?cacert={ca} -k a -- true"))
            .exits(code);
    }
}
