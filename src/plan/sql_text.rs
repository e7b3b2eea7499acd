//! The SQL that a view was made from. A store keeps it, so that a later deployment can go on running the view
//! while it builds a replacement.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::Result;

/// Gives the stages of some SQL, as the app would have made them. It is told which names are tables'.
pub(crate) type Recompile<Stage> = Arc<dyn Fn(&str, IsTable<'_>) -> Result<Vec<Stage>> + Send + Sync>;

pub(crate) type IsTable<'a> = &'a (dyn Fn(&str) -> bool + Sync);

/// One statement of a file.
pub(crate) struct Statement {
    pub text: String,
    /// A hash of what follows `VIEW`, which spacing and comments do not change.
    pub digest: String,
    /// Whether it says `OR REPLACE`.
    pub replaces: bool,
    /// The earlier statements whose names it mentions.
    pub needs: Vec<usize>,
}

pub(crate) struct SqlText<Stage> {
    pub file: Arc<[Statement]>,
    pub index: usize,
    pub recompile: Recompile<Stage>,
}

impl<Stage> SqlText<Stage> {
    pub fn statement(&self) -> &Statement {
        &self.file[self.index]
    }

    /// The view's statement, after all that it needs.
    pub fn text(&self) -> String {
        let (mut open, mut texts) = (BTreeSet::from([self.index]), Vec::new());
        while let Some(last) = open.pop_last() {
            texts.push(&*self.file[last].text);
            open.extend(&self.file[last].needs);
        }
        texts.reverse();
        texts.join(";\n")
    }
}
