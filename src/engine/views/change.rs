//! A state of one source item, with what it offers each view. Made before any I/O.

use std::ops::Range;

use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use crate::feed::{Change, Position};
use crate::projection::{Contribution, ViewDef};
use crate::store::Expect;
use crate::value::codec::{self, Reader};
use crate::{App, Error, Item, Result, Text};

pub(crate) struct ItemChange {
    /// Which of the router's tables.
    pub table: usize,
    /// The partition key of its ledger entry.
    pub entry: Text,
    pub origin: Origin,
    pub position: Position,
    /// When the item last changed, in epoch microseconds.
    pub made: Option<i64>,
    pub(in crate::engine) subject: u32,
    pub(in crate::engine) input: Option<u32>,
    /// Inputs of the same batch that this one stands for, each with whether it is a repeat of it.
    pub(in crate::engine) covers: SmallVec<[(u32, bool); 2]>,
    /// Another change may be the newer one, and there is no telling.
    pub is_in_doubt: bool,
    /// The record itself, if it may have to be parked.
    pub payload: Option<Box<Change>>,
    /// The views that have not settled yet.
    pub offers: SmallVec<[Offer; 6]>,
    /// The encoded keys, then the shares.
    bytes: Vec<u8>,
    keys_end: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Feed,
    /// A scan or an export, which fills only absent slots.
    Snapshot,
    /// No state at all, which empties only slots that have passed their retention.
    Expiry,
    /// The source is to be read after the entry, so that it is at least as new.
    Reread {
        /// The entry as it stood when the source was read.
        read_at: Option<Expect>,
        /// Whether a row that is the item's alone is written even if its slot is right.
        rewrites: bool,
    },
}

impl Origin {
    pub const REREAD: Self = Self::Reread { read_at: None, rewrites: false };
}

pub(crate) struct Offer {
    pub view: u32,
    share: Range<u32>,
    pub kind: OfferKind,
}

pub(crate) enum OfferKind {
    /// The share says it all. It is empty if the item is not in the view.
    Share,
    /// The row is this item's alone, and the share is its key and a digest.
    Whole(Box<Item>),
    Rejected(Box<str>),
    Failed(Box<Error>),
}

impl ItemChange {
    pub fn new(table: usize, entry: Text, keys: &Item, origin: Origin, position: Position) -> Self {
        let mut bytes = Vec::with_capacity(160);
        codec::put_item(&mut bytes, keys);
        let (covers, offers, keys_end) = (SmallVec::new(), SmallVec::new(), bytes.len());
        Self {
            table,
            entry,
            origin,
            made: position.at(),
            position,
            subject: 0,
            input: None,
            covers,
            is_in_doubt: false,
            payload: None,
            offers,
            bytes,
            keys_end,
        }
    }

    /// Works out what the item gives to these views. With no image it is gone, and gives nothing.
    pub fn offer(
        &mut self,
        app: &App,
        views: impl IntoIterator<Item = u32>,
        keys: &Item,
        image: Result<Option<&Item>, &Error>,
    ) {
        for view in views {
            let start = self.bytes.len();
            let kind = match image {
                Ok(Some(item)) => {
                    contribute(&app.views[view as usize], keys, item, self.made, &mut self.bytes)
                }
                Ok(None) => OfferKind::Share,
                Err(error) => OfferKind::Failed(error.clone().into()),
            };
            self.offers.push(Offer { view, share: start as u32..self.bytes.len() as u32, kind });
        }
    }

    /// Takes back the shares that have passed their retention. Only those from the feed are news.
    pub fn drop_expired(&mut self, app: &App, watermarks: &[Option<i64>]) {
        for offer in &mut self.offers {
            let (view, share) = (
                &app.views[offer.view as usize],
                &self.bytes[offer.share.start as usize..offer.share.end as usize],
            );
            if let Some(horizon) = view
                .horizon(watermarks[offer.view as usize])
                .filter(|horizon| view.has_expired(share, Some(*horizon)))
            {
                let reason = format!(
                    "it is older than the retention, which ends at {}",
                    crate::time::at(horizon).unwrap_or_default()
                );
                (offer.share, offer.kind) = (
                    0..0,
                    if self.input.is_some() { OfferKind::Rejected(reason.into()) } else { OfferKind::Share },
                );
            }
        }
    }

    pub fn share(&self, offer: &Offer) -> &[u8] {
        &self.bytes[offer.share.start as usize..offer.share.end as usize]
    }

    pub fn encoded_keys(&self) -> &[u8] {
        &self.bytes[..self.keys_end]
    }

    pub fn keys(&self) -> Item {
        Reader(self.encoded_keys()).item().unwrap_or_default()
    }
}

fn contribute(view: &ViewDef, keys: &Item, item: &Item, made: Option<i64>, out: &mut Vec<u8>) -> OfferKind {
    let start = out.len();
    let without_share = match view.contribute(keys, item, made, out) {
        Ok(Contribution::Part) => return OfferKind::Share,
        Ok(Contribution::Whole(row)) => {
            out.extend_from_slice(&digest(&row));
            return OfferKind::Whole(row.into());
        }
        Ok(Contribution::Nothing) => OfferKind::Share,
        Ok(Contribution::Rejected(reason)) => OfferKind::Rejected(reason.into()),
        Err(error) => OfferKind::Failed(error.into()),
    };
    out.truncate(start);
    without_share
}

/// Stands in for a whole row in the ledger, which keeps the entry small.
pub(crate) fn digest(row: &Item) -> [u8; 16] {
    let mut bytes = Vec::with_capacity(128);
    codec::put_item(&mut bytes, row);
    let hash = Sha256::digest(&bytes);
    std::array::from_fn(|index| hash[index])
}
