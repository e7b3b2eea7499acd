//! What one batch knows of the store.

use std::sync::Arc;

use crate::store::{Address, Record};
use crate::value::Map;

pub(super) type CellId = u32;

#[derive(Default)]
pub(super) struct Cells {
    cells: Vec<Cell>,
    shared: Map<Address, CellId>,
    /// The cells that a plan needs to have read.
    pub wanted: Vec<CellId>,
    /// Whether a commit has failed. From then on nothing is guessed.
    pub has_lost: bool,
    /// How many cells the cache has been asked about.
    pub consulted: usize,
}

pub(super) struct Cell {
    pub address: Address,
    pub record: Option<Arc<Record>>,
    pub basis: Basis,
}

/// Why we believe that a cell holds its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Basis {
    Unknown,
    /// It may stand behind a conditional write, which will test it. It may never justify a skip.
    Guess,
    /// The store said so during this batch.
    Fresh,
    /// It is on the list to be read.
    Wanted,
}

impl Cells {
    /// The cell of an address that is asked for only once.
    pub fn add(&mut self, address: Address) -> CellId {
        self.cells.push(Cell { address, record: None, basis: Basis::Unknown });
        self.cells.len() as CellId - 1
    }

    /// The cell of an address that several steps may share.
    pub fn share(&mut self, address: Address) -> CellId {
        if let Some(id) = self.shared.get(&address) {
            return *id;
        }
        let id = self.add(address.clone());
        self.shared.insert(address, id);
        id
    }

    /// The cell that an address has been [shared](Self::share) in.
    pub fn find(&self, address: &Address) -> Option<CellId> {
        self.shared.get(address).copied()
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn set(&mut self, id: CellId, record: Option<Arc<Record>>, basis: Basis) {
        let cell = &mut self.cells[id as usize];
        (cell.record, cell.basis) = (record, basis);
    }

    pub fn is_known(&self, id: CellId) -> bool {
        matches!(self[id].basis, Basis::Guess | Basis::Fresh)
    }

    /// Whether a decision that writes nothing may rest on this cell. If not, it will be read.
    pub fn confirm(&mut self, id: CellId) -> bool {
        let cell = &mut self.cells[id as usize];
        if matches!(cell.basis, Basis::Unknown | Basis::Guess) {
            cell.basis = Basis::Wanted;
            self.wanted.push(id);
        }
        cell.basis == Basis::Fresh
    }

    /// One wrong guess means that others are likely, and a read costs less than a failed write.
    pub fn forget_guesses(&mut self) {
        self.has_lost = true;
        self.cells
            .iter_mut()
            .filter(|cell| cell.basis == Basis::Guess)
            .for_each(|cell| cell.basis = Basis::Unknown);
    }
}

impl std::ops::Index<CellId> for Cells {
    type Output = Cell;

    fn index(&self, id: CellId) -> &Cell {
        &self.cells[id as usize]
    }
}
