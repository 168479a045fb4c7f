//! Reaching Redis with the URLs that its clients take.

use crate::prelude::*;
use crate::support::certificates;
use crate::support::redis::Redis;
use crate::support::server::{Server, free_port};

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

#[test]
fn tls_is_verified_and_can_present_a_certificate() {
    let (server, port) = (Server::new(), free_port());
    certificates::install(&server, ".", "server");
    let settings = format!(
        "tls-port {port}\ntls-cert-file server.crt\ntls-key-file server.key\ntls-ca-cert-file ca.crt"
    );
    let w = World::on(Store::Redis(Redis::start_on(server, &settings).settled().into()));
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
    run("localhost", "cacert=missing").says(69, &["missing"]);
}
