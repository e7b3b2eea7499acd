//! The manual's commands exist, its SQL compiles and its links resolve. Its Rust runs as doctests.

use std::path::{Path, PathBuf};

use crate::support::assert_has;
use crate::support::program::{Project, Ran};

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<(PathBuf, String)> {
    let folders = ["", "docs", "examples/bank", "examples/single-table", "examples/starter"]
        .map(|folder| root().join(folder).read_dir().unwrap());
    let paths = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect()
}

fn blocks<'a>(page: &'a str, language: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
}

fn command_lines(page: &str) -> Vec<String> {
    let script = blocks(page, "sh").collect::<String>().replace("\\\n", " ");
    let bare =
        |line: &str| line.split(" #").next().unwrap().split(['|', '>']).next().unwrap().trim().to_owned();
    script.lines().map(bare).collect()
}

#[test]
fn the_readme_shows_what_its_commands_print() {
    let readme = std::fs::read_to_string(root().join("README.md")).unwrap();
    let project = Project::views("");
    std::fs::remove_file(project.path("views.sql")).unwrap();
    let lines = command_lines(&readme);
    let printed: String = lines
        .iter()
        .filter_map(|line| line.strip_prefix("rowfold "))
        .map(|words| project.ok(words).stdout)
        .collect();
    let (_, after_the_time) = printed.split_once(" s\n").unwrap();
    assert_has(&readme, after_the_time);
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
