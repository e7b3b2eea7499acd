//! The page's files, which are built into the program.

macro_rules! files {
    ($($name:literal,)+) => { [$(($name, include_str!(concat!("assets/", $name))),)+] };
}

const FILES: &[(&str, &str)] = &files![
    "api.js",
    "chart.js",
    "cost.js",
    "detail.js",
    "dom.js",
    "graph.js",
    "held.js",
    "index.html",
    "layout.js",
    "live.js",
    "main.js",
    "notices.js",
    "plot.js",
    "route.js",
    "rows.js",
    "search.js",
    "state.js",
    "style.css",
    "text.js",
    "why.js",
    "widgets.js",
];

/// A file's content type and its text. No name is the page itself.
pub(super) fn find(name: &str) -> Option<(&'static str, &'static str)> {
    let name = if name.is_empty() { "index.html" } else { name };
    let kind = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        _ => "text/javascript; charset=utf-8",
    };
    FILES.iter().find(|(known, _)| *known == name).map(|(_, text)| (kind, *text))
}
