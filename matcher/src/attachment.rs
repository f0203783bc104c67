//! Lets a policy carry something that the matcher knows nothing of.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// A value that travels with a policy, so that both are replaced in one step.
#[derive(Debug)]
pub struct Attachment {
    /// Without the wrapper, a policy would not be `UnwindSafe`. The matcher never reads the value.
    value: AssertUnwindSafe<Arc<dyn Any + Send + Sync>>,
}

impl Attachment {
    /// Wraps `value`.
    pub fn new(value: impl Any + Send + Sync) -> Self {
        Self {
            value: AssertUnwindSafe(Arc::new(value)),
        }
    }

    /// The value, if it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.value.0.downcast_ref()
    }
}

impl Clone for Attachment {
    fn clone(&self) -> Self {
        Self {
            value: AssertUnwindSafe(self.value.0.clone()),
        }
    }
}
