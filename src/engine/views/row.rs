//! A view's row, open for shares to be added and retracted.

use crate::engine::format;
use crate::engine::work::Stamp;
use crate::projection::{Closed, Spot, Tally, ViewDef};
use crate::store::{Address, Record};
use crate::{Error, ErrorKind, Item, Result, Text, Value};

pub(crate) struct OpenRow<'a> {
    view: &'a ViewDef,
    /// `None` if the row is one item's alone.
    tally: Option<Box<dyn Tally + 'a>>,
    whole: Option<&'a Item>,
    items: u64,
    /// How many of the shares that it was opened with are still in it.
    retractable: u64,
}

/// What a row holds, apart from its history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Contents {
    pub columns: Item,
    /// How many source items feed it.
    pub items: u64,
    pub state: Value,
}

impl Contents {
    /// `None` for a record that is no row of this generation: a stamp, or what a dropped view left.
    pub fn of(
        view: &ViewDef,
        generation: u64,
        address: &Address,
        record: Option<&Record>,
    ) -> Result<Option<Self>> {
        Ok(stored(view, generation, address, record)?.map(|record| Self {
            columns: record.columns.clone(),
            items: record.meta.count("items").unwrap_or(0),
            state: record.meta.get("state").cloned().unwrap_or_default(),
        }))
    }

    pub fn into_record(
        self,
        view: &ViewDef,
        generation: u64,
        before: Option<&Record>,
        stamp: Stamp,
    ) -> Record {
        let before = before.filter(|record| record.meta.count("generation") == Some(generation));
        let [writes, created] = format::history(before, false, stamp);
        let fields = [
            ("generation", generation.into()),
            ("items", self.items.into()),
            ("state", self.state),
            writes,
            created,
        ];
        format::record(stamp, view.name.clone(), self.columns, fields)
    }
}

fn stored<'r>(
    view: &ViewDef,
    generation: u64,
    address: &Address,
    record: Option<&'r Record>,
) -> Result<Option<&'r Record>> {
    let Some(record) = record else { return Ok(None) };
    format::check_owner(address, record, &view.name)?;
    match (format::check(address, record), record.meta.count("generation")) {
        (Err(error), _) if error.kind() != ErrorKind::Damaged => Err(error),
        (_, Some(newer)) if newer > generation => Err(Error::new(
            ErrorKind::Contended,
            "the view has been dropped and added again since this worker started",
        )),
        (Ok(()), Some(same)) if same == generation => Ok(Some(record)),
        _ => Ok(None),
    }
}

impl<'a> OpenRow<'a> {
    pub fn open(
        view: &'a ViewDef,
        generation: u64,
        key: &[Value],
        address: &Address,
        record: Option<&Record>,
    ) -> Result<Self> {
        let record = stored(view, generation, address, record)?;
        let items = record.and_then(|record| record.meta.count("items")).unwrap_or(0);
        let contents =
            record.map(|record| (&record.columns, record.meta.get("state").unwrap_or(&Value::Null)));
        let tally = view.logic.open(key, contents.filter(|_| items > 0));
        let tally = tally
            .map_err(|error| Error::damaged(format_args!("`{address}`: {error}; run `rowfold repair`")))?;
        Ok(Self { view, tally, whole: None, items, retractable: items })
    }

    pub fn empty(view: &'a ViewDef, key: &[Value]) -> Result<Self> {
        Ok(Self { view, tally: view.logic.open(key, None)?, whole: None, items: 0, retractable: 0 })
    }

    pub fn is_of(&self, view: &ViewDef) -> bool {
        std::ptr::eq(self.view, view)
    }

    pub fn add(&mut self, payload: &[u8], id: u64, whole: Option<&'a Item>) -> Result<()> {
        match &mut self.tally {
            Some(tally) => tally.add(payload, id).map(|()| self.items += 1),
            None => {
                (self.whole, self.items) = (whole, 1);
                Ok(())
            }
        }
    }

    /// Gives false if the share is not in the row, which means that the row has been damaged.
    pub fn retract(&mut self, payload: &[u8], id: u64) -> Result<bool> {
        let Some(tally) = &mut self.tally else {
            // Such a row is replaced or removed whole, so nothing can be left wrong.
            self.items = u64::from(self.whole.is_some());
            return Ok(true);
        };
        let was_in = self.retractable > 0 && tally.retract(payload, id)?;
        self.retractable -= u64::from(was_in);
        self.items -= u64::from(was_in);
        Ok(was_in)
    }

    pub fn shelves(&self) -> Vec<(u32, bool)> {
        self.tally.as_ref().map(|tally| tally.shelves()).unwrap_or_default()
    }

    pub fn refill(&mut self, shelf: u32, members: Vec<(Text, Item)>, is_all: bool) -> bool {
        self.tally.as_mut().is_some_and(|tally| tally.refill(shelf, members, is_all))
    }

    /// What the row holds, or `None` if it goes away, and what becomes of its annex.
    pub fn close(self, counts: &dyn Fn(&Spot) -> u64) -> Result<(Option<Contents>, Closed)> {
        let stays = self.items > 0 || self.view.always_has_row;
        let mut closed = match self.tally {
            _ if !stays && !self.view.has_annex => return Ok(Default::default()),
            Some(tally) => tally.close(counts)?,
            None => Closed { columns: self.whole.cloned().unwrap_or_default(), ..Closed::default() },
        };
        if !stays {
            return Ok((None, Closed { columns: Item::new(), is_dry: false, ..closed }));
        }
        closed.columns.check_storable()?;
        Ok((
            Some(Contents {
                columns: closed.columns.clone(),
                items: self.items,
                state: std::mem::take(&mut closed.state),
            }),
            closed,
        ))
    }
}
