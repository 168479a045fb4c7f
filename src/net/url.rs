//! The parts of a server's URL. These allow several hosts or none, which the `url` crate does not.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;

const ENCODE: &str = "in a password, write / as %2F, ? as %3F, & as %26 and % as %25";

#[derive(Default)]
pub struct Url {
    pub user: Option<String>,
    pub password: Option<String>,
    /// A host may be empty.
    pub hosts: Vec<(String, Option<u16>)>,
    /// With its leading slash, or empty.
    pub path: String,
    pub parameters: Vec<(String, String)>,
}

impl Url {
    /// Reads what follows `://`.
    pub fn parse(text: &str) -> Result<Self> {
        let (authority, rest) = text.split_at(text.find(['/', '?']).unwrap_or(text.len()));
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        // Otherwise the start of such a password would be taken for the host, and shown.
        let is_socket_path = authority.is_empty() && !path.contains(':');
        ensure!(is_socket_path || !path.contains('@'), "there is an @ after the host; {ENCODE}");
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_secret = |pair: &str| {
            pair.split('=').next().is_some_and(|name| name.ends_with("password") || name == "pass")
        };
        let mut shown = query.split('&').filter(|pair| !is_secret(pair)).chain([hosts, path]);
        ensure!(
            !shown.any(|part| part.contains("password=") || part.contains("pass=")),
            "a password is out of place; the first parameter follows ?, and each other one follows &"
        );
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let given = |text: &str| (!text.is_empty()).then(|| decode(text)).transpose();
        Ok(Self {
            user: given(user)?,
            password: given(password)?,
            hosts: hosts.split(',').map(host_and_port).collect::<Result<_>>()?,
            path: decode(path)?,
            parameters: query
                .split('&')
                .filter(|pair| !pair.is_empty())
                .map(parameter)
                .collect::<Result<_>>()?,
        })
    }

    /// Fails on a parameter that is not in `known`. Ignoring one could mean the wrong server.
    pub fn check_parameters(&self, known: &[&str]) -> Result<()> {
        let unknown = self.parameters.iter().position(|(name, _)| !known.contains(&name.as_str()));
        unknown.map_or(Ok(()), |index| {
            anyhow::bail!(
                "parameter {} is unknown; lockrun knows {}; {ENCODE}",
                index + 1,
                known.join(", ")
            )
        })
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters
            .iter()
            .rev()
            .find(|(given, _)| given == name)
            .map(|(_, value)| value.as_str())
    }
}

pub fn parse_port(text: &str) -> Result<u16> {
    text.parse()
        .ok()
        .filter(|&port| port != 0)
        .with_context(|| format!("the port is not a number from 1 to 65535; {ENCODE}"))
}

fn host_and_port(text: &str) -> Result<(String, Option<u16>)> {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    Ok((decode(host)?, (!port.is_empty()).then(|| parse_port(port)).transpose()?))
}

fn parameter(pair: &str) -> Result<(String, String)> {
    let (name, value) =
        pair.split_once('=').with_context(|| format!("a parameter has no value; {ENCODE}"))?;
    Ok((decode(name)?, decode(value)?))
}

pub fn decode(text: &str) -> Result<String> {
    let decoded =
        percent_decode_str(text).decode_utf8().ok().filter(|decoded| !decoded.contains('\0'));
    Ok(decoded.with_context(|| format!("a % escape is not text; {ENCODE}"))?.into_owned())
}
