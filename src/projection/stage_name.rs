//! The names of stages. A hidden one's is its view's name, a `/` and a number. No projection's name has a `/` or a `:`.

use crate::Text;

const NEXT: &str = ":next";

pub(crate) fn hidden_stage(view: &str, number: usize) -> Text {
    format!("{view}/{number}").into()
}

/// The view that a stage is part of. For a projection it is the name itself.
pub(crate) fn view_of(stage: &str) -> &str {
    stage.split_once('/').map_or(stage, |(view, _)| view)
}

pub(crate) fn is_hidden(stage: &str) -> bool {
    stage.contains('/')
}

/// What the store lists a stage as while it is built to replace another: `sales:next`, `sales:next/1`.
pub(crate) fn next_of(stage: &str) -> String {
    let view = view_of(stage);
    format!("{view}{NEXT}{}", &stage[view.len()..])
}

/// The reverse of [`next_of`]. `None` for any other name.
pub(crate) fn replaced_by(listed: &str) -> Option<String> {
    listed.split_once(NEXT).map(|(view, rest)| format!("{view}{rest}"))
}
