//! The counters of commands, as OpenTelemetry instruments.

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::metrics::Meter;

use crate::engine::{CommandCounters, CommandCounts};

pub(super) fn observe(counters: &Arc<CommandCounters>, meter: &Meter) {
    let instrument = |name: &str, unit: &'static str, value: fn(&CommandCounts) -> f64| {
        let counters = counters.clone();
        let counter = meter.f64_observable_counter(format!("rowfold.command.{name}")).with_unit(unit);
        let counter = counter.with_callback(move |observer| {
            for counts in counters.all() {
                let labels = [
                    KeyValue::new("aggregate", counts.aggregate.to_string()),
                    KeyValue::new("command", counts.command),
                ];
                observer.observe(value(&counts), &labels);
            }
        });
        counter.build();
    };
    instrument("retries", "{retry}", |counts| counts.retries as f64);
    instrument("backoff", "s", |counts| counts.backed_off.as_secs_f64());
    instrument("exhausted", "{command}", |counts| counts.exhausted as f64);
    instrument("duplicates", "{command}", |counts| counts.duplicates as f64);
}
