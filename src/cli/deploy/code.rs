//! The function's zip, and its place in S3.

use std::collections::BTreeMap;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_s3::types::CreateBucketConfiguration;
use zip::write::SimpleFileOptions;

use super::problem::{Problems, Result};
use crate::cli::args::{FunctionCode, Options};
use crate::value::{hex_hash, name_of};
use crate::{App, aws};

/// Amazon Linux 2023, under the `provided.al2023` runtime, has glibc 2.34.
const LAMBDA_GLIBC_MINOR: u32 = 34;
const EXECUTABLE: &str = "bootstrap";
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(15 * 60);

pub(super) struct Code {
    /// By their names in the zip.
    files: BTreeMap<String, Vec<u8>>,
    pub architecture: &'static str,
}

/// Where a zip goes.
pub(super) struct Place {
    pub bucket: String,
    pub key: String,
    account: String,
    may_create_bucket: bool,
}

/// The function for SQL views, where the npm and PyPI packages put it.
fn installed(architecture: &str) -> Result<PathBuf> {
    let program = std::env::current_exe().and_then(std::fs::canonicalize).map_err(Problems::new)?;
    let prefix = program.ancestors().nth(2).unwrap_or(Path::new("/"));
    let path = prefix.join(format!("share/rowfold/bootstrap-{architecture}"));
    if !path.exists() {
        return Err(Problems::new(format_args!(
            "this installation has no function for {architecture} at {}. Give one with --binary, such as `bootstrap` from a release's zip",
            path.display()
        )));
    }
    Ok(path)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path)
        .map_err(|error| Problems::new(format_args!("cannot read {}: {error}", path.display())))
}

impl Code {
    /// `architecture` applies unless the options choose one.
    pub fn for_app(
        app: &App,
        options: &Options,
        function: &FunctionCode,
        architecture: &str,
    ) -> Result<Self> {
        let binary = match &function.binary {
            Some(binary) => binary.clone(),
            None if !app.is_empty() => {
                return Err(Problems::new(
                    "this program has projections of its own; give its function with --binary",
                ));
            }
            None => installed(if function.arm64 { "arm64" } else { architecture })?,
        };
        let views = options.views.as_ref().filter(|path| !path.is_empty()).map(Path::new);
        Self::read(&binary, views.or(app.is_empty().then_some(Path::new("views.sql"))))
    }

    fn read(binary: &Path, views: Option<&Path>) -> Result<Self> {
        let (executable, name) = (read(binary)?, binary.display());
        let architecture = match executable.strip_prefix(b"\x7fELF").map(|header| header.get(14..16)) {
            Some(Some([0x3e, 0])) => "x86_64",
            Some(Some([0xb7, 0])) => "arm64",
            Some(_) => {
                return Err(Problems::new(format_args!("{name} is built for neither x86_64 nor arm64")));
            }
            None => {
                return Err(Problems::new(format_args!(
                    "{name} is not a Linux executable; build it with cargo-lambda"
                )));
            }
        };
        let versions = regex::bytes::Regex::new(r"GLIBC_2\.([0-9]+)").map_err(Problems::new)?;
        let minors = versions
            .captures_iter(&executable)
            .filter_map(|found| str::from_utf8(&found[1]).ok()?.parse().ok());
        if let Some(newest) = minors.max().filter(|newest: &u32| *newest > LAMBDA_GLIBC_MINOR) {
            crate::cli::output::tell(
                "warning",
                format_args!(
                    "{name} asks for glibc 2.{newest} and Lambda has 2.{LAMBDA_GLIBC_MINOR}; build it with cargo-lambda"
                ),
            );
        }
        let sql = views.map(read).transpose()?.map(|sql| ("views.sql".into(), sql));
        Ok(Self { files: sql.into_iter().chain([(EXECUTABLE.into(), executable)]).collect(), architecture })
    }

    /// Adds a file under its own name. The function runs in the folder that has it.
    pub fn include(&mut self, path: &Path) -> Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match self.files.insert(name.to_string(), read(path)?) {
            None => Ok(()),
            Some(_) => Err(Problems::new(format_args!("the zip has a file named `{name}` already"))),
        }
    }

    /// It comes from the contents, so that a deploy of the same code changes nothing.
    pub fn digest(&self) -> String {
        let parts = self.files.iter().flat_map(|(name, content)| [name.clone(), hex_hash(content)]);
        name_of(&Vec::from_iter(Vec::from_iter(parts).iter().map(String::as_str)))
    }

    pub async fn place(&self, config: &SdkConfig, stack: &str, bucket: Option<&str>) -> Result<Place> {
        let caller = aws_sdk_sts::Client::new(config).get_caller_identity().send().await;
        let account =
            caller.map_err(|failure| aws::error("your account", &failure))?.account.unwrap_or_default();
        let region = config.region().map_or("", AsRef::as_ref);
        Ok(Place {
            bucket: bucket.map_or_else(|| format!("rowfold-code-{account}-{region}"), Into::into),
            key: format!("{stack}/{}.zip", self.digest()),
            account,
            may_create_bucket: bucket.is_none(),
        })
    }

    fn zip(&self) -> zip::result::ZipResult<Vec<u8>> {
        let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for (name, content) in &self.files {
            let mode = if name == EXECUTABLE { 0o755 } else { 0o644 };
            archive.start_file(
                name,
                SimpleFileOptions::default().system(zip::System::Unix).unix_permissions(mode),
            )?;
            archive.write_all(content)?;
        }
        Ok(archive.finish()?.into_inner())
    }

    /// The file appears whole or not at all, since a later run takes it as it is.
    pub fn save(&self, path: &Path) -> std::io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        file.write_all(&self.zip()?)?;
        Ok(file.persist(path).map(drop)?)
    }

    pub async fn upload(&self, config: &SdkConfig, place: &Place) -> Result<()> {
        let timeouts =
            TimeoutConfig::builder().operation_timeout(UPLOAD_TIMEOUT).disable_operation_attempt_timeout();
        // An emulator has no name for each bucket.
        let settings =
            aws_sdk_s3::config::Builder::from(config).force_path_style(config.endpoint_url().is_some());
        let (s3, bucket) =
            (aws_sdk_s3::Client::from_conf(settings.timeout_config(timeouts.build()).build()), &place.bucket);
        if place.may_create_bucket {
            // S3 refuses to be told of its first region.
            let region = config.region().map(AsRef::<str>::as_ref).filter(|region| *region != "us-east-1");
            let location = region.map(|region| {
                CreateBucketConfiguration::builder().location_constraint(region.into()).build()
            });
            if let Err(failure) =
                s3.create_bucket().bucket(bucket).set_create_bucket_configuration(location).send().await
                && failure.code() != Some("BucketAlreadyOwnedByYou")
            {
                return Err(aws::error(format_args!("bucket `{bucket}`"), &failure).into());
            }
        }
        // Anyone could have taken a bucket name that is this easy to guess.
        let put = s3.put_object().bucket(bucket).key(&place.key).expected_bucket_owner(&place.account);
        match put.body(self.zip().map_err(Problems::new)?.into()).send().await {
            Ok(_) => Ok(()),
            Err(failure) if failure.code() == Some("PermanentRedirect") => {
                let region = config.region().map_or("", AsRef::as_ref);
                Err(Problems::new(format_args!(
                    "bucket `{bucket}` is in another region, and must be in {region}"
                )))
            }
            Err(failure) => Err(aws::error(format_args!("bucket `{bucket}`"), &failure).into()),
        }
    }
}
