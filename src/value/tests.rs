use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::{Deserialize, Serialize};

use super::*;
use crate::ErrorKind;

fn number(text: &str) -> Number {
    text.parse().unwrap()
}

fn any_number() -> impl Strategy<Value = Number> {
    prop_oneof![
        (-20i64..20).prop_map(Number::from),
        (any::<i64>(), -100i32..100).prop_map(|(digits, exponent)| number(&format!("{digits}e{exponent}"))),
        (-999i64..999, -3i32..3).prop_map(|(digits, exponent)| number(&format!("{digits}e{exponent}"))),
    ]
}

fn any_scalar() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::Bool),
        any_number().prop_map(Value::Number),
        "[\\x00 !\"#$%&a0é]{0,3}".prop_map(Value::from),
        prop::collection::vec(any::<u8>(), 0..3).prop_map(Value::Binary),
    ]
}

fn any_item() -> impl Strategy<Value = Item> {
    let set = prop::collection::vec(any_number().prop_map(Value::Number), 1..4).prop_map(Value::set);
    let fields = |value| prop::collection::vec(("[a-c\"]{1,2}", value), 0..4).prop_map(Item::from_iter);
    let value = prop_oneof![4 => any_scalar(), 1 => set].prop_recursive(3, 16, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::List),
            fields(inner).prop_map(Value::Map)
        ]
    });
    fields(value.boxed())
}

fn sort_key(parts: &[Value]) -> Text {
    RowKey::new("p", parts, Some(0)).unwrap().sk
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn items_survive_both_stored_forms(item in any_item()) {
        let mut bytes = Vec::new();
        codec::put_item(&mut bytes, &item);
        prop_assert_eq!(&codec::Reader(&bytes).item().unwrap(), &item);
        prop_assert_eq!(&Item::from_typed_json(&item.to_typed_json()).unwrap(), &item);
    }

    #[test]
    fn any_bytes_are_read_without_a_panic(bytes in prop::collection::vec(0u8..12, 0..40)) {
        if let Err(error) = codec::Reader(&bytes).item() {
            prop_assert_eq!(error.kind(), ErrorKind::Damaged);
        }
    }

    #[test]
    fn sort_keys_keep_the_order_of_their_parts(a in (any_scalar(), any_scalar()), b in (any_scalar(), any_scalar())) {
        let keys = (sort_key(&[a.0.clone(), a.1.clone()]), sort_key(&[b.0.clone(), b.1.clone()]));
        prop_assert_eq!(keys.0 == keys.1, a == b);
        let expected = if a.0 == b.0 { a.1.compare(&b.1) } else { a.0.compare(&b.0) };
        if let Some(expected) = expected {
            prop_assert_eq!(keys.0.cmp(&keys.1), expected);
        }
    }

    #[test]
    fn numbers_in_a_partition_key_have_a_natural_order(a in any_number(), b in any_number()) {
        let order = |n: &Number| natural_order(&encode_parts("p", [&n.clone().into()]).unwrap(), "#");
        prop_assert_eq!(order(&a).cmp(&order(&b)), a.cmp(&b));
    }

    #[test]
    fn arithmetic_agrees_with_whole_cents(a in any::<i64>(), b in any::<i64>()) {
        let cents = |whole: i128| number(&format!("{whole}e-2"));
        let (x, y) = (cents(a.into()), cents(b.into()));
        prop_assert_eq!(&x + &y, cents(i128::from(a) + i128::from(b)));
        prop_assert_eq!(&x - &y, cents(i128::from(a) - i128::from(b)));
        prop_assert_eq!(Number::from(a) * Number::from(b), Number::from(i128::from(a) * i128::from(b)));
    }
}

#[test]
fn every_number_that_dynamodb_takes_is_read_exactly() {
    let digits = "12345678901234567890123456789012345678";
    assert_eq!(number(digits).to_string(), digits);
    assert_eq!(number(&format!("{digits}0")).to_string(), format!("{digits}0"));
    assert_eq!(number(&format!("1{}", "0".repeat(100))), number("1e100"));
    assert_eq!(number("-0.0"), Number::ZERO);
    assert_eq!(number("+1.50E1"), Number::from(15));
    assert_eq!(number(".5").to_string(), "0.5");
    for text in ["", ".", "-", "1e", "NaN", "1_000", "0x1", " 1", "1.2.3", "--1", "é"] {
        assert_eq!(text.parse::<Number>().unwrap_err().kind(), ErrorKind::Input, "{text:?}");
    }
    for text in [&format!("{digits}9"), "1e126", "1e-131", "1e999999999999"] {
        assert_eq!(text.parse::<Number>().unwrap_err().kind(), ErrorKind::Overflow, "{text}");
    }
}

#[test]
fn quotients_keep_eighteen_digits() {
    let divide = |a, b| number(a).checked_div(&number(b)).map(|quotient| quotient.to_string());
    assert_eq!(divide("1", "4").unwrap(), "0.25");
    assert_eq!(divide("-2", "3").unwrap(), "-0.666666666666666667");
    assert_eq!(divide("7", "3").unwrap(), "2.33333333333333333");
    assert_eq!(divide("1e-20", "2").unwrap(), "0.000000000000000000005");
    assert_eq!(divide("1e30", "3").unwrap(), "3".repeat(30));
    assert_eq!(divide("0", "3").unwrap(), "0");
    assert_eq!(divide("1", "0"), None);
}

#[test]
fn keys_are_written_as_the_docs_say() {
    let locate = |key: Key| key.locate("v").map(|(pk, sk)| format!("{pk} {sk}")).unwrap();
    assert_eq!(locate(Key::single()), "v #");
    assert_eq!(locate(Key::new("New York#1")), "v#New%20York%231 #");
    assert_eq!(
        locate(Key::new(42).and(42).and(0).and(-15).and(number("0.05"))),
        "v#$42 $502.42#$350#$198.84~#$499.5"
    );
    assert_eq!(locate(Key::new(Value::Null).and(true).as_partition().and("")), "v#!#!true %");
    assert_eq!(locate(Key::raw("A#1", "B C")), "A#1 B C");
    assert!(Key::raw("", "x").locate("v").is_err());
    assert!(Key::new(Item::new()).locate("v").is_err());
}

#[test]
fn overlong_keys_fit_and_stay_distinct() {
    let locate = |end: &str| Key::new("é".repeat(2000) + end).and("é".repeat(600) + end).locate("v").unwrap();
    let (a, b) = (locate("a"), locate("b"));
    assert!(a.0.len() <= 2048 && a.1.len() <= 1024);
    assert!(a.0 != b.0 && a.1 != b.1);
}

#[test]
fn typed_rows_keep_every_digit() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Shape {
        Dot,
        Line(u8, u8),
        Square { side: f64 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Row {
        exact: Number,
        wide: i128,
        absent: Option<String>,
        shapes: Vec<Shape>,
        by_year: std::collections::BTreeMap<u16, bool>,
    }
    let row = Row {
        exact: number("0.12345678901234567890123456789012345678"),
        wide: -(10i128.pow(30) + 1),
        absent: None,
        shapes: vec![Shape::Dot, Shape::Line(1, 2), Shape::Square { side: 0.1 }],
        by_year: [(2026, true)].into(),
    };
    let item = Item::from_serde(&row).unwrap();
    assert_eq!(item.get("exact"), Some(&Value::Number(row.exact.clone())));
    assert_eq!(item.parse::<Row>().unwrap(), row);
    assert_eq!(Value::from_json(&item.to_string()).unwrap(), Value::Map(item.clone()));
    assert_eq!(names_of::<Row>().fields.unwrap(), ["exact", "wide", "absent", "shapes", "by_year"]);
    assert!(to_value(&f64::NAN).is_err());

    let error = item.with("wide", "secret").parse::<Row>().unwrap_err().to_string();
    assert_eq!(error, "`wide`: expected i128, found a string");
}
