use super::Best::{Highest, Lowest};
use super::*;

/// An extreme that is flushed and read back after every change, as a row is.
struct Stored {
    ends: &'static [Best],
    state: Option<Vec<u8>>,
    members: BTreeMap<Text, Item>,
}

impl Stored {
    fn new(ends: &'static [Best]) -> Self {
        Self { ends, state: None, members: BTreeMap::new() }
    }

    /// Gives the result at each end, and whether it took a refill.
    fn change(&mut self, change: impl FnOnce(&mut Extreme)) -> (Vec<Value>, bool) {
        let mut extreme = Extreme::open(self.ends, self.state.as_deref().map(Reader).as_mut()).unwrap();
        change(&mut extreme);
        let sources = extreme.refill_sources(0);
        for source in &sources {
            match source.descending {
                false => extreme.refill(false, &mut self.members.iter()),
                true => extreme.refill(true, &mut self.members.iter().rev()),
            }
        }
        let mut flush = Flush { partition: 0, counts: &|_| 0, state: Vec::new(), side_state: Vec::new() };
        extreme.flush(&mut flush).unwrap();
        for (key, member) in flush.side_state {
            let SideKey::Member(_, key) = key else { panic!("an extreme has only members") };
            match member {
                Some(member) => self.members.insert(key, member),
                None => self.members.remove(&key),
            };
        }
        self.state = Some(flush.state);
        let results = [extreme.result(), extreme.opposite_result()].into_iter().flatten().collect();
        (results, sources.iter().any(|source| source.has_run_out))
    }

    fn apply(&mut self, number: u64, weight: Weight) -> Vec<Value> {
        self.change(|extreme| extreme.apply(&input(&long(number), None).unwrap(), 0, weight)).0
    }

    /// Takes out the member with this number, as if its write had yet to land.
    fn hide(&mut self, number: u64) -> (Text, Item) {
        let is_it = |_: &Text, member: &mut Item| member.get("value") == Some(&long(number));
        self.members.extract_if(.., is_it).next().unwrap()
    }
}

/// So long that only one fits at an end.
fn long(number: u64) -> Value {
    format!("{number:03}{}", "x".repeat(500)).into()
}

#[test]
fn the_best_values_survive_any_order_of_adds_and_retractions() {
    let all_ends: [&[Best]; 4] = [&[Lowest], &[Highest], &[Lowest, Highest], &[Highest, Lowest]];
    for (ends, seed) in all_ends.into_iter().flat_map(|ends| (0..6).map(move |seed| (ends, seed))) {
        let (mut stored, mut random) = (Stored::new(ends), fastrand::Rng::with_seed(seed));
        let (mut present, mut refills, items) = (BTreeMap::new(), 0, 8 << (seed % 3));
        for _ in 0..400 {
            let several = |extreme: &mut Extreme| {
                if random.u8(..10) == 0 {
                    extreme.make_room(random.usize(..4));
                }
                for _ in 0..random.u8(1..6) {
                    let id = random.u64(..items);
                    let text = format!("{}{}", random.u8(..10), "x".repeat(random.usize(200..600)));
                    let (text, weight) = match present.remove(&id) {
                        Some(text) => (text, Weight::Retract),
                        None => (present.entry(id).or_insert(text).clone(), Weight::Add),
                    };
                    extreme.apply(&input(&text.into(), None).unwrap(), id, weight);
                }
            };
            let (results, was_refilled) = stored.change(several);
            refills += u32::from(was_refilled);
            let best =
                |end: &Best| if *end == Highest { present.values().max() } else { present.values().min() };
            assert_eq!(results, Vec::from_iter(ends.iter().map(|end| Value::from(best(end).cloned()))));
            assert!(
                stored.members.len() <= present.len().saturating_sub(ends.len()),
                "an input is stored twice"
            );
        }
        assert!(refills > 0, "the row never ran out, so refills went untested");
    }
}

#[test]
fn it_notices_members_that_the_row_does_not_count() {
    let mut extreme = Extreme::open(&[Lowest], None).unwrap();
    assert!(!extreme.take_all(vec![("a".into(), Item::new().with("value", 1))]));
}

#[test]
fn a_member_that_a_refill_missed_is_taken_when_it_shows() {
    let mut stored = Stored::new(&[Lowest]);
    (1..=3).for_each(|number| drop(stored.apply(number, Weight::Add)));
    let late = stored.hide(2);
    assert_eq!(stored.apply(1, Weight::Retract), [long(3)]);
    stored.members.extend([late]);
    assert_eq!(stored.change(|_| {}).0, [long(2)]);
}

#[test]
fn ends_that_missed_members_and_passed_each_other_come_right() {
    let mut stored = Stored::new(&[Lowest, Highest]);
    (1..=5).for_each(|number| drop(stored.apply(number, Weight::Add)));
    let (two, three) = (stored.hide(2), stored.hide(3));
    assert_eq!(stored.apply(1, Weight::Retract), [long(4), long(5)]);
    stored.members.extend([two]);
    // Only the end that has run out looks, as in a commit that retracts.
    let mut extreme = Extreme::open(stored.ends, stored.state.as_deref().map(Reader).as_mut()).unwrap();
    extreme.apply(&input(&long(5), None).unwrap(), 0, Weight::Retract);
    extreme.refill(true, &mut stored.members.iter().rev());
    stored.members.clear();
    assert_eq!(stored.change(|opened| *opened = extreme).0, [long(2), long(4)]);
    stored.members.extend([three]);
    assert_eq!(stored.apply(4, Weight::Retract), [long(2), long(3)]);
}

#[test]
fn an_input_that_was_never_added_is_not_held() {
    let (mut extreme, one) = (Extreme::open(&[Lowest], None).unwrap(), input(&1.into(), None).unwrap());
    extreme.apply(&one, 7, Weight::Add);
    assert!(extreme.may_hold(&one, 7) && !extreme.may_hold(&one, 8));
}
