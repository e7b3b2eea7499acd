//! The event filter that saves a function from being called for items it has no use for.
//!
//! It tests key attributes only. A test of a value that can change would drop the very change that
//! takes an item out of a view.

use serde_json::{Map, Value, json};

use crate::App;
use crate::plan::{KeyTest, ViewDef};

/// What a mapping takes without a raised quota.
const MAX_PATTERNS: usize = 5;
const MAX_PATTERN_BYTES: usize = 4096;

/// A mapping's `FilterCriteria` for these views of a table, or `None` if every record is needed.
pub(super) fn criteria<'a>(
    app: &App,
    views: impl IntoIterator<Item = &'a ViewDef>,
    key_names: &[String],
    holds_events: bool,
) -> Option<Value> {
    let mut tests = Vec::<Map<String, Value>>::new();
    for view in views {
        let on_keys = view.input.key_tests.iter().filter(|(name, _)| key_names.iter().any(|key| key == name));
        let matcher = |test: &KeyTest| match test {
            KeyTest::Equals(text) => json!({ "S": [&**text] }),
            KeyTest::StartsWith(text) => json!({ "S": [{ "prefix": &**text }] }),
        };
        tests.push(on_keys.map(|(name, test)| (name.to_string(), matcher(test))).collect());
    }
    if holds_events {
        let kinds = app.folds.iter().flat_map(|fold| &fold.sources);
        let prefixes: std::collections::BTreeSet<_> =
            kinds.map(|source| app.layout.partition_prefix(&source.kind)).collect();
        let matchers: Vec<_> = prefixes.iter().map(|prefix| json!({ "prefix": &**prefix })).collect();
        let test = (app.layout.partition_attribute().into(), json!({ "S": matchers }));
        tests.push((!prefixes.contains("")).then_some(test).into_iter().collect());
    }
    if tests.is_empty() || tests.iter().any(Map::is_empty) {
        return None;
    }
    let patterns: indexmap::IndexSet<_> =
        tests.iter().map(|keys| json!({ "dynamodb": { "Keys": keys } }).to_string()).collect();
    let fits =
        patterns.len() <= MAX_PATTERNS && patterns.iter().all(|pattern| pattern.len() <= MAX_PATTERN_BYTES);
    fits.then(|| json!({ "Filters": patterns.iter().map(|pattern| json!({ "Pattern": pattern })).collect::<Vec<_>>() }))
}

/// Whether a filter passes all that another does. Patterns are alternatives, and `None` passes every record.
pub(super) fn passes_all(filter: Option<&Value>, needed: Option<&Value>) -> bool {
    let tests = |criteria: &Value| {
        let patterns = criteria["Filters"].as_array().into_iter().flatten();
        let parsed =
            patterns.filter_map(|filter| serde_json::from_str::<Value>(filter["Pattern"].as_str()?).ok());
        Vec::from_iter(parsed.filter_map(|pattern| pattern["dynamodb"]["Keys"].as_object().cloned()))
    };
    let covers = |wide: &Map<String, Value>, narrow: &Map<String, Value>| {
        wide.iter()
            .all(|(key, test)| narrow.get(key).is_some_and(|narrow| implies(&narrow["S"][0], &test["S"][0])))
    };
    filter.map(tests).is_none_or(|has| {
        needed.is_some_and(|needed| {
            tests(needed).iter().all(|narrow| has.iter().any(|wide| covers(wide, narrow)))
        })
    })
}

/// Each is a text that a key must equal, or a prefix.
fn implies(narrow: &Value, wide: &Value) -> bool {
    let start = narrow.as_str().or(narrow["prefix"].as_str());
    narrow == wide
        || start.zip(wide["prefix"].as_str()).is_some_and(|(start, prefix)| start.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter_for(conditions: &[&str]) -> Option<Vec<String>> {
        let view = |(n, condition)| format!("CREATE VIEW v{n} AS SELECT count(*) FROM t WHERE {condition};");
        let app = App::new().sql(&conditions.iter().enumerate().map(view).collect::<String>()).unwrap();
        let criteria = criteria(&app, &app.views, &["PK".into(), "SK".into()], false)?;
        Some(
            criteria["Filters"]
                .as_array()?
                .iter()
                .map(|filter| filter["Pattern"].as_str().unwrap().into())
                .collect(),
        )
    }

    #[test]
    fn a_filter_passes_all_of_another_only_if_it_is_as_wide() {
        let filter = |condition: &str| {
            let app = App::new()
                .sql(&format!("CREATE VIEW v AS SELECT count(*) FROM t WHERE {condition}"))
                .unwrap();
            criteria(&app, &app.views, &["PK".into(), "SK".into()], false)
        };
        for (wide, narrow) in [
            ("SK LIKE 'A%'", "SK LIKE 'AB%'"),
            ("SK LIKE 'A%'", "SK = 'A'"),
            ("SK = 'A'", "SK = 'A' AND PK = 'B'"),
            ("x = 1", "SK = 'A'"),
        ] {
            let [wide, narrow] = [wide, narrow].map(filter);
            assert!(
                passes_all(wide.as_ref(), narrow.as_ref()) && passes_all(narrow.as_ref(), narrow.as_ref())
            );
            assert!(!passes_all(narrow.as_ref(), wide.as_ref()), "{narrow:?}");
        }
    }

    #[test]
    fn only_tests_of_keys_that_every_item_passes_are_used() {
        let orders = r#"{"dynamodb":{"Keys":{"SK":{"S":[{"prefix":"ORDER#"}]}}}}"#;
        assert_eq!(
            filter_for(&["SK LIKE 'ORDER#%' AND status = 'open'", "starts_with(SK, 'ORDER#')"]).unwrap(),
            [orders]
        );
        for unfit in [
            "status = 'open'",
            "SK = 'a' OR status = 'open'",
            "NOT SK = 'a'",
            "SK NOT LIKE 'a%'",
            "SK ILIKE 'a%'",
            "SK LIKE '%a'",
        ] {
            assert_eq!(filter_for(&["SK = 'a'", unfit]), None, "{unfit}");
        }
    }
}
