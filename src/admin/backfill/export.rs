//! A full export of a DynamoDB table, read by its manifest from a folder or from S3.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use md5::{Digest, Md5};
use serde::Deserialize;

use crate::records::Cursor;
use crate::registry::FlagRecord;
use crate::source::SourceItem;
use crate::store::Segment;
use crate::{Error, Item, Result, aws};

/// A page ends at about this size, so that large items cannot fill memory.
const PAGE_BYTES: usize = 4 << 20;

const SUMMARY: &str = "manifest-summary.json";
const FILES: &str = "manifest-files.json";
/// An item is at most 400 KB, and escaping can make it six times that.
const MAX_LINE: u64 = 4 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    export_arn: String,
    table_arn: String,
    export_time: Option<String>,
    export_type: Option<String>,
    export_from_time: Option<String>,
    output_format: Option<String>,
    item_count: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DataFile {
    item_count: u64,
    md5_checksum: String,
    data_file_s3_key: String,
}

/// The folder that holds the manifests.
enum Place {
    Folder(PathBuf),
    S3 { client: aws_sdk_s3::Client, bucket: String, prefix: String },
}

pub(crate) struct Export {
    pub id: String,
    /// The real name of its table.
    pub table: String,
    pub time: Timestamp,
    place: Place,
    key_names: Vec<String>,
    files: Vec<DataFile>,
    open: Option<Lines>,
}

/// A data file whose checksum has been verified.
struct Lines {
    name: String,
    reader: Box<dyn BufRead + Send + Sync>,
    count: u64,
}

impl Place {
    async fn new(location: &str) -> Result<Self> {
        let location = location.strip_suffix(SUMMARY).or(location.strip_suffix(FILES)).unwrap_or(location);
        let Some(rest) = location.strip_prefix("s3://") else { return Ok(Self::Folder(location.into())) };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let config = aws::config().await?;
        // An emulator has no name for each bucket.
        let settings =
            aws_sdk_s3::config::Builder::from(&config).force_path_style(config.endpoint_url().is_some());
        let prefix =
            prefix.split('/').filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect();
        Ok(Self::S3 {
            client: aws_sdk_s3::Client::from_conf(settings.build()),
            bucket: bucket.into(),
            prefix,
        })
    }

    fn name(&self, file: &str) -> String {
        match self {
            Self::Folder(folder) => folder.join(file).display().to_string(),
            Self::S3 { bucket, prefix, .. } => format!("s3://{bucket}/{prefix}{file}"),
        }
    }

    fn fault(&self, file: &str, cause: impl std::fmt::Display) -> Error {
        Error::input(format_args!("{}: {cause}", self.name(file)))
    }

    async fn fetch(&self, file: &str) -> Result<File> {
        let (client, bucket, prefix) = match self {
            Self::Folder(folder) => {
                return File::open(folder.join(file)).map_err(|error| self.fault(file, error));
            }
            Self::S3 { client, bucket, prefix } => (client, bucket, prefix),
        };
        let reply = client.get_object().bucket(bucket).key(format!("{prefix}{file}")).send().await;
        let mut body = reply.map_err(|failure| aws::error(self.name(file), &failure))?.body;
        let mut copy = tempfile::tempfile().map_err(|error| self.fault(file, error))?;
        while let Some(bytes) =
            body.try_next().await.map_err(|error| Error::unavailable(self.fault(file, error)))?
        {
            copy.write_all(&bytes).map_err(|error| self.fault(file, error))?;
        }
        copy.rewind().map(|()| copy).map_err(|error| self.fault(file, error))
    }

    async fn manifest<T: serde::de::DeserializeOwned>(&self, file: &str) -> Result<Vec<T>> {
        let text = crate::value::utf8(self.fetch(file).await?).map_err(|error| self.fault(file, error))?;
        let values = serde_json::Deserializer::from_reader(BufReader::new(text)).into_iter();
        values.collect::<Result<_, _>>().map_err(|error| self.fault(file, error))
    }
}

impl Export {
    /// Whether a path is meant as an export's.
    pub fn is_at(location: &str) -> bool {
        location.starts_with("s3://")
            || location.ends_with(SUMMARY)
            || Path::new(location).join(SUMMARY).exists()
    }

    /// With `table`, an export of any other is refused.
    pub async fn open(location: &str, table: Option<&str>, key_names: Vec<String>) -> Result<Self> {
        let place = Place::new(location).await?;
        let hint = |error: Error| {
            Error::new(
                error.kind(),
                format_args!("{error}; give the export's own folder, which holds {SUMMARY}"),
            )
        };
        let summary: Summary = place
            .manifest(SUMMARY)
            .await
            .map_err(hint)?
            .pop()
            .ok_or_else(|| place.fault(SUMMARY, "it is empty"))?;
        let refuse = |reason: &str| Err(place.fault(SUMMARY, reason));
        if summary.export_from_time.is_some() || summary.export_type.is_some_and(|kind| kind != "FULL_EXPORT")
        {
            return refuse(
                "this is an incremental export, which lacks the items that did not change; make a full one",
            );
        }
        if summary.output_format.is_some_and(|format| format != "DYNAMODB_JSON") {
            return refuse("only the format DYNAMODB_JSON can be read; export again in that");
        }
        let exported = crate::feed::split_arn(&summary.table_arn).0;
        if let Some((other, table)) = exported.zip(table).filter(|(exported, table)| exported != table) {
            return refuse(&format!(
                "this is an export of `{other}`, and the view reads `{table}`; bind it with --source"
            ));
        }
        let Some(time) = summary.export_time.and_then(|time| time.parse().ok()) else {
            return refuse("it has no exportTime");
        };
        let files: Vec<DataFile> = place.manifest(FILES).await?;
        let listed = files.iter().fold(0_u64, |sum, file| sum.saturating_add(file.item_count));
        if let Some(count) = summary.item_count.filter(|count| *count != listed) {
            return Err(
                place.fault(FILES, format_args!("it lists {listed} items, and the summary says {count}"))
            );
        }
        let table = exported.unwrap_or_default().into();
        Ok(Self { id: summary.export_arn, table, time, place, key_names, files, open: None })
    }

    /// Changes from before a view was added, or from before it missed some, may never come by the
    /// feed. The export must have them. `added` is in epoch milliseconds.
    pub fn check_age<'a>(&self, added: u64, flags: impl Iterator<Item = &'a FlagRecord>) -> Result<()> {
        let flags = flags.map(|flag| (flag.at, format!("the view was marked, because {}", flag.reason)));
        let (at, what) = flags
            .chain([(added.cast_signed(), "the view was added".into())])
            .max_by_key(|(at, _)| *at)
            .unwrap_or_default();
        if self.time.as_millisecond() > at {
            return Ok(());
        }
        Err(Error::misuse(format_args!(
            "the export is too old: it shows the table at {}, and at {} {what}. Changes between the two would be \
             missed; export again, or leave out --from to scan the table",
            self.time,
            Timestamp::from_millisecond(at).unwrap_or_default(),
        )))
    }

    /// A segment takes whole files. The cursor is a file's index and how many of its items are done.
    pub async fn next_page(
        &mut self,
        segment: Segment,
        cursor: &mut Cursor,
        most: usize,
    ) -> Result<Vec<SourceItem>> {
        let at = cursor.position().flatten().and_then(|at| serde_json::from_str(at).ok());
        let (index, done): (usize, u64) = at.unwrap_or((segment.index as usize, 0));
        let Some(file) = self.files.get(index) else {
            *cursor = Cursor::End;
            return Ok(Vec::new());
        };
        let mut lines = match self.open.take() {
            Some(lines) => lines,
            None => self.verified(file).await?,
        };
        let (mut items, mut bytes, mut has_ended) = (Vec::new(), 0, false);
        while items.len() < most && bytes < PAGE_BYTES && !has_ended {
            match lines.next_item(&self.key_names)? {
                Some(_) if lines.count <= done => {}
                Some(found) => {
                    bytes += found.item.size();
                    items.push(found);
                }
                None => has_ended = true,
            }
        }
        if has_ended && lines.count != file.item_count {
            return Err(Error::input(format_args!(
                "{}: it has {} items, and the manifest says {}",
                lines.name, lines.count, file.item_count
            )));
        }
        let next = if has_ended { (index + segment.total as usize, 0) } else { (index, lines.count) };
        (*cursor, self.open) =
            (Cursor::At(serde_json::json!(next).to_string()), (!has_ended).then_some(lines));
        Ok(items)
    }

    async fn verified(&self, listed: &DataFile) -> Result<Lines> {
        let name = format!("data/{}", listed.data_file_s3_key.rsplit(['/', '\\']).next().unwrap_or_default());
        let mut file = self.place.fetch(&name).await?;
        if BASE64_STANDARD.encode(md5(&mut file).map_err(|error| self.place.fault(&name, error))?)
            != listed.md5_checksum
        {
            return Err(self
                .place
                .fault(&name, "its checksum is not the manifest's; copy it again, still compressed"));
        }
        let reader = Box::new(BufReader::new(flate2::read::MultiGzDecoder::new(file)));
        Ok(Lines { name: self.place.name(&name), reader, count: 0 })
    }
}

fn md5(file: &mut File) -> io::Result<Vec<u8>> {
    let (mut hash, mut buffer) = (Md5::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return file.rewind().map(|()| hash.finalize().to_vec()),
            read => hash.update(&buffer[..read]),
        }
    }
}

impl Lines {
    fn next_item(&mut self, key_names: &[String]) -> Result<Option<SourceItem>> {
        #[derive(Deserialize)]
        struct Line<'a> {
            #[serde(rename = "Item", borrow)]
            item: &'a serde_json::value::RawValue,
        }
        let mut text = String::new();
        let mut read = || {
            while text.trim().is_empty() {
                if (&mut self.reader).take(MAX_LINE).read_line(&mut text).map_err(Error::input)? == 0 {
                    return Ok(None);
                }
            }
            let line: Line<'_> = serde_json::from_str(&text).map_err(Error::input)?;
            let item = SourceItem::new(Item::from_typed_json(line.item.get())?, key_names);
            item.map(Some).ok_or_else(|| Error::input("it lacks the table's key"))
        };
        let item =
            read().map_err(|error| error.context(format_args!("{}: item {}", self.name, self.count + 1)))?;
        self.count += u64::from(item.is_some());
        Ok(item)
    }
}
