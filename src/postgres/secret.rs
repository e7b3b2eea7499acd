//! A login that is kept in AWS Secrets Manager.

use serde::Deserialize;

use crate::{Error, Result};

/// The form in which RDS keeps one.
#[derive(Deserialize)]
pub(super) struct Login {
    pub username: Option<String>,
    pub password: String,
}

impl Login {
    /// A secret that is no JSON object is the password itself.
    pub async fn read(secret: &str) -> Result<Self> {
        let text = text_of(secret).await?;
        if serde_json::from_str::<serde_json::Map<_, _>>(&text).is_err() {
            return Ok(Self { username: None, password: text.trim_end_matches(['\r', '\n']).into() });
        }
        // The parser's own message could quote the secret.
        serde_json::from_str(&text).map_err(|_| {
            Error::misuse(format_args!("secret `{secret}` is a JSON object, and needs a string `password`"))
        })
    }
}

#[cfg(feature = "secrets-manager")]
async fn text_of(secret: &str) -> Result<String> {
    let client = aws_sdk_secretsmanager::Client::new(&crate::aws::config().await?);
    let reply = client.get_secret_value().secret_id(secret).send().await;
    let reply = reply.map_err(|failure| crate::aws::error(format_args!("secret `{secret}`"), &failure))?;
    reply.secret_string.ok_or_else(|| Error::misuse(format_args!("secret `{secret}` is binary, not text")))
}

#[cfg(not(feature = "secrets-manager"))]
async fn text_of(_: &str) -> Result<String> {
    Err(Error::misuse("password_secret needs a build with the feature `secrets-manager`"))
}
