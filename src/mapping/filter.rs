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

/// Whether a filter has all the patterns of another. Patterns are alternatives, and `None` passes every record.
pub(super) fn passes_all(filter: Option<&Value>, needed: Option<&Value>) -> bool {
    let patterns = |criteria: &Value| criteria["Filters"].as_array().cloned().unwrap_or_default();
    filter.is_none_or(|has| {
        needed.is_some_and(|needed| patterns(needed).iter().all(|one| patterns(has).contains(one)))
    })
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
