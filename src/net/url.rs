//! The parts of a server's URL. These allow several hosts or none, which the `url` crate does not.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;

const ENCODE: &str = "in a password, write / as %2F, ? as %3F, & as %26 and % as %25";

#[derive(Default)]
pub struct Url {
    pub user: Option<String>,
    /// Empty if nothing follows the colon.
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
        let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        ensure!(
            !pairs
                .chain([("", hosts), ("", path)])
                .any(|(name, value)| has_stray_password(name, value)),
            "a password is out of place; the first parameter follows ?, and each other one follows &"
        );
        ensure!(
            !hosts.contains('#'),
            "there is a # after the host; only Redis takes one, #insecure"
        );
        let (user, password) = match credentials.split_once(':') {
            Some((user, password)) => (user, Some(password)),
            None => (credentials, None),
        };
        Ok(Self {
            user: (!user.is_empty()).then(|| decode(user)).transpose()?,
            password: password.map(decode).transpose()?,
            hosts: hosts.split(',').map(host_and_port).collect::<Result<_>>()?,
            path: decode(path)?,
            parameters: query
                .split('&')
                .filter(|pair| !pair.is_empty())
                .map(parameter)
                .collect::<Result<_>>()?,
        })
    }

    /// Fails on a parameter that is not known. Ignoring one could mean the wrong server.
    pub fn check_parameters(&self, is_known: impl Fn(&str) -> bool) -> Result<()> {
        let Some(index) = self.parameters.iter().position(|(name, _)| !is_known(name)) else {
            return Ok(());
        };
        // A password that was not escaped runs on into later names, or up to an @.
        let (before, rest) = self.parameters.split_at(index);
        if before.iter().any(|(name, _)| is_secret(name))
            || rest.iter().any(|(name, value)| name.contains('@') || value.contains('@'))
        {
            bail!("parameter {} is unknown; {ENCODE}", index + 1);
        }
        bail!("the parameter {:?} is unknown; remove it", rest[0].0)
    }

    /// The last value given under any of these names.
    pub fn parameter(&self, names: &[&str]) -> Option<&str> {
        let mut given = self.parameters.iter().rev();
        given.find(|(name, _)| names.contains(&name.as_str())).map(|(_, value)| value.as_str())
    }
}

fn is_secret(name: &str) -> bool {
    ["password", "pass", "secret", "_key"].iter().any(|ending| name.ends_with(ending))
}

/// Whether a wrong separator has put a password into a value that messages may show.
pub(super) fn has_stray_password(name: &str, value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    !is_secret(name) && (value.contains("password=") || value.contains("pass="))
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
