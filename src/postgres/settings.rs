//! A libpq URL, of which the driver understands only a part.

use std::collections::HashMap;
use std::future::poll_fn;
use std::time::Duration;

use futures_util::FutureExt;
use percent_encoding::percent_decode_str;
use tokio::sync::mpsc;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{AsyncMessage, Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::secret::Login;
use super::{sort, tls};
use crate::{Error, Result};

/// The parameters that are read here, each with the variable that libpq falls back on.
const OURS: [(&str, &str); 9] = [
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("schema", ""),
    ("pool_size", ""),
    ("notify", ""),
    ("password_file", ""),
    ("password_secret", "ROWFOLD_PASSWORD_SECRET"),
];
const FILES: [&str; 4] = ["sslrootcert", "sslcert", "sslkey", "password_file"];

#[cfg_attr(not(feature = "cli"), expect(dead_code))]
pub(crate) struct Credentials {
    pub has_password_in_url: bool,
    pub has_mode_from_environment: bool,
    /// It is read for each new connection, so that a rotation needs no restart.
    pub secret: Option<String>,
    /// The URL's parameters that name files, each with its value.
    pub files: Vec<(&'static str, String)>,
}

pub(super) struct Settings {
    config: Config,
    /// The ways to connect, in the order they are tried.
    attempts: &'static [SslMode],
    tls: MakeRustlsConnect,
    /// It is read for each new connection, since a token such as RDS's lasts only minutes.
    password_file: Option<String>,
    pub credentials: Credentials,
    /// The URL, with no user, password or parameters.
    pub database: String,
    pub schema: String,
    pub pool_size: usize,
    pub notifies: bool,
}

fn variable(name: &str) -> Option<String> {
    Some(name)
        .filter(|name| !name.is_empty())
        .and_then(|name| std::env::var(name).ok())
        .filter(|value| !value.is_empty())
}

impl Settings {
    pub fn parse(url: &str) -> Result<Self> {
        // Like the driver, this takes a `?` before the first `@` for a part of the password.
        let (url, host_start) = (url.trim(), url.trim().find('@').unwrap_or(0));
        let (base, query) = url[host_start..]
            .find('?')
            .map_or((url, ""), |at| (&url[..host_start + at], &url[host_start + at + 1..]));
        let mut ours: HashMap<_, _> =
            OURS.iter().filter_map(|(name, fallback)| Some((*name, variable(fallback)?))).collect();
        let (mut theirs, mut files) = (Vec::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').filter(|(name, _)| OURS.iter().any(|(known, _)| known == name)) {
                Some((name, value)) => {
                    let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
                    files.extend(
                        FILES.into_iter().find(|file| *file == name).map(|file| (file, value.clone())),
                    );
                    ours.insert(name, value);
                }
                None => theirs.push(pair),
            }
        }
        // The driver's own message may quote a part of the password.
        let unreadable = || {
            Error::misuse(
                "expected postgres://USER:PASSWORD@HOST:PORT/DATABASE, with odd characters percent-encoded and only known parameters",
            )
        };
        let mut config: Config = format!("{base}?{}", theirs.join("&")).parse().map_err(|_| unreadable())?;
        if base.matches('@').count() > 1 {
            return Err(unreadable());
        }
        let has_password_in_url = config.get_password().is_some();
        let has_mode_from_environment =
            ours.contains_key("sslmode") && !query.split('&').any(|pair| pair.starts_with("sslmode="));
        let secret = ours.get("password_secret").filter(|_| !has_password_in_url).cloned();
        let credentials = Credentials { has_password_in_url, has_mode_from_environment, secret, files };
        if let Some(password) = variable("PGPASSWORD").filter(|_| config.get_password().is_none()) {
            config.password(password);
        }
        // The driver sets none of these, and would wait for ever on a server that has vanished.
        config.connect_timeout(*config.get_connect_timeout().unwrap_or(&Duration::from_secs(10)));
        config.tcp_user_timeout(*config.get_tcp_user_timeout().unwrap_or(&Duration::from_secs(60)));
        config.keepalives_idle(config.get_keepalives_idle().min(Duration::from_secs(30)));
        config.application_name(config.get_application_name().unwrap_or("rowfold").to_owned());

        let mode = ours.get("sslmode").map_or("prefer", |mode| mode);
        let attempts: &[_] = match mode {
            "disable" => &[SslMode::Disable],
            "allow" => &[SslMode::Disable, SslMode::Require],
            "prefer" => &[SslMode::Prefer, SslMode::Disable],
            "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
            _ => {
                return Err(Error::misuse(
                    "sslmode is disable, allow, prefer, require, verify-ca or verify-full",
                ));
            }
        };
        let file = |name| ours.get(name).map(String::as_str);
        let tls = tls::connector(mode, file("sslrootcert"), file("sslcert").zip(file("sslkey")))?;
        let schema = ours.get("schema").map_or("rowfold", |schema| schema).to_owned();
        if !(1..=63).contains(&schema.len()) || schema.contains('\0') {
            return Err(Error::misuse("a schema's name is 1 to 63 bytes"));
        }
        let pool_size = ours
            .get("pool_size")
            .map_or(Some(16), |size| size.parse().ok())
            .filter(|size| (1..=1000).contains(size));
        let pool_size = pool_size.ok_or_else(|| Error::misuse("pool_size is 1 to 1000"))?;
        let password_file = ours.get("password_file").cloned();
        let notifies = match ours.get("notify").map(String::as_str) {
            None | Some("on") => true,
            Some("off") => false,
            Some(_) => return Err(Error::misuse("notify is `on` or `off`")),
        };
        Ok(Self {
            notifies,
            database: name_of(&config),
            config,
            attempts,
            tls,
            password_file,
            credentials,
            schema,
            pool_size,
        })
    }

    /// `notices` gets a message for a `NOTIFY` unless it has one waiting, and is closed with the connection.
    pub async fn connect(&self, notices: Option<mpsc::Sender<()>>) -> Result<Client> {
        let (mut config, mut failure) = (self.config.clone(), None);
        if let Some(path) = &self.password_file {
            let text = std::fs::read_to_string(path)
                .map_err(|error| Error::misuse(format_args!("password_file: {path}: {error}")))?;
            config.password(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']));
        }
        if let Some(secret) = &self.credentials.secret {
            // The SDK's deep types would overflow the compiler's limits in every future that may connect.
            let Login { username, password } = Login::read(secret).boxed().await?;
            if let Some(user) = username.filter(|_| config.get_user().is_none()) {
                config.user(user);
            }
            config.password(password);
        }
        for mode in self.attempts {
            let patience = *config.get_connect_timeout().unwrap_or(&Duration::MAX);
            // The driver's timeout ends once the socket is open.
            match tokio::time::timeout(
                patience.saturating_mul(2),
                config.ssl_mode(*mode).connect(self.tls.clone()),
            )
            .await
            {
                Ok(Ok((client, mut connection))) => {
                    tokio::spawn(async move {
                        while let Some(Ok(message)) =
                            poll_fn(|context| connection.poll_message(context)).await
                        {
                            if let (AsyncMessage::Notification(_), Some(notices)) = (message, &notices) {
                                let _ = notices.try_send(());
                            }
                        }
                    });
                    return Ok(client);
                }
                Ok(Err(error)) => drop(failure.get_or_insert(sort(error))),
                Err(_) => break,
            }
        }
        Err(failure.unwrap_or_else(|| Error::unavailable("no answer")).context(&self.database))
    }
}

fn name_of(config: &Config) -> String {
    let host = match config.get_hosts().first() {
        Some(Host::Tcp(name)) => name.clone(),
        #[cfg(unix)]
        Some(Host::Unix(folder)) => folder.display().to_string(),
        None => config.get_hostaddrs().first().map(ToString::to_string).unwrap_or_default(),
    };
    let database = config.get_dbname().or(config.get_user()).unwrap_or_default();
    format!("postgres://{host}:{}/{database}", config.get_ports().first().unwrap_or(&5432))
}
