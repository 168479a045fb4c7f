//! Certificates made as the servers' manuals make them.

use super::server::{Server, output, scratch};
use std::process::Command;
use std::sync::LazyLock;
use tempfile::TempDir;

/// Each NAME has NAME.crt and NAME.key. All servers are called localhost.
const SCRIPT: &str = r#"set -e
key="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
self_signed() { openssl req -x509 $key -keyout $1.key -out $1.crt -subj /CN=$2 -days 2; }
signed() {
  name=$1 subject=$2; shift 2
  openssl req -new $key -keyout $name.key -subj /CN=$subject | openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -days 2 -out $name.crt "$@"
}
self_signed ca authority; self_signed stranger authority; self_signed lone localhost
echo subjectAltName=DNS:localhost >names
signed server localhost -extfile names; signed client postgres -extfile names; signed plain localhost
"#;

static DIRECTORY: LazyLock<TempDir> = LazyLock::new(|| {
    let directory = scratch();
    output(Command::new("sh").args(["-c", SCRIPT]).current_dir(directory.path()));
    directory
});

pub fn path(name: &str) -> String {
    DIRECTORY.path().join(name).display().to_string()
}

/// Gives a server `server.crt`, `server.key` and `ca.crt` in `directory`.
pub fn install(server: &Server, directory: &str, name: &str) {
    for (from, to) in [
        (format!("{name}.crt"), "server.crt"),
        (format!("{name}.key"), "server.key"),
        ("ca.crt".into(), "ca.crt"),
    ] {
        server.write(&format!("{directory}/{to}"), std::fs::read(path(&from)).unwrap());
    }
}
