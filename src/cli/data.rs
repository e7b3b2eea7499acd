//! The data that `dev` and `why --data` run the views over. It is kept as it was read, since the SQL decides what it means.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use crate::admin::Export;
use crate::cli::output::counted;
use crate::cli::scratch::Scratch;
use crate::feed::files;
use crate::feed::sample::{self, Sample};
use crate::records::Cursor;
use crate::store::Segment;
use crate::value::Map;
use crate::{ChangeKind, Error, Input, Result, Text};

/// How many records or items are taken in all. Each save of the SQL runs the views over all of them.
pub(super) const MOST_SAMPLES: usize = 100_000;

#[derive(Default)]
pub(super) struct Data {
    pub parts: Vec<Part>,
    /// Whether there was more than the limit.
    pub is_cut_short: bool,
    /// The table of all the files, as views call it.
    pub table: Option<String>,
    /// The key attributes that the user has named, each with its table.
    pub keys: Vec<(String, String)>,
}

/// A file, an export, or a live table.
pub(super) struct Part {
    /// For messages.
    pub name: String,
    /// The table that its items are of, if the views read one of that name.
    pub table: String,
    /// If the table itself has told.
    pub key: Option<Vec<Text>>,
    /// Each with its line, or its number.
    pub samples: Vec<(Sample, u64)>,
}

impl Data {
    pub async fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut data = Self::default();
        for path in paths {
            match path.to_str().filter(|path| Export::is_at(path)) {
                Some(location) => data.read_export(location).await?,
                None => {
                    files::expand(&[PathBuf::from(path)])?.iter().try_for_each(|file| data.read_file(file))?
                }
            }
        }
        Ok(data)
    }

    /// What to tell the user if there was more than the limit.
    pub fn caveat(&self) -> Option<String> {
        let most = counted(MOST_SAMPLES as u64, "record");
        self.is_cut_short
            .then(|| format!("only the first {most} are taken; `rowfold replay` takes a feed of any length"))
    }

    pub fn len(&self) -> usize {
        self.parts.iter().map(|part| part.samples.len()).sum()
    }

    fn read_file(&mut self, file: &Path) -> Result<()> {
        let (name, room, mut samples) = (file.display().to_string(), MOST_SAMPLES - self.len(), Vec::new());
        let take = |sample, line| {
            self.is_cut_short |= samples.len() == room;
            samples.extend((!self.is_cut_short).then_some((sample, line)));
            if self.is_cut_short { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        files::open(file)
            .and_then(|bytes| sample::read(bytes, take))
            .map_err(|error| error.context(&name))?;
        let table = file.file_prefix().unwrap_or_default().to_string_lossy().into();
        self.parts.push(Part { name, table, key: None, samples });
        Ok(())
    }

    async fn read_export(&mut self, location: &str) -> Result<()> {
        let (mut export, mut cursor) = (Export::open(location, None, Vec::new()).await?, Cursor::Start);
        let (room, mut items) = (MOST_SAMPLES - self.len(), Vec::new());
        while cursor != Cursor::End && items.len() <= room {
            items.extend(export.next_page(Segment::WHOLE, &mut cursor, 1000).await?);
        }
        self.is_cut_short |= items.len() > room;
        let samples = items.into_iter().take(room).map(|found| Sample::Item(found.item)).zip(1..).collect();
        self.parts.push(Part { name: location.into(), table: export.table, key: None, samples });
        Ok(())
    }

    /// All of it as a stream would have it. Items come before any change to them.
    pub fn inputs(&self, scratch: &Scratch) -> Result<Vec<Input>> {
        self.keys
            .iter()
            .map(|(table, _)| table)
            .chain(&self.table)
            .try_for_each(|table| scratch.check_table(table))?;
        let (mut inputs, mut seen) = (Vec::new(), Map::<_, HashSet<_>>::default());
        for part in &self.parts {
            let is_only_records = part.samples.iter().all(|(sample, _)| matches!(sample, Sample::Record(_)));
            let (table, key) = if is_only_records {
                Default::default()
            } else {
                self.table_and_key(part, scratch).map_err(|error| error.context(&part.name))?
            };
            for (sample, line) in &part.samples {
                let at = |error: Error| error.context(format_args!("{}: line {line}", part.name));
                inputs.push(match sample.clone() {
                    Sample::Record(Input::Change(mut change))
                        if self.table.is_some() && part.key.is_none() =>
                    {
                        change.table =
                            self.table.as_ref().map(|table| scratch.engine.router.real_name(table).into());
                        change.into()
                    }
                    Sample::Record(input) => input,
                    Sample::Item(item) => {
                        let change = scratch
                            .change((&table, &key), (ChangeKind::Insert, item), (0, None))
                            .map_err(at)?;
                        // The later of the two would be taken for a repeat, and dropped without a word.
                        if !seen.entry(table.clone()).or_default().insert(change.keys.to_string()) {
                            return Err(at(Error::input(format_args!(
                                "an earlier item of `{table}` has the key {} too",
                                change.keys
                            ))));
                        }
                        change.into()
                    }
                });
            }
        }
        Ok(inputs)
    }

    fn table_and_key(&self, part: &Part, scratch: &Scratch) -> Result<(Text, Vec<Text>)> {
        let (tables, own) = (scratch.engine.app.tables(), scratch.engine.router.name_of(&part.table));
        let table: Text = match (&self.table, &tables[..]) {
            _ if part.key.is_some() => own.into(),
            (Some(table), _) => table.into(),
            (None, _) if scratch.check_table(own).is_ok() => own.into(),
            (None, [only]) if self.parts.iter().all(|other| other.table != **only) => (*only).clone(),
            (None, _) => {
                return Err(Error::input(
                    "it is not clear which table this is; name the file after one that the views read, as in orders.jsonl, or give `dev` --table",
                ));
            }
        };
        let named =
            Vec::from_iter(self.keys.iter().filter(|(of, _)| *of == table).map(|(_, name)| Text::from(name)));
        let key = part
            .key
            .clone()
            .or((!named.is_empty()).then_some(named))
            .or_else(|| scratch.declared_key(&table));
        let cure = || {
            format!(
                "the key of `{table}` is not known; give it a PRIMARY KEY in the SQL, or give `dev` --key {table}=ATTRIBUTE for each of its attributes"
            )
        };
        Ok((table.clone(), key.ok_or_else(|| Error::input(cure()))?))
    }
}
