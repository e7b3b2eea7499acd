//! The manual's commands exist, its SQL compiles and its links resolve. Its Rust runs as doctests, and
//! tests/deploy/test_manual.py runs the README, the tutorial and the recipes.

use std::path::{Path, PathBuf};

use crate::support::assert_has;
use crate::support::program::{Project, Ran};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<(PathBuf, String)> {
    let entries = |folder: PathBuf| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folders =
        ["", "docs", "benches/race", "packages/cdk", "tests/corpus"].map(|folder| root().join(folder));
    let below = ["docs", "examples"].into_iter().flat_map(|folder| entries(root().join(folder)));
    let paths = folders.into_iter().chain(below.filter(|path| path.is_dir())).flat_map(entries);
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.split_once('\n'))
        .filter_map(move |(info, text)| (info.split(' ').next() == Some(language)).then_some(text))
}

fn command_lines(page: &str) -> Vec<String> {
    let script = blocks(page, "sh").collect::<String>().replace("\\\n", " ");
    let bare =
        |line: &str| line.split(" #").next().unwrap().split(['|', '>']).next().unwrap().trim().to_owned();
    script.lines().map(bare).collect()
}

/// What `--help` says of a command and of each one under it, less the options that all commands share.
fn help_sections(project: &Project, words: &str) -> String {
    let help = project.ok(format!("{words} --help").trim()).stdout;
    let own = if words.is_empty() { &help } else { help.split("\nCommon options:").next().unwrap() };
    let is_shown = |line: &&str| !matches!(line.split_whitespace().next(), Some("-h," | "help"));
    let shown = Vec::from_iter(own.lines().filter(is_shown).map(str::trim_end)).join("\n");
    let shown = shown.trim_end().trim_end_matches("Options:").trim_end();
    let listed = shown.lines().skip_while(|line| *line != "Commands:").skip(1);
    let names = listed.map_while(|line| line.split_whitespace().next());
    let below: String = names.map(|name| help_sections(project, &format!("{words} {name}"))).collect();
    format!("\n## rowfold{words}\n\n```text\n{shown}\n```\n{below}")
}

#[test]
fn the_command_reference_is_the_programs_help() {
    let path = root().join("docs/command-line.md");
    let page = std::fs::read_to_string(&path).unwrap();
    let (introduction, _) = page.split_once("\n## ").unwrap();
    let wanted = introduction.to_owned() + &help_sections(&Project::views(""), "");
    if std::env::var_os("ROWFOLD_WRITE_DOCS").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(page == wanted, "{path:?} is out of date; run this test with ROWFOLD_WRITE_DOCS=1");
}

#[test]
fn every_page_with_rust_is_a_doctest() {
    let library = std::fs::read_to_string(root().join("src/lib.rs")).unwrap();
    let pages = pages().into_iter().filter(|(path, _)| path.starts_with(root().join("docs")));
    let with_rust = pages.filter(|(_, page)| page.contains("```rust"));
    let check =
        |(path, _): (PathBuf, _)| assert_has(&library, path.strip_prefix(root()).unwrap().to_str().unwrap());
    assert!(with_rust.map(check).count() > 3);
}

/// With `--help` last, every word before it is parsed and nothing is done.
#[test]
fn every_command_in_the_manual_is_one_that_exists() {
    let project = Project::views("");
    let mut checked = 0;
    for (path, page) in pages() {
        for line in command_lines(&page) {
            let words = line
                .split(' ')
                .skip_while(|word| word.contains('='))
                .collect::<Vec<_>>()
                .join(" ")
                .replace(['"', '\''], "");
            match words.split_once(' ').unwrap_or((&words, "")) {
                ("rowfold" | "accounts-cli", rest) | ("cargo", rest)
                    if !words.starts_with("cargo") || rest.starts_with("run -- ") =>
                {
                    let Ran { code, stderr, .. } =
                        project.run(&format!("{} --help", rest.trim_start_matches("run -- ")));
                    assert_eq!(code, Some(0), "{path:?}: `{line}`: {stderr}");
                }
                (script, rest) if script.starts_with("scripts/") || script.starts_with("localstack/") => {
                    let text = std::fs::read_to_string(root().join(script))
                        .unwrap_or_else(|_| panic!("{path:?}: `{line}`"));
                    let flags = rest
                        .split(' ')
                        .filter(|word| word.starts_with("--") && script.starts_with("scripts/"));
                    flags.for_each(|flag| assert!(text.contains(flag), "{path:?}: `{line}`"));
                }
                _ => continue,
            }
            checked += 1;
        }
    }
    assert!(checked > 30, "only {checked} commands were found");
}

#[test]
fn every_view_in_the_manual_compiles() {
    let pages = pages();
    let views =
        pages.iter().flat_map(|(_, page)| blocks(page, "sql")).filter(|sql| sql.contains("CREATE VIEW"));
    let check =
        |sql: &str| drop(rowfold::App::new().sql(sql).unwrap_or_else(|error| panic!("{error}:\n{sql}")));
    assert!(views.map(check).count() > 5);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches('#')
            .trim()
            .chars()
            .filter(|c| c.is_alphanumeric() || " -_".contains(*c));
        kept.collect::<String>().replace(' ', "-").to_lowercase()
    };
    for (path, page) in pages() {
        let prose: String = page.split("```").step_by(2).collect();
        for link in prose
            .split("](")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
            .filter(|link| !link.contains("://"))
        {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                std::fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == fragment)
            };
            assert!(target.exists() && (fragment.is_empty() || has_heading()), "{path:?}: {link}");
        }
    }
}
