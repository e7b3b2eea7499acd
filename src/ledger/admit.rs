//! The decision on a change: skip it, reread its item from the table, or apply it.

use super::change::Origin;
use crate::feed::Order;
use crate::store::Expect;

/// What is known of a change and of its item's entry. It is the same for all views.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub origin: Origin,
    /// How the change stands against the entry's position.
    pub order: Order,
    /// See [`ItemChange::is_ambiguous`](super::ItemChange::is_ambiguous).
    pub is_ambiguous: bool,
    /// Whether the order against the entry, or against another change of the batch, is only a best guess. See
    /// [`Position::is_disputed_with`](crate::feed::Position::is_disputed_with).
    pub is_disputed: bool,
    /// Whether the feed can have two changes to the item that nothing puts in order, as Kinesis does.
    pub feed_has_ties: bool,
    /// See [`Entry::distrusts`](super::Entry::distrusts).
    pub is_distrusted: bool,
    /// See [`Entry::is_past_snapshots`](super::Entry::is_past_snapshots).
    pub is_past_snapshots: bool,
    /// The entry as it is now.
    pub entry_now: Expect,
    /// Whether every view's slot already holds what the change gives it.
    pub changes_nothing: bool,
    /// Whether there is a table to reread from.
    pub can_reread: bool,
    pub removal: Removal,
}

/// What a vacuum or a `forget` may have done to the entry. All is false if neither has run.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Removal {
    /// Whether the table's floor covers the change.
    pub is_below_floor: bool,
    /// Whether the item is gone, and the entry that this would make is so old that a vacuum would remove it.
    pub needs_no_tombstone: bool,
    /// Whether the change may be from before its item was forgotten.
    pub is_forgotten: bool,
    /// Whether it certainly is. The table lacked the item then, so a removal has followed it.
    pub is_long_before_forget: bool,
    /// Whether there is no entry, other than a forgotten one.
    pub lacks_entry: bool,
    /// Such a change has an entry to itself, and no table can give it again.
    pub is_kept_expiry: bool,
}

/// One view's slot, set beside what the change gives to that view.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SlotState {
    pub exists: bool,
    pub is_current: bool,
    pub has_expired: bool,
    /// Whether it is current, and holds the very contribution that the change gives.
    pub is_unchanged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    Skip(Skip),
    /// Take the item from its table, and decide again.
    Reread,
    Apply,
    /// It should be reread, but there is no table. Apply it, and flag the view as needing repair.
    ApplyAndFlag,
    /// It is below the floor, and cannot be reread. Applied, it could bring back an item that is gone.
    Refuse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Skip {
    Duplicate,
    Overtaken,
}

impl Case {
    /// Whether [`admit`] applies this whatever the slots hold. The write then tests the entry, so that may
    /// come from the cache. Any other decision needs a fresh read: a stale entry must never justify a skip.
    pub fn is_plainly_newer(&self) -> bool {
        self.origin == Origin::Feed
            && self.order == Order::Newer
            && !self.is_ambiguous
            && !self.removal.is_below_floor
            && !self.removal.is_forgotten
            && !((self.is_distrusted || self.is_disputed) && self.can_reread)
    }

    fn reread_or_flag(&self) -> Decision {
        if self.can_reread { Decision::Reread } else { Decision::ApplyAndFlag }
    }
}

pub(crate) fn admit(case: &Case, slot: SlotState) -> Decision {
    match case.origin {
        Origin::Feed => admit_after_removal(case, slot).unwrap_or_else(|| admit_from_feed(case, slot)),
        Origin::Snapshot if case.removal.is_below_floor && case.can_reread && !slot.is_current => {
            Decision::Reread
        }
        Origin::Snapshot => admit_snapshot(case, slot),
        Origin::Erasure if slot.exists => Decision::Apply,
        Origin::Erasure => Decision::Skip(Skip::Duplicate),
        Origin::Expiry if slot.has_expired => Decision::Apply,
        Origin::Expiry => Decision::Skip(Skip::Duplicate),
        Origin::Derived if slot.is_unchanged => Decision::Skip(Skip::Duplicate),
        Origin::Derived => Decision::Apply,
        // What the table gave is only known to be as new as the entry was then.
        Origin::Reread { entry_then, .. } if entry_then != Some(case.entry_now) => Decision::Reread,
        // A tombstone would bring back the key of an item that was forgotten long ago.
        Origin::Reread { .. } if case.removal.needs_no_tombstone => Decision::Skip(Skip::Overtaken),
        // With a newer position it is applied even if nothing else changes, since the entry must take that.
        Origin::Reread { is_repair: false, .. }
            if slot.is_unchanged && matches!(case.order, Order::Older | Order::Same) =>
        {
            Decision::Skip(Skip::Duplicate)
        }
        Origin::Reread { .. } => Decision::Apply,
    }
}

/// The decision on a change whose entry may have been removed. `None` leaves it to [`admit_from_feed`].
fn admit_after_removal(case: &Case, slot: SlotState) -> Option<Decision> {
    let Removal { is_below_floor, is_forgotten, is_long_before_forget, lacks_entry, is_kept_expiry, .. } =
        case.removal;
    // A vacuum takes only the kept expiries that give nothing, and applying one of those again does no harm.
    if is_kept_expiry {
        return is_forgotten.then_some(Decision::Skip(Skip::Overtaken));
    }
    if case.order == Order::Older || (case.order == Order::Same && slot.is_current) {
        None
    } else if case.order == Order::Same && is_forgotten && lacks_entry {
        Some(Decision::Skip(Skip::Duplicate))
    } else if (is_below_floor || is_forgotten) && case.can_reread {
        Some(Decision::Reread)
    } else if is_long_before_forget {
        Some(Decision::Skip(Skip::Overtaken))
    } else {
        is_below_floor.then_some(Decision::Refuse)
    }
}

fn admit_from_feed(case: &Case, slot: SlotState) -> Decision {
    match case.order {
        _ if case.is_disputed && case.can_reread => Decision::Reread,
        // Even an absent slot is left alone: the change that outranks this one may have removed the item.
        Order::Older => Decision::Skip(Skip::Overtaken),
        _ if case.is_ambiguous => case.reread_or_flag(),
        Order::Unclear if !case.changes_nothing => case.reread_or_flag(),
        Order::Same => admit_repeat(case, slot),
        _ if case.is_distrusted && case.can_reread => Decision::Reread,
        Order::Newer | Order::Unclear => Decision::Apply,
    }
}

/// The entry has this very change's position. A slot may still lack it: the worker that took it may have
/// lacked the view, or died between two commits.
fn admit_repeat(case: &Case, slot: SlotState) -> Decision {
    if slot.is_current && !slot.has_expired {
        Decision::Skip(Skip::Duplicate)
    } else if case.is_distrusted {
        case.reread_or_flag()
    } else if case.feed_has_ties && case.can_reread {
        // An entry forgets a tie once all its slots are current, so this change may have lost one.
        Decision::Reread
    } else {
        Decision::Apply
    }
}

/// A snapshot ranks below every change, so it only fills a slot that nothing else has set.
fn admit_snapshot(case: &Case, slot: SlotState) -> Decision {
    if case.is_past_snapshots && case.can_reread {
        if slot.is_current { Decision::Skip(Skip::Overtaken) } else { Decision::Reread }
    } else if slot.exists {
        Decision::Skip(Skip::Overtaken)
    } else {
        Decision::Apply
    }
}

#[cfg(test)]
mod tests {
    use super::Decision::{Apply, ApplyAndFlag, Refuse, Reread};
    use super::Order::{Newer, Older, Same, Unclear};
    use super::*;
    use crate::store::Token;

    const DUPLICATE: Decision = Decision::Skip(Skip::Duplicate);
    const OVERTAKEN: Decision = Decision::Skip(Skip::Overtaken);
    const ABSENT: SlotState =
        SlotState { exists: false, is_current: false, has_expired: false, is_unchanged: false };
    const BEHIND: SlotState = SlotState { exists: true, ..ABSENT };
    const CURRENT: SlotState = SlotState { is_current: true, ..BEHIND };
    const UNCHANGED: SlotState = SlotState { is_unchanged: true, ..CURRENT };
    const EXPIRED: SlotState = SlotState { has_expired: true, ..CURRENT };
    const ENTRY: Expect = Expect::Token(Token(1));

    fn feed(order: Order) -> Case {
        Case {
            origin: Origin::Feed,
            order,
            is_ambiguous: false,
            is_disputed: false,
            feed_has_ties: false,
            is_distrusted: false,
            is_past_snapshots: true,
            entry_now: ENTRY,
            changes_nothing: false,
            can_reread: true,
            removal: Removal::default(),
        }
    }

    /// Each row has the decision with a table to reread from, and then without.
    #[rustfmt::skip]
    fn table() -> Vec<(&'static str, Case, SlotState, Decision, Decision)> {
        let distrusted = |order| Case { is_distrusted: true, ..feed(order) };
        let ambiguous = |order| Case { is_ambiguous: true, ..feed(order) };
        let disputed = |order| Case { is_disputed: true, ..feed(order) };
        let kinesis = Case { feed_has_ties: true, ..feed(Same) };
        let idle_tie = Case { changes_nothing: true, ..feed(Unclear) };
        let snapshot = Case { origin: Origin::Snapshot, ..feed(Older) };
        let first_snapshot = Case { is_past_snapshots: false, order: Same, ..snapshot };
        let expiry = Case { origin: Origin::Expiry, ..feed(Older) };
        let reread = |entry_then, is_repair, order| Case { origin: Origin::Reread { entry_then, is_repair }, ..feed(order) };
        let below = Removal { is_below_floor: true, ..Removal::default() };
        let vacuumed = Removal { lacks_entry: true, ..below };
        let forgotten = Removal { is_forgotten: true, lacks_entry: true, ..Removal::default() };
        let after = |removal, case| Case { removal, ..case };
        let kept = |removal| after(Removal { is_kept_expiry: true, ..removal }, feed(Newer));
        vec![
            ("a change below the floor", after(vacuumed, feed(Newer)), ABSENT, Reread, Refuse),
            ("a repeat below the floor", after(below, feed(Same)), CURRENT, DUPLICATE, DUPLICATE),
            ("a repeat below the floor that the slot lacks", after(below, feed(Same)), ABSENT, Reread, Refuse),
            ("an older change below the floor", after(below, feed(Older)), CURRENT, OVERTAKEN, OVERTAKEN),
            ("an export from below the floor", after(vacuumed, first_snapshot), ABSENT, Reread, Apply),
            ("a kept expiry below the floor", kept(vacuumed), ABSENT, Apply, Apply),
            ("a kept expiry that was forgotten", kept(forgotten), ABSENT, OVERTAKEN, OVERTAKEN),
            ("a repeat of a forgotten item", after(forgotten, feed(Same)), ABSENT, DUPLICATE, DUPLICATE),
            ("a change that may use a forgotten key again", after(forgotten, feed(Newer)), ABSENT, Reread, Apply),
            ("an unseen change from long before a forget", after(Removal { is_long_before_forget: true, ..forgotten }, feed(Newer)), ABSENT, Reread, OVERTAKEN),
            ("a reread that finds nothing, far below the floor", after(Removal { needs_no_tombstone: true, ..vacuumed }, reread(Some(ENTRY), true, Newer)), ABSENT, OVERTAKEN, OVERTAKEN),
            ("a newer change", feed(Newer), CURRENT, Apply, Apply),
            ("a newer change that alters nothing", feed(Newer), UNCHANGED, Apply, Apply),
            ("an older change", feed(Older), CURRENT, OVERTAKEN, OVERTAKEN),
            ("an older change, and no slot", feed(Older), ABSENT, OVERTAKEN, OVERTAKEN),
            ("an older change that is ambiguous", ambiguous(Older), ABSENT, OVERTAKEN, OVERTAKEN),
            ("a change that is newer by a guess", disputed(Newer), CURRENT, Reread, Apply),
            ("a change that is older by a guess", disputed(Older), CURRENT, Reread, OVERTAKEN),
            ("a repeat", feed(Same), CURRENT, DUPLICATE, DUPLICATE),
            ("a repeat that the slot lacks", feed(Same), BEHIND, Apply, Apply),
            ("a repeat whose slot has expired", feed(Same), EXPIRED, Apply, Apply),
            ("a repeat from Kinesis", kinesis, CURRENT, DUPLICATE, DUPLICATE),
            ("a repeat from Kinesis that the slot lacks", kinesis, ABSENT, Reread, Apply),
            ("a distrusted repeat", distrusted(Same), CURRENT, DUPLICATE, DUPLICATE),
            ("a distrusted repeat that the slot lacks", distrusted(Same), BEHIND, Reread, ApplyAndFlag),
            ("a distrusted newer change", distrusted(Newer), CURRENT, Reread, Apply),
            ("a tie within the batch", ambiguous(Newer), CURRENT, Reread, ApplyAndFlag),
            ("a tie within the batch, repeated", ambiguous(Same), CURRENT, Reread, ApplyAndFlag),
            ("a tie with the entry", feed(Unclear), CURRENT, Reread, ApplyAndFlag),
            ("a tie that alters only another view", feed(Unclear), UNCHANGED, Reread, ApplyAndFlag),
            ("a tie that alters nothing", idle_tie, UNCHANGED, Apply, Apply),
            ("a snapshot of a new item", first_snapshot, ABSENT, Apply, Apply),
            ("a second snapshot", first_snapshot, CURRENT, OVERTAKEN, OVERTAKEN),
            ("a snapshot after a change", snapshot, CURRENT, OVERTAKEN, OVERTAKEN),
            ("a snapshot after a change that the slot lacks", snapshot, BEHIND, Reread, OVERTAKEN),
            ("a snapshot after a change, and no slot", snapshot, ABSENT, Reread, Apply),
            ("an expiry that is due", expiry, EXPIRED, Apply, Apply),
            ("an expiry of a slot that was renewed", expiry, CURRENT, DUPLICATE, DUPLICATE),
            ("a derived item that differs", Case { origin: Origin::Derived, ..feed(Same) }, CURRENT, Apply, Apply),
            ("a derived item that does not", Case { origin: Origin::Derived, ..feed(Same) }, UNCHANGED, DUPLICATE, DUPLICATE),
            ("a reread that is still to do", reread(None, false, Older), UNCHANGED, Reread, Reread),
            ("a reread whose entry has moved", reread(Some(Expect::Absent), false, Older), BEHIND, Reread, Reread),
            ("a reread", reread(Some(ENTRY), false, Older), BEHIND, Apply, Apply),
            ("a reread that alters nothing", reread(Some(ENTRY), false, Same), UNCHANGED, DUPLICATE, DUPLICATE),
            ("a reread with a newer position", reread(Some(ENTRY), false, Newer), UNCHANGED, Apply, Apply),
            ("a repair that alters no slot", reread(Some(ENTRY), true, Older), UNCHANGED, Apply, Apply),
        ]
    }

    #[test]
    fn each_case_gets_its_decision() {
        for (name, case, slot, with_table, without) in table() {
            assert_eq!(admit(&case, slot), with_table, "{name}");
            assert_eq!(admit(&Case { can_reread: false, ..case }, slot), without, "{name}, with no table");
        }
    }

    #[test]
    fn a_plainly_newer_change_is_applied_to_any_slot() {
        let cases = table().into_iter().flat_map(|(_, case, ..)| [case, Case { can_reread: false, ..case }]);
        let plain: Vec<_> = cases.filter(Case::is_plainly_newer).collect();
        assert!(!plain.is_empty());
        for case in plain {
            for slot in [ABSENT, BEHIND, CURRENT, UNCHANGED, EXPIRED] {
                assert_eq!(admit(&case, slot), Apply, "{case:?} {slot:?}");
            }
        }
    }
}
