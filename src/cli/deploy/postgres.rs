//! What a function needs to reach a Postgres store: a secret, a root certificate, and a place in a VPC.

use std::path::Path;

use aws_config::SdkConfig;

use super::code::Code;
use super::problem::{Problems, Result};
use super::template::{Parameters, members};
use crate::aws;
use crate::cli::args::Deploy;
use crate::cli::check;
use crate::cli::output::tell;
use crate::config::Config;
use crate::postgres::Credentials;

/// Puts the root certificate into the zip, and refuses what the function could not use or should not show.
pub(super) fn pack(credentials: &Credentials, code: &mut Code) -> Result<()> {
    let cure = "keep the password in Secrets Manager, and name it with password_secret=NAME";
    if credentials.has_password_in_url {
        return Err(Problems::new(format_args!(
            "--store has a password, which anyone who can see the stack could read; {cure}"
        )));
    }
    if credentials.has_mode_from_environment {
        return Err(Problems::new("--store: the function does not get PGSSLMODE; put sslmode in the URL"));
    }
    for (parameter, path) in &credentials.files {
        match (*parameter, Path::new(path)) {
            ("sslrootcert", _) if path == "system" => {}
            ("sslrootcert", file) if file.file_name() == Some(file.as_os_str()) => code.include(file)?,
            ("sslrootcert", _) => {
                return Err(Problems::new(
                    "--store: put the file of sslrootcert in this folder, and give just its name. It goes into the function's zip",
                ));
            }
            _ => {
                return Err(Problems::new(format_args!(
                    "--store: the function cannot read this machine's {parameter}; {cure}"
                )));
            }
        }
    }
    Ok(())
}

/// The secret's ARN, and its KMS key if it has one. A policy takes no other name for it.
/// A stack keeps its secret unless it is given another.
pub(super) async fn find_secret(
    config: &SdkConfig,
    credentials: &Credentials,
    previous: &Parameters,
) -> Result<Option<(String, Option<String>)>> {
    let Some(secret) = credentials.secret.as_deref().or(members(previous, "SecretArn").next()) else {
        tell("warning", "--store has no password_secret, so the function will log in with no password");
        return Ok(None);
    };
    let found = aws_sdk_secretsmanager::Client::new(config).describe_secret().secret_id(secret).send().await;
    let found = found.map_err(|failure| aws::error(format_args!("secret `{secret}`"), &failure))?;
    Ok(Some((found.arn.unwrap_or_default(), found.kms_key_id.filter(|key| !key.is_empty()))))
}

/// The function's subnets and security groups. Each stays as it was unless it is given.
pub(super) fn network(deploy: &Deploy, previous: &Parameters) -> Result<Parameters> {
    let given = [("SubnetIds", &deploy.subnets), ("SecurityGroupIds", &deploy.security_groups)];
    let network = Parameters::from_iter(given.map(|(name, list)| {
        (name.to_owned(), list.as_ref().or(previous.get(name)).cloned().unwrap_or_default())
    }));
    let has = |name| members(&network, name).next().is_some();
    if has("SubnetIds") && !has("SecurityGroupIds") {
        return Err(Problems::new("--subnets needs --security-groups too"));
    }
    if deploy.security_groups.is_some() && has("SecurityGroupIds") && !has("SubnetIds") {
        return Err(Problems::new("--security-groups needs --subnets too"));
    }
    Ok(network)
}

/// Whether the store exists, or `None` for a database in a VPC that this machine cannot reach.
pub(super) async fn store_exists(config: &Config, network: &Parameters) -> Result<Option<bool>> {
    let is_private = config.store.table().is_none() && members(network, "SubnetIds").next().is_some();
    match check::store_exists(config).await {
        Err(error) if is_private && error.is_transient() => {
            tell(
                "warning",
                format_args!(
                    "this machine cannot reach the store ({error}). The views are not checked against it, and the function sets it up"
                ),
            );
            Ok(None)
        }
        found => Ok(Some(found?)),
    }
}
