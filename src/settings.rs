//! What flags, variables and files resolve to.

use crate::cli::StoreArgs;
use crate::duration;
use crate::lock::Key;
use crate::store::Address;
use crate::sys::{files, process, user};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

const NAMES: [&str; 6] = ["url", "namespace", "ttl", "grace", "connect-timeout", "events"];
const VARIABLES: [(&str, &str); 3] =
    [("url", "LOCKRUN_URL"), ("namespace", "LOCKRUN_NAMESPACE"), ("ttl", "LOCKRUN_TTL")];
const SYSTEM_FILE: &str = "/etc/lockrun/config.toml";
const USER_FILE: &str = ".config/lockrun/config.toml";
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Default)]
pub struct Flags {
    pub store: StoreArgs,
    pub ttl: Option<String>,
    pub grace: Option<String>,
    pub events: Option<PathBuf>,
}

pub struct Settings {
    pub address: Address,
    pub namespace: Option<String>,
    pub ttl: Duration,
    pub grace: Duration,
    pub connect_timeout: Duration,
    pub events: Option<PathBuf>,
    given: Given,
}

impl Settings {
    pub fn resolve(flags: Flags) -> Result<Self> {
        let given = Given::gather(flags)?;
        Ok(Self {
            address: given.parse("url", Address::parse)?.unwrap_or_else(Address::local),
            namespace: given
                .parse("namespace", |text| Key::check_text(text).map(|()| text.to_owned()))?,
            ttl: given.parse("ttl", parse_ttl)?.unwrap_or(Duration::from_secs(30)),
            grace: given.parse("grace", duration::parse)?.unwrap_or(Duration::from_secs(10)),
            connect_timeout: given
                .parse("connect-timeout", duration::parse_positive)?
                .unwrap_or(Duration::from_secs(10)),
            events: given.0.get("events").map(|events| PathBuf::from(&events.value)),
            given,
        })
    }

    /// The flag, variable or file that a setting came from.
    pub fn origin(&self, name: &str) -> Option<&str> {
        self.given.0.get(name).map(|setting| setting.origin.as_str())
    }

    /// Refuses the default store where nobody else could see it.
    pub fn require_shared_store(&self) -> Result<()> {
        if self.origin("url").is_none()
            && let Some(place) = isolated_place()
        {
            bail!(
                "a local lock would exclude nobody {place}; name a shared store with --url or \
                 LOCKRUN_URL, or pass --url local to insist"
            );
        }
        Ok(())
    }

    pub fn key(&self, name: &str) -> Result<Key> {
        Key::named(self.namespace.as_deref(), name).context("bad lock name")
    }

    pub fn raw_key(&self, id: &str) -> Result<Key> {
        Key::check_text(id)
            .and_then(|()| self.address.normalise_raw(id))
            .map(Key::Raw)
            .context("bad --raw-key")
    }
}

fn parse_ttl(text: &str) -> Result<Duration> {
    let ttl = duration::parse(text)?;
    ensure!((1..=7 * 86_400).contains(&ttl.as_secs()), "the lease must be from 1s to 7days");
    Ok(ttl)
}

fn isolated_place() -> Option<&'static str> {
    let is_true = |variable| std::env::var_os(variable).is_some_and(|value| value == "true");
    if process::id() == 1 {
        Some("as a container's PID 1")
    } else if is_true("GITHUB_ACTIONS") {
        Some("under GitHub Actions")
    } else if is_true("GITLAB_CI") {
        Some("under GitLab CI")
    } else {
        files::is_private_tmp("/var/tmp").then_some("in a systemd unit with PrivateTmp")
    }
}

struct Setting {
    value: OsString,
    origin: String,
}

/// The first value found for each setting.
#[derive(Default)]
struct Given(BTreeMap<&'static str, Setting>);

impl Given {
    fn gather(Flags { store, ttl, grace, events }: Flags) -> Result<Self> {
        let mut given = Self::default();
        let texts = [store.url, store.namespace, ttl, grace, store.connect_timeout]
            .map(|flag| flag.map(OsString::from));
        for (name, flag) in
            NAMES.into_iter().zip(texts.into_iter().chain([events.map(OsString::from)]))
        {
            given.offer(name, flag, || format!("--{name}"));
        }
        for (name, variable) in VARIABLES {
            given.offer(name, std::env::var_os(variable), || variable.into());
        }
        let named = store.config.or_else(|| std::env::var_os("LOCKRUN_CONFIG").map(PathBuf::from));
        let usual = [user::home().map(|home| home.join(USER_FILE)), Some(SYSTEM_FILE.into())];
        let absent = |path: &PathBuf| {
            path.symlink_metadata().is_err_and(|error| {
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
            })
        };
        for path in
            named.into_iter().chain(usual.into_iter().flatten().filter(|path| !absent(path)))
        {
            let settings = read_file(&path)
                .with_context(|| format!("cannot use the settings file \"{}\"", path.display()))?;
            for (name, value) in settings {
                given.offer(name, Some(value), || path.display().to_string());
            }
        }
        Ok(given)
    }

    fn offer(
        &mut self,
        name: &'static str,
        value: Option<OsString>,
        origin: impl FnOnce() -> String,
    ) {
        if let Some(value) = value {
            self.0.entry(name).or_insert_with(|| Setting { value, origin: origin() });
        }
    }

    fn parse<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let parse = |setting: &Setting| {
            let text = setting.value.to_str().context("it is not UTF-8");
            text.and_then(&parse).with_context(|| format!("bad {name} (from {})", setting.origin))
        };
        self.0.get(name).map(parse).transpose()
    }
}

fn read_file(path: &Path) -> Result<BTreeMap<&'static str, OsString>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is larger than 1 MiB");
    let text = str::from_utf8(&bytes).ok().context("it is not UTF-8 text; save it as UTF-8")?;
    // The parser's own report quotes the line, which may hold a password.
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = &bytes[..error.span().map_or(0, |span| span.start.min(bytes.len()))];
        let line = before.split(|&byte| byte == b'\n').count();
        anyhow!("line {line}: {}; write each setting as name = \"value\"", error.message())
    })?;
    let mut settings = BTreeMap::new();
    for (key, value) in table {
        let name = NAMES.into_iter().find(|name| name.eq_ignore_ascii_case(&key));
        let name = name.with_context(|| {
            format!("unknown setting \"{key}\"; the settings are {}", NAMES.join(", "))
        })?;
        let value = match value {
            // cron and a login shell start in different directories.
            toml::Value::String(file) if name == "events" => path.with_file_name(file).into(),
            toml::Value::String(text) => text.into(),
            toml::Value::Integer(seconds) => seconds.to_string().into(),
            toml::Value::Float(seconds) => seconds.to_string().into(),
            _ => bail!("{name} must be text in quotes"),
        };
        ensure!(settings.insert(name, value).is_none(), "{name} is set twice");
    }
    Ok(settings)
}
