use super::{Fold, FoldDef, Layout, View, ViewDef, is_reserved};
use crate::{Error, Result, Text};

/// Postgres cuts longer names short without a word.
const MAX_NAME: usize = 63;

/// Any mix of folds and views, to run over one feed into one store.
#[derive(Default)]
pub struct App {
    pub(crate) folds: Vec<FoldDef>,
    pub(crate) views: Vec<ViewDef>,
    pub(crate) layout: Layout,
}

impl App {
    /// An app with no projections yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a fold.
    #[must_use]
    pub fn fold(mut self, fold: impl Fold) -> Self {
        self.folds.push(FoldDef::new(fold));
        self
    }

    /// Adds a view.
    #[must_use]
    pub fn view(mut self, view: impl View) -> Self {
        self.views.push(ViewDef::new(view));
        self
    }

    /// Says how events are stored as items, if not in the default way.
    #[must_use]
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = layout;
        self
    }

    /// The projections' names: the folds, then the views.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.folds.iter().map(|fold| &*fold.name).chain(self.views.iter().map(|view| &*view.name))
    }

    /// Each projection's name with its declared columns, in the order of [`names`](Self::names).
    pub(crate) fn columns(&self) -> impl Iterator<Item = (&str, Option<&[Text]>)> {
        let folds = self.folds.iter().map(|fold| fold.columns.as_deref());
        self.names().zip(folds.chain(self.views.iter().map(|view| view.columns.as_deref())))
    }

    /// The distinct tables that the views read.
    pub(crate) fn tables(&self) -> Vec<&Text> {
        let tables: indexmap::IndexSet<_> = self.views.iter().map(|view| &view.table).collect();
        tables.into_iter().collect()
    }

    /// Refuses definitions that cannot work.
    pub(crate) fn check(&self) -> Result<()> {
        self.layout.check()?;
        let names: Vec<_> = self.names().collect();
        let flaws =
            self.folds.iter().map(FoldDef::flaw).chain(self.views.iter().map(|view| view.flaw.clone()));
        for (index, (name, flaw)) in names.iter().zip(flaws).enumerate() {
            if let Some(flaw) = name_flaw(name, &names[..index]).or(flaw) {
                return Err(Error::misuse(format_args!("projection `{name}`: {flaw}")));
            }
        }
        Ok(())
    }
}

fn name_flaw(name: &str, earlier: &[&str]) -> Option<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    let lower = name.to_ascii_lowercase();
    if !is_plain || name.is_empty() || name.len() > MAX_NAME {
        Some(format!("a name is 1 to {MAX_NAME} ASCII letters, digits, `_` or `-`; rename it"))
    } else if lower.starts_with("rowfold_") || lower.starts_with("sqlite_") {
        Some("names that start with `rowfold_` or `sqlite_` are reserved; rename it".into())
    } else if earlier.iter().any(|other| other.eq_ignore_ascii_case(name)) {
        Some("the name is used twice (case is no difference); rename one of them".into())
    } else {
        None
    }
}

pub(super) fn reserved_field<'a>(mut fields: impl Iterator<Item = &'a Text>) -> Option<String> {
    let field = fields.find(|field| is_reserved(field))?;
    Some(format!(
        "`{field}` is a reserved attribute; rename the field, or set the row's own key with `Key::raw`"
    ))
}
