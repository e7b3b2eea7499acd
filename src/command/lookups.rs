//! What a command has looked up before it is decided on.

use std::any::Any;

/// Values that [`look_up`](super::Aggregate::look_up) has found, one of each type.
#[derive(Debug, Default)]
pub struct Lookups(Vec<Box<dyn Any + Send + Sync>>);

impl Lookups {
    /// Keeps a value for [`Decision::looked_up`](super::Decision::looked_up), in place of any of the same type.
    pub fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        self.0.insert(0, Box::new(value));
    }

    pub(super) fn get<T: Any>(&self) -> Option<&T> {
        self.0.iter().find_map(|value| value.downcast_ref())
    }
}
