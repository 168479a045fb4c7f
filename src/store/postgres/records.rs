//! Records as rows of `lockrun.records`.

use super::client::Client;
use super::label::decode;
use super::session::{Answer, only};
use super::sql::NOW;
use crate::model::{Error, ErrorKind, Key, Micros, Result};
use crate::store::{Intent, RecordId};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use postgres_protocol::escape::{escape_identifier, escape_literal};

const TABLE: &str = "CREATE TABLE IF NOT EXISTS lockrun.records (key text, kind text, value text NOT NULL, PRIMARY KEY (key, kind))";

const EXISTS: &str = "SELECT to_regclass('lockrun.records') IS NOT NULL AS answer";

/// Fails unless this role can write records. Several hosts may run it at once.
fn prepare() -> String {
    format!(
        "DO $$ BEGIN \
           IF to_regnamespace('lockrun') IS NULL THEN CREATE SCHEMA lockrun; END IF; \
           IF to_regclass('lockrun.records') IS NULL THEN {TABLE}; END IF; \
         EXCEPTION WHEN unique_violation OR duplicate_schema OR duplicate_table OR duplicate_object THEN NULL; END $$; \
         INSERT INTO lockrun.records SELECT * FROM lockrun.records WHERE false; \
         UPDATE lockrun.records SET value = value WHERE false"
    )
}

pub fn set_up_by_administrator(role: &str) -> String {
    let role = escape_identifier(role);
    format!(
        "CREATE SCHEMA IF NOT EXISTS lockrun; {TABLE}; GRANT USAGE ON SCHEMA lockrun TO {role}; \
         GRANT SELECT, INSERT, UPDATE ON lockrun.records TO {role};"
    )
}

#[derive(Default)]
pub struct Table {
    is_writable: bool,
}

impl Table {
    pub async fn read(
        &mut self,
        client: &mut Client,
        id: &RecordId,
        intent: Intent,
    ) -> Result<(Option<String>, Micros)> {
        let [key, kind] = identity(id);
        let select = format!(
            "SELECT (SELECT value FROM lockrun.records WHERE key = {key} AND kind = {kind}) AS answer, {NOW}"
        );
        let sql = match intent {
            _ if self.is_writable => select,
            Intent::Change => format!("{}; {select}", prepare()),
            Intent::Look if only(ask(client, EXISTS).await?)?.is_true(0) => select,
            Intent::Look => format!("SELECT NULL AS answer, {NOW}"),
        };
        let answer = only(ask(client, &sql).await?)?;
        self.is_writable |= intent == Intent::Change;
        Ok((answer.text(0).map(decode), answer.time(1)))
    }
}

pub async fn swap(
    client: &mut Client,
    id: &RecordId,
    old: Option<&str>,
    new: &str,
) -> Result<bool> {
    let ([key, kind], new) = (identity(id), literal(new));
    let write = match old.map(literal) {
        Some(old) => format!(
            "UPDATE lockrun.records SET value = {new} WHERE key = {key} AND kind = {kind} AND value = {old}"
        ),
        None => format!(
            "INSERT INTO lockrun.records VALUES ({key}, {kind}, {new}) ON CONFLICT DO NOTHING"
        ),
    };
    Ok(!ask(client, &format!("{write} RETURNING true AS answer")).await?.is_empty())
}

async fn ask(client: &mut Client, sql: &str) -> Result<Vec<Answer>> {
    client.ask(sql).await.map_err(|error| match error.kind {
        ErrorKind::Refused => Error::refused(format!(
            "--once and --rate need the table lockrun.records ({error}); have an administrator run: {}",
            set_up_by_administrator(client.target.role())
        )),
        ErrorKind::Broken | ErrorKind::Down => error,
    })
}

fn identity(id: &RecordId) -> [String; 2] {
    let kind =
        if matches!(id.key, Key::Raw(_)) { format!("raw-{}", id.kind) } else { id.kind.clone() };
    let key = match literal(id.key.text()) {
        // An index entry may take a third of a page.
        long if long.len() > 2000 => literal(&format!("md5:{:032x}", Key::digest(id.key.text()))),
        key => key,
    };
    [key, literal(&kind)]
}

/// ASCII, so that it suits a database of any encoding.
fn literal(text: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    escape_literal(&utf8_percent_encode(text, ESCAPED).to_string())
}
