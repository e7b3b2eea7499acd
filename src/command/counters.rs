//! Counters, labelled by aggregate and command alone. A stream's id would make too many series.

use std::sync::PoisonError;

use super::CommandCounts;
use crate::Engine;

impl Engine {
    pub(super) fn count_command(
        &self,
        kind: &str,
        command: &'static str,
        add: impl FnOnce(&mut CommandCounts),
    ) {
        let (mut all, aggregate) =
            (self.command_counts.lock().unwrap_or_else(PoisonError::into_inner), crate::Text::from(kind));
        add(all.entry((aggregate.clone(), command)).or_insert(CommandCounts {
            aggregate,
            command,
            ..CommandCounts::default()
        }));
    }

    /// The counters so far, in order of aggregate and command.
    pub fn command_counts(&self) -> Vec<CommandCounts> {
        self.command_counts.lock().unwrap_or_else(PoisonError::into_inner).values().cloned().collect()
    }

    /// Has a meter report the [counters](Self::command_counts), as `rowfold.command.retries`, `.backoff`,
    /// `.exhausted` and `.duplicates`, with the attributes `aggregate` and `command`.
    #[cfg(feature = "opentelemetry")]
    pub fn observe_commands(&self, meter: &opentelemetry::metrics::Meter) {
        use opentelemetry::KeyValue;

        let observe = |name: &str, unit: &'static str, value: fn(&CommandCounts) -> f64| {
            let (all, counter) = (
                self.command_counts.clone(),
                meter.f64_observable_counter(format!("rowfold.command.{name}")),
            );
            let counter = counter.with_unit(unit).with_callback(move |observer| {
                for ((kind, command), counts) in all.lock().unwrap_or_else(PoisonError::into_inner).iter() {
                    observer.observe(
                        value(counts),
                        &[KeyValue::new("aggregate", kind.to_string()), KeyValue::new("command", *command)],
                    );
                }
            });
            counter.build();
        };
        observe("retries", "{retry}", |counts| counts.retries as f64);
        observe("backoff", "s", |counts| counts.backed_off.as_secs_f64());
        observe("exhausted", "{command}", |counts| counts.exhausted as f64);
        observe("duplicates", "{command}", |counts| counts.duplicates as f64);
    }
}
