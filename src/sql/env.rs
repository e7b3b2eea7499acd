//! What the names after `FROM` mean where a query stands, and what all of a statement's queries share.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use sqlparser::ast;
use sqlparser::tokenizer::{Location, TokenWithSpan};

use super::location::refuse;
use super::scope::Outer;
use super::words::Words;
use crate::plan::{Declaration, Finding, Node, Relation, StoredView};
use crate::value::Map;
use crate::{Error, Result, Text};

const MOST_NESTED_QUERIES: usize = 32;

/// What an earlier statement has made of a name.
pub(super) enum Definition {
    Table(Arc<Declaration>),
    Stored(Arc<StoredView>),
    /// It is bound anew wherever it is read.
    Unstored(Box<ast::CreateView>, Vec<TokenWithSpan>),
    /// A view that only works if its `FROM` turns out to be a table.
    Broken(Error),
}

/// Each name's definitions, with their statements' places in the file.
#[derive(Default)]
pub(super) struct Definitions {
    by_name: Map<Text, Vec<(usize, Definition)>>,
    tables: Vec<(usize, Text)>,
    count: usize,
}

/// The definitions that came before one statement.
#[derive(Clone, Copy)]
pub(super) struct Earlier<'a>(&'a Definitions, usize);

impl Definitions {
    pub fn add(&mut self, name: Text, definition: Definition) {
        self.tables.extend(matches!(definition, Definition::Table(_)).then(|| (self.count, name.clone())));
        self.by_name.entry(name).or_default().push((self.count, definition));
        self.count += 1;
    }

    pub fn before(&self) -> Earlier<'_> {
        Earlier(self, self.count)
    }
}

impl<'a> Earlier<'a> {
    /// The names that `CREATE TABLE` has declared.
    pub fn tables(self) -> impl Iterator<Item = &'a str> {
        self.0.tables.iter().take_while(move |(place, _)| *place < self.1).map(|(_, name)| &**name)
    }

    /// The latest definition of a name, and what came before that.
    pub fn find(self, name: &str) -> Option<(&'a Definition, Self)> {
        let (place, definition) = self.0.by_name.get(name)?.iter().rfind(|(place, _)| *place < self.1)?;
        Some((definition, Self(self.0, *place)))
    }
}

#[derive(Default)]
pub(super) struct Shared {
    relations: Cell<usize>,
    pub findings: RefCell<Vec<Finding>>,
    /// The stored views that the statement has named.
    pub stored_views: RefCell<Vec<Text>>,
}

impl Shared {
    pub fn only_stored_view(&self) -> Option<Text> {
        if let [only] = &self.stored_views.borrow()[..] { Some(only.clone()) } else { None }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Env<'a> {
    pub shared: &'a Shared,
    pub earlier: Earlier<'a>,
    /// From the start of the query on.
    pub words: Words<'a>,
    pub with: Option<&'a With<'a>>,
    /// The queries whose expressions this one stands in, the nearest first.
    pub outer: Option<&'a Outer<'a>>,
    /// Whether the columns of the nearest of those may be named here.
    pub reaches_outer: bool,
    pub depth: usize,
}

/// The queries that a `WITH` names, and those of the ones around it.
pub(super) struct With<'a> {
    pub queries: &'a [ast::Cte],
    pub around: Option<&'a With<'a>>,
}

impl<'a> Env<'a> {
    pub fn new(shared: &'a Shared, earlier: Earlier<'a>, words: Words<'a>) -> Self {
        Self { shared, earlier, words, with: None, outer: None, reaches_outer: false, depth: 0 }
    }

    pub fn at(self) -> Location {
        self.words.start()
    }

    /// For a query inside this one.
    pub fn nested(self) -> Result<Self> {
        if self.depth >= MOST_NESTED_QUERIES {
            return Err(refuse(
                self.at(),
                format_args!("queries nest deeper than the limit of {MOST_NESTED_QUERIES}"),
            ));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    pub fn new_relation(self) -> Result<Relation> {
        let number = self.shared.relations.replace(self.shared.relations.get() + 1);
        Relation::numbered(number).ok_or_else(|| self.too_large())
    }

    /// `NOT IN` and some correlated subqueries are planned as two copies, so nesting them doubles the plan.
    pub fn check_size(self, node: &Node) -> Result<()> {
        if node.size() > Relation::MOST { Err(self.too_large()) } else { Ok(()) }
    }

    fn too_large(self) -> Error {
        let most = Relation::MOST;
        refuse(
            self.at(),
            format_args!(
                "the view has more than the limit of {most} tables, joins and subqueries; store a part of it as a view of its own"
            ),
        )
    }
}
