//! Connection parameters, found as libpq finds them: the URL, a service file, then `PG*` variables.

use crate::net::url::Url;
use crate::sys::user;
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// Each parameter that lockrun honours, and its variable.
const HONOURED: [(&str, &str); 20] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
    ("gssencmode", "PGGSSENCMODE"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
];

/// These change neither which server is reached nor how it is trusted.
const HARMLESS: [&str; 12] = [
    "application_name",
    "fallback_application_name",
    "client_encoding",
    "keepalives",
    "keepalives_idle",
    "keepalives_interval",
    "keepalives_count",
    "tcp_user_timeout",
    "load_balance_hosts",
    "sslcompression",
    "sslsni",
    "ssl",
];

/// Safeguards that lockrun cannot provide, and so must not ignore.
const UNSUPPORTED: [&str; 3] = ["PGREQUIREAUTH", "PGREQUIREPEER", "PGSSLCRLDIR"];

pub struct Parameters(HashMap<String, String>);

impl Parameters {
    pub fn gather(url: Url) -> Result<Self> {
        let known: Vec<_> = HONOURED.iter().map(|(name, _)| *name).chain(HARMLESS).collect();
        url.check_parameters(&known)?;
        if let Some(variable) =
            UNSUPPORTED.iter().find(|variable| std::env::var_os(variable).is_some())
        {
            bail!("lockrun cannot honour {variable}; unset it");
        }
        let mut parameters = Self(HashMap::new());
        for (name, value) in url.parameters.iter().rev() {
            if (name.as_str(), value.as_str()) == ("ssl", "true") {
                parameters.offer("sslmode", Some("require".into()));
            }
            parameters.offer(name, Some(value.clone()));
        }
        let (hosts, ports): (Vec<_>, Vec<_>) = url
            .hosts
            .into_iter()
            .map(|(host, port)| (host, port.map_or(String::new(), |port| port.to_string())))
            .unzip();
        parameters.offer("host", Some(hosts.join(",")));
        parameters.offer("port", Some(ports.join(",")));
        parameters.offer("dbname", url.path.strip_prefix('/').map(str::to_owned));
        parameters.offer("user", url.user);
        parameters.offer("password", url.password);
        if let Some(service) =
            parameters.get("service").map(str::to_owned).or_else(|| std::env::var("PGSERVICE").ok())
        {
            for (name, value) in service_section(&service)? {
                anyhow::ensure!(
                    known.contains(&name.as_str()),
                    "the service file sets {name}, which lockrun cannot honour"
                );
                parameters.offer(&name, Some(value));
            }
        }
        for (name, variable) in HONOURED {
            parameters.offer(name, std::env::var(variable).ok());
        }
        Ok(parameters)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        self.get(name).unwrap_or("").split(',').collect()
    }

    /// The file that the parameter names, or else the usual one if it exists.
    pub fn file(&self, name: &str, in_home: &str) -> Option<PathBuf> {
        self.get(name)
            .map(crate::sys::process::absolute)
            .or_else(|| Some(user::home()?.join(in_home)).filter(|path| path.exists()))
    }

    fn offer(&mut self, name: &str, value: Option<String>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.0.entry(name.to_owned()).or_insert(value);
        }
    }
}

fn read_text(path: &Path) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
}

fn service_section(service: &str) -> Result<Vec<(String, String)>> {
    let own = std::env::var_os("PGSERVICEFILE")
        .map(PathBuf::from)
        .or_else(|| Some(user::home()?.join(".pg_service.conf")));
    let system =
        std::env::var_os("PGSYSCONFDIR").map_or("/etc/postgresql-common".into(), PathBuf::from);
    let section = |text: String| {
        let mut lines =
            text.lines().map(str::trim).skip_while(|line| *line != format!("[{service}]"));
        lines.next()?;
        let settings =
            lines.take_while(|line| !line.starts_with('[')).filter(|line| !line.starts_with('#'));
        Some(
            settings
                .filter_map(|line| line.split_once('='))
                .map(|(name, value)| (name.trim().into(), value.trim().into()))
                .collect(),
        )
    };
    let mut files = own.into_iter().chain([system.join("pg_service.conf")]);
    files
        .find_map(|path| section(read_text(&path)?))
        .context("no service file defines that service")
}

/// Looks up `host:port:database:user` in a password file. `Err` says why the file was passed over.
pub fn password_in(path: &Path, wanted: [&str; 4]) -> Result<Option<String>> {
    if path.metadata().is_ok_and(|file| file.permissions().mode() & 0o077 != 0) {
        bail!("{} was ignored because others can read it; chmod 600 it", path.display());
    }
    let matching = |line: &str| {
        let fields = split_escaped(line);
        let matches =
            fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| matches)
    };
    Ok(read_text(path)
        .and_then(|text| text.lines().filter(|line| !line.starts_with('#')).find_map(matching)))
}

fn split_escaped(line: &str) -> Vec<String> {
    let (mut fields, mut field) = (Vec::new(), String::new());
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => field.push(characters.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
