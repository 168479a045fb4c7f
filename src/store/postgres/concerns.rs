//! What about this server or role would weaken locks or records.

use super::client::Client;
use super::records;
use super::session::only;
use crate::model::Result;
use crate::store::Concern;
use postgres_protocol::escape::escape_identifier;

pub async fn find(client: &mut Client) -> Result<Vec<Concern>> {
    let answer = only(client.ask(include_str!("concerns.sql")).await?)?;
    let is_direct = client.target.hosts.iter().any(|host| Some(host.port) == answer.number(0));
    let [keeps_records, ends_sessions, is_durable] = [1, 2, 3].map(|column| answer.is_true(column));
    let role = client.target.role();
    let mut concerns = Vec::new();
    if !is_direct {
        concerns.push(Concern::new(
            "A pooler or proxy seems to be in between. Each holder, and up to 8 waiters for each lock, keeps one of its server connections.",
            "Size the pool for them. With a pooler other than PgBouncer, pass --pg-scope xact.",
        ));
    }
    if !keeps_records {
        concerns.push(Concern::new(
            "This role cannot keep --once and --rate records.",
            format!("Have an administrator run: {}", records::set_up_by_administrator(role)),
        ));
    }
    if !ends_sessions {
        concerns.push(Concern::new(
            "`stop --force` can end only the holders that use this role.",
            format!("GRANT pg_signal_backend TO {};", escape_identifier(role)),
        ));
    }
    if !is_durable {
        concerns.push(Concern::new(
            "A crash can forget the latest --once and --rate records.",
            "Turn on fsync and synchronous_commit.",
        ));
    }
    Ok(concerns)
}
