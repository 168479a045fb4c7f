//! What about this server or role would weaken locks or records.

use super::client::Client;
use super::schema::{self, IS_PUBLISHED, Leases, SUBSCRIBERS_FIRST, Schema, UNTRUSTED};
use super::sql::IS_POOLED;
use crate::model::Result;
use crate::store::api::Weakness;
use postgres_protocol::escape::escape_identifier;

pub async fn diagnose(client: &mut Client) -> Result<Vec<Weakness>> {
    let ports: Vec<_> = client.target.hosts.iter().map(|host| host.port.to_string()).collect();
    let query = include_str!("sql/diagnostics.sql")
        .replace("{is_pooled}", IS_POOLED)
        .replace("{is_published}", IS_PUBLISHED)
        .replace("{ports}", &format!("'{{{}}}'", ports.join(",")));
    let rows = client.ask(&format!("{}; {query}", schema::inspect())).await?;
    let (schema, answer) = (Schema::read(&rows)?, rows.one("diagnostics")?);
    let [
        is_pooled,
        keeps_records,
        keeps_history,
        is_published,
        ends_sessions,
        is_durable,
        has_standby,
    ] = std::array::from_fn(|column| answer.is_true(column));
    let (role, mut found) = (client.target.role(), Vec::new());
    let mut unless = |is_well: bool, problem: &str, remedy: &str| {
        found.extend((!is_well).then(|| Weakness::new(problem, remedy)));
    };
    unless(
        !is_pooled,
        "A pooler or proxy seems to be in between. Each holder and waiter keeps one of its server connections, so PgBouncer's PAUSE cannot finish while a job runs.",
        "Connect past the pooler. Otherwise size the pool for the holders and 10 more, and with a pooler other than PgBouncer, pass --pg-scope xact.",
    );
    if let Some(sql) = &schema.new_owner {
        let problem = format!("Records and leases cannot be kept: {UNTRUSTED}.");
        unless(false, &problem, &format!("First {}", schema::remedy_for_owner(sql)));
    } else {
        let lacks = [
            (
                schema.leases != Leases::Usable,
                "Leases are not kept in the schema lockrun, so a closed connection can stop a job, and newcomers pause for most of a lease after a promotion.",
            ),
            (!keeps_records, "This role cannot keep --once and --rate records."),
            (!keeps_history, "This role cannot keep history."),
        ];
        let problems: Vec<_> =
            lacks.iter().filter(|(lacks, _)| *lacks).map(|(_, it)| *it).collect();
        let (problem, is_whole) = (problems.join(" "), schema.leases == Leases::Usable);
        let sql = if is_whole { schema::grant(role) } else { schema::set_up(role) };
        match is_published && !is_whole {
            true => unless(
                problems.is_empty(),
                &format!("{problem} lockrun makes no table itself, because {SUBSCRIBERS_FIRST}."),
                &format!(
                    "On the subscribers first and then here, have an administrator run: {sql}"
                ),
            ),
            false => {
                unless(problems.is_empty(), &problem, &format!("Have an administrator run: {sql}"))
            }
        }
    }
    unless(
        ends_sessions,
        "`stop --force` and `release` can end only the locks of this role.",
        &format!("GRANT pg_signal_backend TO {};", escape_identifier(role)),
    );
    unless(
        is_durable,
        "A crash of the host can forget the latest leases and records.",
        "Turn on fsync.",
    );
    unless(
        !has_standby || client.backend().is_synchronous,
        "No commit waits for a standby, so a promotion can lose the latest leases and records.",
        "Name a standby in synchronous_standby_names, and leave synchronous_commit on for this role.",
    );
    Ok(found)
}
