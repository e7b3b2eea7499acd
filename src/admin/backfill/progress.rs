//! How far each step of a backfill has got. Every stage has records of its own, whichever stages it is filled with.

use serde::{Deserialize, Serialize};

use crate::app::Target;
use crate::records::{Cursor, Listed, Records, format};
use crate::registry::{Flag, Registry, SeenFlag};
use crate::store::{Address, Expect, Segment, Token, Write};
use crate::{Result, Text};

/// A fold, or a stage of a view, that is to be filled.
pub(super) struct Stage {
    pub name: Text,
    /// Its name in the catalog.
    pub listed_as: Text,
    pub target: Target,
    pub generation: u64,
    /// Its flag as it was before anything was read.
    pub incomplete: Vec<SeenFlag>,
    /// The flags that the administrator has agreed to clear as well.
    pub accepted: Vec<SeenFlag>,
}

/// It holds for one source and one raising of the health flag. After a later one, changes may have been
/// missed for items that were done already.
#[derive(Serialize, Deserialize)]
struct Progress {
    source: String,
    #[serde(rename = "mark")]
    flag: String,
    cursors: Vec<Cursor>,
    done: u64,
}

/// One step, for the stages that have got equally far in it. They share its reads.
pub(super) struct Pass<'a> {
    pub stages: Vec<&'a Stage>,
    /// The sort key of its records.
    step: String,
    source: String,
    pub cursors: Vec<Cursor>,
    pub done: u64,
}

pub(in crate::admin) fn progress_partition(generation: u64) -> String {
    format!("backfill#{generation}")
}

/// The name of a segment's scan, as a step.
pub(super) fn scan_step(Segment { index, total }: Segment) -> String {
    format!("{index}/{total}")
}

/// How many items or streams an unfinished backfill has done, in all its segments.
pub(in crate::admin) async fn done_so_far(
    records: &Records,
    registry: &Registry,
    generation: u64,
) -> Result<Option<u64>> {
    let saved = records.whole_partition(&progress_partition(generation)).await?;
    if saved.is_empty() {
        return Ok(None);
    }
    let flags = registry.flags(generation, &[Flag::Incomplete]).await?;
    Ok(current(&saved, &flags).map(|(_, progress)| progress.done).reduce(u64::saturating_add))
}

/// Those of these records that hold for the flag as it was read, by their steps. One that cannot be read
/// counts as no progress.
fn current<'a>(
    saved: &'a [Listed],
    flags: &[SeenFlag],
) -> impl Iterator<Item = (&'a str, Progress)> + use<'a> {
    let flag = fingerprint(flags);
    let readable = saved.iter().filter_map(|(address, record)| {
        Some((&*address.sk, format::decode::<Progress>(address, record).ok()?))
    });
    readable.filter(move |(_, progress)| progress.flag == flag)
}

/// Tells one raising of a flag from another. It is stored, so its form must not change.
pub(super) fn fingerprint(flags: &[SeenFlag]) -> String {
    let one = |flag: &SeenFlag| match flag.unchanged {
        Expect::Token(Token(token)) => format!("Token(Token({token}))"),
        Expect::Absent | Expect::Anything => "Absent".into(),
    };
    format!("[{}]", Vec::from_iter(flags.iter().map(one)).join(", "))
}

fn have_ended(cursors: &[Cursor]) -> bool {
    cursors.iter().all(|cursor| *cursor == Cursor::End)
}

impl Stage {
    /// Its place among the app's views, unless it is a fold.
    pub fn view(&self) -> Option<usize> {
        if let Target::View(view) = self.target { Some(view) } else { None }
    }

    /// The token of the commit that raised its flag, if that was raised.
    pub fn raised_by(&self) -> Option<u64> {
        match self.incomplete.iter().find(|seen| seen.raised().is_some())?.unchanged {
            Expect::Token(Token(token)) => Some(token),
            Expect::Absent | Expect::Anything => None,
        }
    }

    pub async fn saved(&self, records: &Records) -> Result<Vec<Listed>> {
        records.whole_partition(&progress_partition(self.generation)).await
    }

    /// How many of `total` segments have not been through this source.
    pub async fn unfinished_segments(&self, records: &Records, source: &str, total: u32) -> Result<u32> {
        let (saved, of_total) = (self.saved(records).await?, format!("/{total}"));
        let finished = current(&saved, &self.incomplete).filter(|(step, progress)| {
            step.ends_with(&of_total) && progress.source == source && have_ended(&progress.cursors)
        });
        Ok(total.saturating_sub(finished.count() as u32))
    }

    pub async fn remove_progress(&self, records: &Records) -> Result<()> {
        let saved = self.saved(records).await?.into_iter();
        let deletes = saved.map(|(address, record)| Write::delete(address, Expect::Token(record.token)));
        records.commit_each(deletes.collect(), records.stamp().token).await.map(drop)
    }

    fn address(&self, step: &str) -> Address {
        Address::state(progress_partition(self.generation), step)
    }
}

impl<'a> Pass<'a> {
    /// The passes that take these stages on from where each has stopped. Stages at different places cannot
    /// share one: cursors have no order, so neither is known to be behind the other.
    pub async fn resumed(
        records: &Records,
        stages: &[&'a Stage],
        step: &str,
        source: &str,
        cursors: usize,
    ) -> Result<Vec<Self>> {
        let addresses = Vec::from_iter(stages.iter().map(|stage| stage.address(step)));
        let mut passes = Vec::<Self>::new();
        for ((stage, address), record) in stages.iter().zip(&addresses).zip(records.get(&addresses).await?) {
            let saved = record.map(|record| format::decode::<Progress>(address, &record)).transpose()?;
            let saved = saved.filter(|saved| {
                (&*saved.source, &saved.flag, saved.cursors.len())
                    == (source, &fingerprint(&stage.incomplete), cursors)
            });
            let (cursors, done) =
                saved.map_or((vec![Cursor::Start; cursors], 0), |saved| (saved.cursors, saved.done));
            match passes.iter_mut().find(|pass| pass.cursors == cursors) {
                Some(pass) => pass.stages.push(stage),
                None => passes.push(Self {
                    stages: vec![stage],
                    step: step.into(),
                    source: source.into(),
                    cursors,
                    done,
                }),
            }
        }
        Ok(passes)
    }

    pub fn has_ended(&self) -> bool {
        have_ended(&self.cursors)
    }

    /// The records go in one commit where they fit, so that a kill does not part the stages.
    pub async fn save(&self, records: &Records) -> Result<()> {
        for stages in self.stages.chunks(records.store.limits().commit_writes) {
            let stamp = records.stamp();
            let write = |stage: &&Stage| {
                let progress = Progress {
                    source: self.source.clone(),
                    flag: fingerprint(&stage.incomplete),
                    cursors: self.cursors.clone(),
                    done: self.done,
                };
                Ok(Write::set(stage.address(&self.step), Some(format::encode(stamp, "backfill", &progress)?)))
            };
            records.overwrite(&stages.iter().map(write).collect::<Result<Vec<_>>>()?).await?;
        }
        Ok(())
    }
}
